#include "analysis/replay/waits.h"

#include "base/util.h"

#define PRECISION 10 /* bits */

void waits_add(struct waits *waits, int64_t wait, uint64_t count)
{
    uint64_t milliseconds = (uint64_t)((wait + MILLISECOND - 1) / MILLISECOND);
    uint64_t shift = excess((uint64_t)(63 - __builtin_clzll(milliseconds | 1)), PRECISION);
    waits->buckets[(shift << PRECISION) + (milliseconds >> shift)] += count;
    waits->count += count;
    waits->longest = count ? later(waits->longest, wait) : waits->longest;
}

int64_t waits_percentile(const struct waits *waits, double late_share)
{
    uint64_t kept = waits->count - (uint64_t)((double)waits->count * late_share + 1e-6), bucket = 0;
    for (uint64_t seen = waits->buckets[0]; seen < kept;)
        seen += waits->buckets[++bucket];
    uint64_t shift = excess(bucket >> PRECISION, 1), top = ((bucket - (shift << PRECISION) + 1) << shift) - 1;
    return earlier((int64_t)top * MILLISECOND, waits->longest);
}
