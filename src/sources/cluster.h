/* A cluster's nodes and pods, in the columns of Alibaba's GPU trace of 2023. GPUs are counted in thousandths. */
#pragma once

#include "base/words.h"
#include "policy/pack.h"

#define CLUSTER_WHOLE_GPU 1000
#define CLUSTER_MOST_NODES 20000
#define CLUSTER_MOST_PODS 1000000

struct cluster {
    struct pack_node *nodes;
    struct pack_pod *pods;
    size_t node_count, pod_count;
    struct words models;
};

/* At least one node has a GPU, and at least one pod asks for one. */
int cluster_read(const char *nodes, const char *pods, struct arena *arena, struct cluster *out, struct error *err);
