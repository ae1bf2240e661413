/* What can be known of a GPU, of one who holds it, or of a server. Shares are from 0 to 1. */
#pragma once

#include <stdbool.h>

enum gauge {
    /* Of a GPU, and the first three also of a holder. */
    GAUGE_ALLOCATED, /* 1 while a process, pod or job has it */
    GAUGE_BUSY,      /* the share of the time in which any kernel ran */
    GAUGE_MEMORY,    /* bytes held */
    GAUGE_ENGINE,    /* the same as busy, by the profiling counters, which MIG has too */
    GAUGE_SM,
    GAUGE_TENSOR,
    GAUGE_BANDWIDTH, /* the share of the time in which memory was read or written */
    GAUGE_VIDEO,     /* encoders and decoders */
    GAUGE_POWER,     /* watts */
    GAUGE_CLOCK,     /* MHz, of the SMs */
    GAUGE_TEMPERATURE,
    GAUGE_POWER_CAPPED, /* the share of the time in which that has slowed it */
    GAUGE_OVERHEATED,   /* the same for heat, and for the hardware's own brakes */
    GAUGE_LINK_IN,      /* bytes a second over PCIe */
    GAUGE_LINK_OUT,

    /* Of a holder: the share of the time in which it was doing or awaiting each. */
    GAUGE_ON_CPU,
    GAUGE_ON_STORAGE,
    GAUGE_ON_NETWORK,
    GAUGE_ON_COPIES,
    GAUGE_ON_SYNC,
    GAUGE_WAITING, /* for the GPU */
    GAUGE_ASLEEP,  /* gpudoze has taken it off the GPU */

    /* Of a server. */
    GAUGE_QUEUED, /* requests */
    GAUGE_RUNNING,
    GAUGE_CACHE, /* the share of its KV cache that is in use */

    /* Counters: of a holder, and then of a server. */
    GAUGE_LAUNCHES,
    GAUGE_SUCCESSES,
    GAUGE_FAILURES,
    GAUGE_TOKENS_IN,
    GAUGE_TOKENS_OUT,
    GAUGE_BATCHES,
    GAUGE_ITEMS,           /* in those batches */
    GAUGE_LATENCY_SECONDS, /* of all answers together */
    GAUGE_LATENCY,         /* answers that took up to a track's `bound` */
    GAUGE_FIRST_BYTE,      /* the same, to their first byte or token */
    GAUGE_COUNT,
};

/* NVML's reasons for a slow clock: the power cap; and the hardware's slowdown, heat and the power brake. */
#define POWER_CAP_BITS 0x4
#define OVERHEATED_BITS 0xe8

extern const struct gauge_facts {
    const char *name; /* as the ledger and reports have it */
    double most;      /* above this a reading is garbage */
    double quiet;     /* up to this it counts as nothing */
} gauge_facts[GAUGE_COUNT];

static inline bool gauge_counts(enum gauge gauge)
{
    return gauge >= GAUGE_LAUNCHES;
}
