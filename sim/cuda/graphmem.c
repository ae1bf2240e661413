#include "graphmem.h"
#include "devices.h"
#include "vram.h"

#include <stdlib.h>
#include <sys/mman.h>

struct graphmem {
    struct region region;
    struct view view;
    unsigned nodes;  /* in graphs that still exist */
    unsigned queued; /* frees that have not run yet */
    bool is_live;    /* once everything submitted so far has run */
    bool has_free_node;
};

/* It counts as open, so that a capture accepts work on it. Work that runs without the memory faults. */
static struct view off_card(uintptr_t base)
{
    return (struct view){.base = base, .protection = PROT_READ | PROT_WRITE};
}

static void destroy(struct region *region)
{
    munmap((void *)region->range.base, roundup(region->range.size, FRAME_SIZE));
    free(region);
}

static void collect(struct graphmem *memory)
{
    if (!memory->nodes && !memory->view.block)
        region_destroy(&memory->region);
}

CUresult graphmem_allocate(CUdeviceptr *ptr, size_t size, CUdevice device, struct stream *stream)
{
    uintptr_t base = size <= settings.card_size ? address_reserve(roundup(size, FRAME_SIZE), FRAME_SIZE, 0) : 0;
    if (!base)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct graphmem *memory = must_allocate(sizeof(*memory));
    memory->view = off_card(base);
    memory->region = (struct region){
        .range = {base, size}, .kind = REGION_GRAPH, .device = device, .view = &memory->view, .destroy = destroy};
    region_add(&memory->region);

    CUresult result = stream_submit(stream, &(struct op){.allocates = memory});
    if (result)
        collect(memory);
    else
        *ptr = base;
    return result;
}

static void finish_free(const struct op *op)
{
    poison((void *)op->frees->region.range.base, op->frees->region.range.size);
    op->frees->queued--;
}

CUresult graphmem_free(struct region *region, struct stream *stream)
{
    struct graphmem *memory = (struct graphmem *)region;
    const struct op op = {.frees = memory, .finish = finish_free};
    if (!stream->capture)
        return memory->is_live ? graphmem_submit(stream, &op) : CUDA_ERROR_INVALID_VALUE;
    CUresult result = memory->has_free_node ? CUDA_ERROR_INVALID_VALUE : stream_submit(stream, &op);
    memory->has_free_node |= !result;
    return result;
}

CUresult graphmem_free_now(struct region *region)
{
    struct graphmem *memory = (struct graphmem *)region;
    if (!memory->is_live)
        return CUDA_ERROR_INVALID_VALUE;
    memory->is_live = false;
    poison((void *)region->range.base, region->range.size);
    return CUDA_SUCCESS;
}

void graphmem_hold(const struct op *op)
{
    struct graphmem *memory = op->allocates ?: op->frees;
    if (memory)
        memory->nodes++;
}

void graphmem_drop(const struct op *op)
{
    struct graphmem *memory = op->allocates ?: op->frees;
    if (memory) {
        memory->nodes--;
        collect(memory);
    }
}

static bool place(struct graphmem *memory)
{
    if (memory->view.block)
        return true;
    struct block *block = block_create(memory->region.device, memory->region.range.size, (struct label){0});
    if (!block)
        return false;
    view_open(&memory->view, block, memory->region.range.base);
    view_protect(&memory->view, PROT_READ | PROT_WRITE);
    block_release(block);
    return true;
}

static bool allocates(const struct op *ops, size_t count, const struct graphmem *memory)
{
    for (size_t i = 0; i < count; i++)
        if (ops[i].allocates == memory)
            return true;
    return false;
}

CUresult graphmem_prepare(const struct op *ops, size_t count, bool frees_on_launch)
{
    for (size_t i = 0; i < count; i++) {
        bool allocates_twice = ops[i].allocates && ops[i].allocates->is_live && !frees_on_launch;
        bool frees_nothing = ops[i].frees && !ops[i].frees->is_live && !allocates(ops, i, ops[i].frees);
        if (allocates_twice || frees_nothing)
            return CUDA_ERROR_INVALID_VALUE;
    }
    for (size_t i = 0; i < count; i++)
        if (ops[i].allocates && !place(ops[i].allocates))
            return CUDA_ERROR_OUT_OF_MEMORY;
    return CUDA_SUCCESS;
}

CUresult graphmem_submit(struct stream *stream, const struct op *op)
{
    CUresult result = stream_submit(stream, op);
    if (!result && op->allocates)
        op->allocates->is_live = true;
    if (!result && op->frees) {
        op->frees->is_live = false;
        op->frees->queued++;
    }
    return result;
}

CUresult graphmem_trim(CUdevice device)
{
    if (!device_exists(device))
        return CUDA_ERROR_INVALID_DEVICE;
    for (size_t i = regions.count; i-- > 0;) {
        struct region *region = (struct region *)regions.items[i];
        if (region->kind != REGION_GRAPH || region->device != device)
            continue;
        struct graphmem *memory = (struct graphmem *)region;
        if (memory->view.block && !memory->is_live && !memory->queued) {
            view_close(&memory->view);
            memory->view = off_card(region->range.base);
            collect(memory);
        }
    }
    return CUDA_SUCCESS;
}
