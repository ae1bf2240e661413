/* Spreads a loop over a few threads, for work that waits on page faults or on a disk. */
#pragma once

#include <stddef.h>

/* Calls `run` once for each index below `count`, and returns when all are done. */
void parallel_for(size_t count, void (*run)(size_t index, void *data), void *data);
