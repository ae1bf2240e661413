/* Sums a workload's members up for the policy. */
#pragma once

#include "daemon/workload.h"

/* Tells the policy how the workload stands now, and each member what the others have taken. */
void summary_update(struct workload *workload);

/* What its processes have allocated there, which is what counts against its size. */
uint64_t summary_charged(const struct workload *workload, size_t gpu);

/* Whether the member's ask is one that the daemon has yet to answer. */
static inline bool member_asking(const struct member *member)
{
    return member->report.ask.bytes && member->report.ask.serial != member->ask_answered;
}

/* Whether a restore may be needed to bring it back. */
static inline bool member_checkpointed(const struct member *member)
{
    return member->in_driver && member->driver != DRIVER_RUNNING && member->driver != DRIVER_LOCKED;
}
