/* A job as `ps`, `submit`, `wait` and `stop` show it. */
#pragma once

#include "daemon/job/job.h"

/* NULL for none. */
const char *verdict_name(enum verdict verdict);

const char *job_state_name(const struct stage_progress *progress);
json_t *job_describe(const struct user_job *job);

/* An array of pointers to a user's jobs, the first submitted first. */
struct buffer jobs_in_order(uid_t user, bool everyones);
