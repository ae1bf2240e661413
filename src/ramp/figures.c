#include "ramp/figures.h"

#include <math.h>

/* 1 - 0.99 is not quite 0.01. */
#define ROUNDING 1e-6

void figures_init(struct figures *figures, size_t requests)
{
    *figures = (struct figures){.requests = requests};
    for (size_t moment = 0; moment < MOMENT_COUNT; moment++)
        figures->times[moment] = must_calloc(requests, sizeof(int64_t));
}

static int by_time(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

void figures_sort(struct figures *figures)
{
    for (size_t moment = 0; moment < MOMENT_COUNT; moment++)
        qsort(figures->times[moment], figures->requests, sizeof(int64_t), by_time);
}

void figures_free(struct figures *figures)
{
    for (size_t moment = 0; moment < MOMENT_COUNT; moment++)
        free(STEAL(figures->times[moment]));
}

size_t requests_needed(double late_share)
{
    return (size_t)ceil((1 - ROUNDING) / late_share);
}

int64_t figures_percentile(const struct figures *figures, enum moment moment, double late_share)
{
    size_t late = (size_t)((double)figures->requests * late_share + ROUNDING);
    return late ? figures->times[moment][figures->requests - late - 1] : TOO_FEW;
}
