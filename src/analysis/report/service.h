/* What servers have completed, and how well. */
#pragma once

#include "analysis/report/fleet.h"
#include "analysis/report/report.h"

enum standing {
    STANDING_NO_OBJECTIVE,
    STANDING_EASY,       /* it would meet a tenth of the limit */
    STANDING_UNMEASURED, /* no histogram, or its buckets lie on both sides of the limit */
    STANDING_MET,
    STANDING_MISSED,
};

struct quality {
    enum standing standing;
    double limit, seconds; /* the objective, and what its percentile came to */
};

/* A miss that chance explains is no miss, since any short stretch has some. */
struct quality service_quality(const struct subject *server, const struct objective *given, uint32_t first,
                               uint32_t end);

/* Any sign of progress: requests and tokens, added up. NAN if it counts neither. */
double server_answers(const struct subject *server, uint32_t first, uint32_t end);

/* The share in use, of its fullest engine. */
double server_cache(const struct subject *server, uint32_t first, uint32_t end);

json_t *servers_json(const struct fleet *fleet, const struct report_options *options);
