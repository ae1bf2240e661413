/*
 * A block is one handle of device memory that we created, and a mapping is one place where it appears. A block can
 * leave the card and come back under a new handle; its mappings' addresses never change. Everything needs the lock.
 */
#pragma once

#include "nvidia/cuda.h"
#include "preload/self.h"
#include "preload/table.h"

#include <sys/queue.h>

struct mapping {
    struct range range;
    struct block *block;
    LIST_ENTRY(mapping) link;
    uint8_t access[MAX_DEVICES];
};

struct block {
    struct range chunks; /* the numbers under which the image knows its bytes */
    struct device *device;
    CUmemAllocationProp prop; /* as the program asked */
    CUmemGenericAllocationHandle handle;
    uint64_t size;
    uint64_t used;       /* the bytes in it that the program has allocated */
    unsigned references; /* the program's, to a block that it made itself */
    uint64_t saved_in;   /* equals self.opened while the image has its bytes */
    uint64_t sent_in;    /* the epoch of the last run that sent it to be saved */
    bool constant;       /* when last saved */
    bool resident;
    bool heap;
    bool fresh;   /* never yet accessible, so it may be zeroed */
    bool filling; /* back on the card, with its bytes still on their way */
    bool pinned;  /* never leaves the card */
    bool shared;
    LIST_HEAD(, mapping) mappings;
};

extern struct table blocks, mappings;

/* Makes the block that `model` describes, with memory behind it. */
CUresult block_create(const struct block *model, struct block **created);
void block_destroy(struct block *block);

void block_set_used(struct block *block, uint64_t used);

/* Another process has it mapped, so it has to stay where it is. */
void block_share(struct block *block);

/* Takes the block off the card, and brings it back with undefined contents. */
CUresult block_evict(struct block *block);
CUresult block_revive(struct block *block);

/* The descriptor keeps the memory alive, so it must be closed before the lock is let go and a fork can copy it. */
CUresult block_export(const struct block *block, int *fd);

/* Maps the block, with no access yet. */
CUresult mapping_create(struct block *block, CUdeviceptr address, uint64_t size, struct mapping **created);
CUresult mapping_apply_access(const struct mapping *mapping);

/* Forgets a mapping that the driver no longer has. */
void mapping_forget(struct mapping *mapping);
