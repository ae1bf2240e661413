/* What another process's control groups say of it, under either version of cgroups. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/* What precedes the path in /proc/PID/cgroup, for version 2. For version 1 it is the controller, as in ":memory:". */
#define CGROUP_UNIFIED "0::"

bool cgroup_of(pid_t pid, const char *marker, char group[static PATH_MAX]);

/* As by `docker pause`. */
bool cgroup_frozen(pid_t pid);
