/*
 * Bookkeeping around the driver's checkpoint. A restore that runs out of memory kills the process, so what it will need
 * is measured, and recorded, before the checkpoint begins.
 */
#pragma once

#include "daemon/workload.h"

/* Sets each member's footprints from NVML. Returns whether some are only upper bounds. */
bool release_measure(struct workload *workload);

/* Narrows the upper bounds by what the checkpoints have freed since `free_before` was read. */
void release_narrow(struct workload *workload, const uint64_t free_before[static MAX_CARDS]);

/* Refuses if a limit, or the lack of host memory for the driver's copy, rules a checkpoint out. */
int release_check(struct workload *workload, struct error *err);

/* Asks the driver about members whose state is unknown, and acts on what it has said. */
void release_settle(struct workload *workload);
