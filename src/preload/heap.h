/*
 * Large cuMemAlloc allocations, rebuilt on virtual memory so that their bytes can leave while their addresses stay.
 *
 * Each device has one reserved address range, filled first-fit. A new allocation gets blocks of its own. An evicted
 * heap block is simply destroyed, and a load covers each run of neighbouring allocations with as few blocks as it can,
 * so the cost of a hand-over does not grow with the number of allocations. A later free can leave a hole in such a
 * block, which the next allocation or the next eviction takes up. Everything needs the lock.
 */
#pragma once

#include "preload/block.h"

struct allocation {
    struct range range; /* whole chunks, in the heap */
    uint64_t size;      /* as asked for */
    uint64_t id;
    struct device *device;
    CUcontext context;
    struct pool *pool; /* if it is stream-ordered */
    uint64_t freed;    /* the number of its free, until the GPU is done with it */
    struct allocation *next_freed;
    bool sync_memops;
    bool lent;          /* at some time; from then on it gets blocks of its own */
    unsigned borrowers; /* the workload's other processes that have it mapped now */
    struct loan *loan;  /* set if it is another process's memory, mapped here */
};

extern struct table allocations;

/* The allocation that the program holds at this address, or NULL. */
struct allocation *allocation_at(CUdeviceptr address);
uint64_t allocation_next_id(void);

bool heap_contains(CUdeviceptr address);

/* Sets `needed` to what an allocation would take from the card. False if the heap has no place for it. */
bool heap_plan(struct device *device, uint64_t size, uint64_t *needed);
CUresult heap_allocate(struct device *device, CUcontext context, uint64_t size, CUdeviceptr *address);

/* Ends the program's claim, for a caller that finds out by itself when the GPU is done with the memory. */
void heap_disown(struct allocation *allocation);

/* Makes a new allocation of the front of a disowned one, or of all of it. */
bool heap_reuse(struct allocation *disowned, uint64_t size, CUdeviceptr *address);

/* Gives a disowned allocation's place back. Its blocks are kept for reuse until heap_trim(). */
void heap_recycle(struct allocation *disowned);
void heap_trim(void);

/* Ends the program's claim. The memory goes at a heap_reap() for a drain that began after this. */
void heap_free(struct allocation *allocation);
uint64_t heap_frees(void);
void heap_reap(uint64_t frees);

/* A bit for each device that may still be at work on freed memory. */
unsigned heap_reap_devices(void);

void heap_context_ended(CUcontext context);

enum peer_change { PEER_ENABLED, PEER_DISABLED, PEER_BY_POOL };

/* Lets `accessor` read and write the heap of `owner`, or stops it. What a pool has granted stays. */
CUresult heap_set_peer(struct device *owner, const struct device *accessor, enum peer_change change);

/* A bit for each other device that may. */
unsigned heap_peers(const struct device *owner);

/* Free memory that is still on the card, inside blocks or in blocks kept for reuse. */
static inline uint64_t heap_holes(const struct device *device)
{
    return excess(device->report.resident, device->report.movable);
}

/* Whether another process may be writing to the block, whatever our own gate says. */
bool heap_block_borrowed(const struct block *block);

CUresult heap_evict(struct block *block);

/* Makes the next block that the device's allocations lack, from `cursor` on. Gives NULL when there is none. */
CUresult heap_revive(struct device *device, uint64_t *cursor, struct block **block);
