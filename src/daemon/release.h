/*
 * Bookkeeping around the driver's checkpoint. A restore that runs out of memory kills the process, so what it will need
 * is measured, and recorded, before the checkpoint begins.
 */
#pragma once

#include "daemon/workload.h"

/* One with nothing on a GPU has still been given its GPUs, and only the driver can change them. */
bool release_includes(const struct member *member);

/* Sets each member's footprints from NVML. Returns whether some are only upper bounds. */
bool release_measure(struct workload *workload);

struct release_baseline {
    uint64_t free[MAX_CARDS];
    uint64_t host_memory; /* of the workload's processes */
};

struct release_baseline release_baseline(const struct workload *workload);

/* Narrows the upper bounds by what the checkpoints have moved since the baseline. */
void release_narrow(struct workload *workload, const struct release_baseline *before);

/* Refuses if a limit, or the lack of host memory for the driver's copy, rules a checkpoint out. */
int release_check(struct workload *workload, struct error *err);

/* Asks the driver about members whose state is unknown, and acts on what it has said. Returns when to call it again if
 * nothing happens, or NEVER. */
int64_t release_settle(struct workload *workload);

void release_note_answer(struct member *member, enum driver_state state);
