/*
 * Stream-ordered allocation (cuMemAllocAsync). Large allocations from an ordinary pool come from the heap, so that they
 * can leave the card. A free records an event and waits for nothing. Its memory is used again at once by the same
 * stream, and by anyone when the event has passed. These need the lock.
 */
#pragma once

#include "preload/heap.h"

struct pool {
    struct range key; /* the handle */
    struct device *device;
    uint64_t used, most_used; /* by allocations in the heap */
    bool drivers;             /* the heap does not stand in for it: it has special properties, or has been destroyed */
};

/* Gives up the memory whose events have passed, and what the heap has kept for reuse. */
void pool_trim(void);

/* Has the driver do the same for its own pools and for graphs. The process must be drained. */
void pool_trim_driver(void);

/* Whether some freed memory has yet to be given up. */
bool pool_pending(void);

void pool_context_ended(CUcontext context);
