/*
 * The jobs' logs, in a folder for each user that only they can enter, so that `logs` needs no daemon. Since its owner
 * could swap anything there, we follow no link and write to no file of another's.
 */
#pragma once

#include "base/error.h"

#include <limits.h>
#include <stdint.h>
#include <sys/types.h>

#define JOB_LOGS "job-logs"

/* With an empty name, the folder. */
const char *job_log_path(const char *name, uid_t user, char path[static PATH_MAX]);

/* For appending. */
int job_log_open(const char *name, uid_t user, struct error *err);

/* What it takes on its disk. */
uint64_t job_log_bytes(const char *name, uid_t user);
void job_log_remove(const char *name, uid_t user);
