/* What the commands share about jobs: how they are printed, and whether there are any. */
#pragma once

#include "base/clock.h"
#include "render/status/tables.h"

/* How long a daemon that has gone is given to come back. It should not find one of ours in its way. */
#define RESTART_PATIENCE (2 * SECOND)

/* Such as "train is queued, waiting for ...". */
void job_print_line(const json_t *job);

/* With no daemon: whether this user has ever submitted a job, as far as is remembered. */
bool jobs_submitted(void);
