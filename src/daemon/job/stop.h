/* `stop`, of whatever the name is. A job's keeper ends it; a workload of `run` has none, and is ended from here. */
#pragma once

#include <stdint.h>

/* Kills the stopped workloads that take too long, and answers for those that are gone. Returns when to call it again.
 */
int64_t endings_tend(void);
