/* What one step's requests to one server came to. A request that failed took NEVER, and so misses any objective. */
#pragma once

#include "base/clock.h"
#include "policy/terms.h"
#include "ramp/query.h"

#define TOO_FEW (-1)

enum moment { MOMENT_FIRST_BYTE, MOMENT_WHOLE, MOMENT_SENT, MOMENT_COUNT };

struct figures {
    size_t requests, errors;
    double throughput;            /* good answers a second */
    int64_t *times[MOMENT_COUNT]; /* of each request, from when it was due; in order, after figures_sort() */
    char failure[FAILURE_SIZE];   /* the first */
};

void figures_init(struct figures *figures, size_t requests);
void figures_sort(struct figures *figures);
void figures_free(struct figures *figures);

/* The fewest requests of which one may be late. With fewer, the percentile would be just the slowest. */
size_t requests_needed(double late_share);

/* The least time that all but `late_share` of the requests kept to, or TOO_FEW. */
int64_t figures_percentile(const struct figures *figures, enum moment moment, double late_share);
