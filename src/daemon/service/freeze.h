/*
 * Stops the CPU of a replica that has long been idle. SIGSTOP does it: that needs no privilege and no cgroup of ours,
 * the rest of the daemon already copes with stopped processes, and an engine can still stop a container.
 */
#pragma once

#include "daemon/service/service.h"

/* Freezes or thaws it as is due. Returns when to call it again. */
int64_t freeze_tend(struct replica *replica, int64_t now);

void freeze_undo(struct replica *replica);

/* Lets it run for a moment, which does not count as use. */
void freeze_interrupt(struct replica *replica);
