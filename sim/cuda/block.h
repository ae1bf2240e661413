/*
 * A block is one physical allocation, as this process holds it. A view is one place where a block is mapped.
 *
 * Everything that occupies a card, contexts apart, is a block. So a checkpoint works on blocks and views alone, and
 * need not know which call made them.
 */
#pragma once

#include "common/board.h"
#include "driver.h"

#include <sys/queue.h>

struct view {
    LIST_ENTRY(view) link;
    struct block *block;
    uintptr_t base;
    int protection;
};

struct block {
    LIST_ENTRY(block) link;
    LIST_HEAD(, view) views;
    unsigned references;
    CUdevice device;
    struct label label;
    struct extents frames; /* empty while checkpointed */
    char *saved;
    bool is_own; /* created here, and so listed by NVML under this process */
};

/* How another process finds a block. */
struct block_name {
    uint32_t card, frame;
    uint64_t serial;
};

static inline size_t block_size(const struct block *block)
{
    return block->label.frames * FRAME_SIZE;
}

/* Fills memory with a byte that is never zero and differs from the last one used. Needs no lock. */
void poison(void *memory, size_t size);

/* Rounds size up to whole frames, and takes the flags from traits. Lets go of the lock. NULL if there is no room. */
struct block *block_create(CUdevice device, size_t size, struct label traits);
void block_release(struct block *block);

struct block_name block_name(const struct block *block);
CUresult block_open(struct block_name name, struct block **block);

/* A descriptor, not close-on-exec, that keeps its blocks on the card until its last copy is closed. Or -1. */
int descriptor_create(void);
void descriptor_hold(int fd, const struct block *block);

/* A descriptor that holds one block and can be imported. Or -1. */
int block_export(const struct block *block);
CUresult block_import(int fd, struct block **block);

/* A view starts with no access and holds a reference. Its addresses stay reserved after it is closed. */
void view_open(struct view *view, struct block *block, uintptr_t base);
void view_protect(struct view *view, int protection);
void view_close(struct view *view);

/* A new block, open at addresses of its own. Lets go of the lock. False if there is no room. */
bool view_create(struct view *view, CUdevice device, size_t size, struct label traits);
void view_destroy(struct view *view);

/* A checkpoint is save, then evict. False, with nothing changed, if the host lacks the memory. */
bool blocks_save(void);
void blocks_evict(void);

/* A restore is place, then refill. False, with nothing placed, if a card lacks the room. */
bool blocks_place(void);
void blocks_refill(void);
