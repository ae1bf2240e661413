/*
 * The fewest cards that hold the workloads: bin packing, where the rules say what a bin can hold.
 *
 * First fit gives an answer, and local search then closes one card after another. A lower bound, or else an exhaustive
 * search, may prove the result minimal. Work is counted rather than timed, so the same input always gives the same
 * plan.
 */
#pragma once

#include "analysis/plan/rules.h"

struct packing {
    size_t cards;
    size_t bound;  /* no packing has fewer */
    size_t *where; /* the card of each workload; the caller provides it */
};

/* Each must fit a card by itself. Replicas are the same pointer, given several times. */
void search_packing(const struct rules *rules, const struct demand *const *demands, size_t count,
                    struct packing *packing);
