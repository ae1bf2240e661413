/* A distribution of waits in constant memory: to the millisecond below 2 s, and to 0.1% above. */
#pragma once

#include "base/clock.h"

#define WAITS_BUCKETS (1024 * 36)

struct waits {
    uint64_t count;
    int64_t longest;
    uint64_t buckets[WAITS_BUCKETS];
};

void waits_add(struct waits *waits, int64_t wait, uint64_t count);

/* The time that all but `late_share` of them kept to, rounded up. 0 if there are none. */
int64_t waits_percentile(const struct waits *waits, double late_share);
