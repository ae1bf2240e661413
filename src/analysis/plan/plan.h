/* A plan: the cards that some workloads need, how each is shared and why, and the nodes that they are in. */
#pragma once

#include "analysis/plan/rules.h"

struct plan_options {
    struct rules rules;
    unsigned per_node;
    bool bare; /* no device plugin, so the cards of a node may be shared in different ways */
};

/* One replica on one card. */
struct seat {
    const struct demand *demand;
    const char *name;
    const struct mig_profile *profile; /* or NULL */
    unsigned start;
    uint64_t shown;     /* the size that gpudoze is to show it, or 0 */
    double utilization; /* vLLM's --gpu-memory-utilization, or 0 */
    unsigned part;      /* which of its GPUs this is; they are consecutive */
};

struct plan_card {
    enum mode mode;
    size_t node;
    unsigned index; /* in the node */
    size_t count;
    struct seat *seats;
    const char *reason;
    const char *rejected[MODE_COUNT]; /* why not each simpler mode, or NULL */
};

struct plan_node {
    size_t count;
    struct plan_card *cards;
};

struct plan {
    struct plan_options options;
    struct demands *demands; /* whose arena holds the rest */
    size_t card_count, node_count;
    struct plan_card *cards; /* node by node */
    struct plan_node *nodes;
    size_t bound;     /* no plan that keeps the rules has fewer cards */
    size_t dedicated; /* the cards that it would take without sharing */
};

/* Refuses a workload that can never fit. Settles the sizes of the demands for this hardware, and adds to their notes.
 */
int plan_make(struct demands *demands, const struct plan_options *options, struct plan *plan, struct error *err);

/* The Kubernetes resource that it asks for. The text lives until the end of the enclosing block. */
#define seat_resource(seat) seat_resource_format((char[32]){0}, seat)
const char *seat_resource_format(char text[static 32], const struct seat *seat);

json_t *plan_json(const struct plan *plan);
