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
    bool special;             /* it has properties that the heap lacks */
    bool keeps;               /* the program wants it to keep freed memory */
    bool destroyed;
};

/* Gives up the memory whose events have passed, and what the heap has kept for reuse. */
void pool_trim(void);

/* Has the driver do the same for its own pools and for graphs. */
void pool_trim_driver(void);

/* Gives up freed memory, ours and the driver's, if it would leave less than `bytes` of the workload's size. Inside the
 * gate. */
void pool_make_way(struct device *device, uint64_t bytes);

/* For when the program has gone quiet: does what the driver's pools do at a synchronise. */
void pool_settle(void);

void pool_context_ended(CUcontext context);
