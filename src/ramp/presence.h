/* What `ps` shows of a workload, or of all of a service's, and whether that is its full share of a GPU. No I/O. */
#pragma once

#include "base/json.h"

struct presence {
    uint64_t gpus; /* a bit for each */
    uint64_t bytes, suspends;
    bool off_gpu, idle;
    const char *waiting; /* in the status */
};

struct presence presence_read(const json_t *status, const char *name, bool is_service);

/* Whether, since `before`, it has been kept from running on `gpus`, or has taken more. If so, appends how. */
bool presence_displaced(const struct presence *now, const struct presence *before, uint64_t gpus, struct buffer *how);
