/* What another process's control groups say of it, under either version of cgroups. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/* What precedes the path in /proc/PID/cgroup, for version 2. For version 1 it is the controller, as in ":memory:". */
#define CGROUP_UNIFIED "0::"

#define CGROUPS_SIZE ((size_t)2 * PATH_MAX)

/* All of that file, and the path that follows one marker in it. */
bool cgroups_read(pid_t pid, char groups[static CGROUPS_SIZE]);
bool cgroup_of(pid_t pid, const char *marker, char group[static PATH_MAX]);

/* As by `docker pause`. */
bool cgroup_frozen(pid_t pid);
