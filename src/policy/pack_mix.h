/* The mix of pods that have arrived, and from it a forecast of how much of a node later pods will use. */
#pragma once

#include "policy/pack.h"

#define MIX_LEVELS 1024 /* the forecast tells this many sizes apart; whether a pod fits is always exact */

/* Of a random amount: E[x] and E[x^2] or, where it says so, the variance. */
struct moments {
    double mean, square;
};

/* What will fill a gap on a GPU, or the sum for several gaps. The squares are variances. */
struct filling {
    double used;
    struct moments cpu, memory;
};

/* Sums over the pods that have arrived. */
struct tally {
    double pods, gpus, demand;
    struct share_tally {
        double gpus;
        struct moments cpu, memory; /* for each GPU */
    } shares[MIX_LEVELS + 1];
    double gangs[PACK_MOST_GPUS + 1]; /* demand, by the count of GPUs */
    double tied[PACK_MOST_MODELS];    /* demand that is tied to the model, over the model's capacity */
};

struct mix {
    uint32_t unit;                     /* of a level */
    double capacity[PACK_MOST_MODELS]; /* as parts of 1 */
    struct tally tally;
    double forecast_pods; /* how many the forecast rests on */
    struct filling gaps[MIX_LEVELS + 1];
    double gang_worth[PACK_MOST_GPUS + 1]; /* by the count of whole GPUs, in GPUs */
    double model_worth[PACK_MOST_MODELS];
};

/* What a node has left. */
struct leftover {
    struct filling filling;
    double cpu, memory;
    uint32_t whole; /* GPUs */
};

/* For a zeroed mix. */
void mix_init(struct mix *mix, const struct pack_node *nodes, size_t count);

void mix_learn(struct mix *mix, const struct pack_pod *pod);

/* Forecasts again if enough has been learned since the last time, and returns whether it did. */
bool mix_refresh(struct mix *mix);

double mix_worth(const struct mix *mix, const struct pack_node *node, const struct leftover *left);

/* Counts a gap in, with `sign` 1, or out, with -1. Gaps round up and shares down, so an exact fit stays one. */
static inline void mix_count_gap(const struct mix *mix, const struct pack_node *node, uint32_t gap, int sign,
                                 struct leftover *left)
{
    const struct filling *filling = &mix->gaps[gap ? (gap - 1) / mix->unit + 1 : 0];
    left->filling.used += sign * filling->used;
    left->filling.cpu.mean += sign * filling->cpu.mean;
    left->filling.cpu.square += sign * filling->cpu.square;
    left->filling.memory.mean += sign * filling->memory.mean;
    left->filling.memory.square += sign * filling->memory.square;
    left->whole += gap == node->size ? sign : 0;
}
