/*
 * Whether a job's inputs have changed. They are looked at, not watched with inotify, which misses what another machine
 * writes to a network file system. That is done here, as the job's user, so that it cannot hold up the daemon.
 */
#pragma once

#include <stdint.h>

/* Of the names, sizes and modification times of all files in the inputs. Above 0. */
int64_t inputs_stamp(void);

/* Returns an exit status when they have changed, or the daemon has hung up. */
int inputs_watch(void);
