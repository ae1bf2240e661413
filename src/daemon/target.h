/* The workload that a command means by a name or a PID. A user reaches only their own; root, everyone's. */
#pragma once

#include "daemon/workload.h"

/* With `may_adopt`, a process that was started without gpudoze becomes a workload. */
struct workload *target_find(const char *target, uid_t caller, bool may_adopt, struct error *err);

static inline bool may_control(uid_t caller, const struct workload *workload)
{
    return caller == 0 || caller == workload->uid;
}
