/* What the commands share about jobs: how they are printed, and whether there are any. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

/* How long a daemon that has gone is given to come back. It should not find one of ours in its way. */
#define RESTART_PATIENCE (2 * SECOND)

bool job_has_ended(const json_t *job);

/* Such as "train is queued, waiting for ...". */
void job_print_line(const json_t *job);

/* The table of `ps`, if there are jobs. It takes those that it shows instead out of `workloads`. */
void jobs_print(const json_t *status);

/* With no daemon: whether this user has ever submitted a job, as far as is remembered. */
bool jobs_submitted(void);
