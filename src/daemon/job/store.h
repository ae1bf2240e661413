/*
 * The jobs' files, which only the daemon's user can read. A job exists from when its record does. Its plan, which has
 * the environment, is written before that and removed when the job ends. Its keeper writes the report.
 */
#pragma once

#include "daemon/job/job.h"

/* With one of the endings in wire/keeper.h, or "". */
const char *store_path(const struct user_job *job, const char *ending, char path[static PATH_MAX]);

int store_write_plan(const struct user_job *job, struct span plan, struct error *err);
int store_write(struct user_job *job, struct error *err);
void store_remove(const struct user_job *job);

/* Enlists all that are stored. A file that cannot be understood is left as it is, and named in the log. */
int store_load(struct error *err);

/* For a command that finds no daemon: how many jobs have not ended, as far as this user can see. */
size_t store_count_live(void);
