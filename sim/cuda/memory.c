#include "memory.h"
#include "capture.h"
#include "devices.h"
#include "region.h"
#include "vram.h"

#include <stdlib.h>
#include <sys/mman.h>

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
    struct allocation *next_cached;
    bool freed;
};

static LIST_HEAD(, arena) slabs;

/* A pool is nothing but the allocations that were freed into it. */
static struct allocation *pools[MAX_CARDS];

static struct arena *arena_create(CUdevice device, size_t size, bool rdma)
{
    struct block *block = block_create(device, size, (struct label){.rdma = rdma});
    if (!block)
        return NULL;
    struct arena *arena = NULL;
    uintptr_t base = address_reserve(block_size(block), FRAME_SIZE, 0);
    if (base) {
        arena = must_allocate(sizeof(*arena));
        view_open(&arena->view, block, base);
        view_protect(&arena->view, PROT_READ | PROT_WRITE);
    }
    block_release(block);
    return arena;
}

static void allocation_destroy(struct region *region)
{
    struct arena *arena = ((struct allocation *)region)->arena;
    free(region);
    if (--arena->tenants)
        return;
    size_t size = block_size(arena->view.block);
    view_close(&arena->view);
    munmap((void *)arena->view.base, size);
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

    struct arena *arena = arena_create(context->device, size, true);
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

static struct allocation *live_pool_allocation(CUdeviceptr ptr)
{
    struct allocation *allocation = (struct allocation *)region_at(ptr);
    return allocation && allocation->region.kind == REGION_POOL && !allocation->freed ? allocation : NULL;
}

CUresult memory_free(CUdeviceptr ptr)
{
    if (!ptr)
        return CUDA_SUCCESS;
    struct region *region = region_at(ptr);
    if (live_pool_allocation(ptr))
        region_destroy(region); /* CUDA leaves it to the caller to have waited for these. */
    else if (region && (region->kind == REGION_PLAIN || region->kind == REGION_MANAGED))
        region_destroy_when_idle(region);
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUmemoryPool pool_of(CUdevice device)
{
    return (CUmemoryPool)&pools[device];
}

/* -1 if that is not a pool. */
static CUdevice pool_device(CUmemoryPool pool)
{
    for (CUdevice device = 0; device_exists(device); device++)
        if (pool == pool_of(device))
            return device;
    return -1;
}

CUresult pool_get_default(CUmemoryPool *pool, CUdevice device)
{
    if (!pool)
        return CUDA_ERROR_INVALID_VALUE;
    if (!device_exists(device))
        return CUDA_ERROR_INVALID_DEVICE;
    *pool = pool_of(device);
    return CUDA_SUCCESS;
}

static void trim(CUdevice device, size_t keep)
{
    size_t held = 0;
    for (const struct allocation *cached = pools[device]; cached; cached = cached->next_cached)
        held += cached->region.range.size;
    while (pools[device] && held - pools[device]->region.range.size >= keep) {
        struct allocation *cached = pools[device];
        pools[device] = cached->next_cached;
        held -= cached->region.range.size;
        region_destroy(&cached->region);
    }
}

CUresult pool_trim_to(CUmemoryPool pool, size_t keep)
{
    CUdevice device = pool_device(pool);
    if (device < 0)
        return CUDA_ERROR_INVALID_VALUE;
    trim(device, keep);
    return CUDA_SUCCESS;
}

void pools_trim(void)
{
    for (CUdevice device = 0; device_exists(device); device++)
        trim(device, 0);
}

CUresult pool_allocate_from(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream handle)
{
    CUdevice device = pool_device(pool);
    if (!ptr || device < 0)
        return CUDA_ERROR_INVALID_VALUE;
    struct stream *stream;
    CUresult result = stream_find(handle, &stream) ?: capture_forbid(stream);
    if (result)
        return result;
    if (!size) {
        *ptr = 0;
        return CUDA_SUCCESS;
    }

    struct fence earlier_frees = stream_fence(stream);
    trim(device, 0);
    struct arena *arena = arena_create(device, size, false);
    if (!arena) {
        fence_wait(earlier_frees, NEVER);
        trim(device, 0);
        arena = arena_create(device, size, false);
    }
    if (!arena)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *ptr = settle_in(arena, (struct region){.range = {arena->view.base, size}, .kind = REGION_POOL, .device = device});
    return CUDA_SUCCESS;
}

CUresult pool_allocate(CUdeviceptr *ptr, size_t size, CUstream handle)
{
    struct stream *stream;
    return stream_find(handle, &stream) ?: pool_allocate_from(ptr, size, pool_of(stream->context->device), handle);
}

static void return_to_pool(const struct op *op)
{
    struct allocation *allocation = op->object;
    poison((void *)allocation->region.range.base, allocation->region.range.size);
    allocation->next_cached = pools[allocation->region.device];
    pools[allocation->region.device] = allocation;
}

CUresult pool_free(CUdeviceptr ptr, CUstream handle)
{
    struct stream *stream;
    CUresult result = stream_find(handle, &stream) ?: capture_forbid(stream);
    if (result)
        return result;
    struct allocation *allocation = live_pool_allocation(ptr);
    if (!allocation)
        return memory_free(ptr);
    result = stream_submit(stream, &(struct op){.finish = return_to_pool, .object = allocation});
    allocation->freed = !result;
    return result;
}
