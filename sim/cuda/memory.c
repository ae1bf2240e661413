#include "memory.h"
#include "devices.h"
#include "graphmem.h"
#include "pool.h"

#include <stdlib.h>

#define SMALL_LIMIT (FRAME_SIZE / 2)

/* A mapped block. A slab is one frame shared by the small allocations of one context; others hold one allocation. */
struct arena {
    struct view view;
    unsigned tenants;
    struct context *slab_of;
    LIST_ENTRY(arena) slab_link;
};

struct allocation {
    struct region region;
    struct arena *arena;
};

static LIST_HEAD(, arena) slabs;

static struct arena *arena_create(CUdevice device, size_t size)
{
    struct arena *arena = must_allocate(sizeof(*arena));
    if (view_create(&arena->view, device, size, (struct label){.rdma = true}))
        return arena;
    free(arena);
    return NULL;
}

static void allocation_destroy(struct region *region)
{
    struct arena *arena = ((struct allocation *)region)->arena;
    free(region);
    if (--arena->tenants)
        return;
    view_destroy(&arena->view);
    if (arena->slab_of)
        LIST_REMOVE(arena, slab_link);
    free(arena);
}

static CUdeviceptr settle_in(struct arena *arena, struct region region)
{
    struct allocation *allocation = must_allocate(sizeof(*allocation));
    *allocation = (struct allocation){.region = region, .arena = arena};
    allocation->region.view = &arena->view;
    allocation->region.destroy = allocation_destroy;
    arena->tenants++;
    region_add(&allocation->region);
    return region.range.base;
}

/* The lowest address in the slab with room for size bytes, or 0. */
static uintptr_t find_gap(const struct arena *slab, size_t size)
{
    for (uintptr_t address = slab->view.base; address + size <= slab->view.base + FRAME_SIZE;) {
        const struct range *tenant = ranges_first(&regions, address, size);
        if (!tenant)
            return address;
        address = roundup(range_end(tenant), ALLOCATION_ALIGNMENT);
    }
    return 0;
}

CUresult memory_get_info(size_t *available, size_t *total)
{
    if (available)
        *available = settings.card_size - board_used(device_card(this_thread.current->device));
    if (total)
        *total = settings.card_size;
    return CUDA_SUCCESS;
}

CUresult memory_allocate(CUdeviceptr *ptr, size_t size)
{
    if (!ptr || !size)
        return CUDA_ERROR_INVALID_VALUE;
    struct context *context = this_thread.current;

    for (struct arena *slab = LIST_FIRST(&slabs); slab && size <= SMALL_LIMIT; slab = LIST_NEXT(slab, slab_link)) {
        uintptr_t address = slab->slab_of == context ? find_gap(slab, size) : 0;
        if (address) {
            poison((void *)address, size);
            *ptr = settle_in(slab, region_of_current(REGION_PLAIN, address, size, NULL));
            return CUDA_SUCCESS;
        }
    }

    struct arena *arena = arena_create(context->device, size);
    if (!arena)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (size <= SMALL_LIMIT) {
        arena->slab_of = context;
        LIST_INSERT_HEAD(&slabs, arena, slab_link);
    }
    *ptr = settle_in(arena, region_of_current(REGION_PLAIN, arena->view.base, size, NULL));
    return CUDA_SUCCESS;
}

CUresult memory_allocate_pitch(CUdeviceptr *ptr, size_t *pitch, size_t width, size_t height, unsigned element_size)
{
    if (!pitch || (element_size != 4 && element_size != 8 && element_size != 16))
        return CUDA_ERROR_INVALID_VALUE;
    size_t row = roundup(width, ALLOCATION_ALIGNMENT), size;
    if (row < width || __builtin_mul_overflow(row, height, &size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = memory_allocate(ptr, size);
    if (!result)
        *pitch = row;
    return result;
}

CUresult memory_free(CUdeviceptr ptr)
{
    if (!ptr)
        return CUDA_SUCCESS;
    struct region *region = region_at(ptr);
    if (region && region->kind == REGION_POOL)
        return pool_free_now(region);
    if (region && region->kind == REGION_GRAPH)
        return graphmem_free_now(region);
    if (!region || (region->kind != REGION_PLAIN && region->kind != REGION_MANAGED))
        return CUDA_ERROR_INVALID_VALUE;
    region_destroy_when_idle(region);
    return CUDA_SUCCESS;
}

CUresult memory_free_async(CUdeviceptr ptr, CUstream handle)
{
    struct stream *stream;
    CUresult result = stream_find(handle, &stream);
    if (result)
        return result;
    struct region *region = region_at(ptr);
    if (region && region->kind == REGION_GRAPH)
        return graphmem_free(region, stream);
    if (stream->capture)
        return CUDA_ERROR_INVALID_VALUE;
    return region && region->kind == REGION_POOL ? pool_free(region, stream) : memory_free(ptr);
}
