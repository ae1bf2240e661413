/* The order in which pods are offered, as in "Beware of Fragmentation" (Weng et al., USENIX ATC 2023). */
#pragma once

#include "sources/cluster.h"

#define ARRIVALS_DEMAND_PCT 130
#define ARRIVALS_MOST 2000000

struct arrivals {
    struct pack_node *nodes; /* shuffled, since ties go to the first */
    struct pack_pod *pods;
    size_t node_count, pod_count;
    uint64_t capacity; /* of all the GPUs */
    uint64_t demand;   /* of all the pods */
};

/* Shuffles the pods, and then adds random ones, or drops some, until they ask for 130% of the GPUs. */
int arrivals_draw(const struct cluster *cluster, uint64_t seed, struct arena *arena, struct arrivals *out,
                  struct error *err);
