/* How many replicas a service should have. One step function, with no I/O and no clock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct scale_settings {
    unsigned min, max;
    unsigned queue_depth; /* requests, waiting or in flight, for each replica */
    int64_t cooldown;
    double late_share; /* of answers that may miss the latency objective */
};

struct scale_reading {
    int64_t now;
    unsigned load;          /* requests that wait or are in flight */
    uint64_t timed, late;   /* answers so far, and those that missed the objective */
    unsigned serving;       /* replicas that take requests now */
    unsigned most_that_fit; /* on the GPUs together */
};

/* It starts zeroed. The caller may lower `wanted` when it stops a replica for reasons of its own. */
struct scaler {
    unsigned wanted; /* replicas to have */
    unsigned awake;  /* of those, how many to wake */

    int64_t crowded_since, needed_at; /* the former is 0 unless it is crowded */
    int64_t window_start;
    uint64_t timed, late; /* at that time */
    bool missing;         /* the objective, in the last window that had answers */
};

void scale_step(struct scaler *scaler, const struct scale_settings *settings, const struct scale_reading *reading);
