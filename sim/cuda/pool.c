#include "pool.h"
#include "devices.h"
#include "graphmem.h"
#include "vmm.h"

#include <stdlib.h>

struct gauge {
    uint64_t current, high;
};

/* Never freed, since its allocations outlive its destruction and callers let go of the lock. */
struct pool {
    struct range id;
    CUdevice device;
    bool destroyed;
    size_t max_size;
    uint64_t threshold;
    struct gauge reserved, used;
    int reuse[CU_MEMPOOL_ATTR_RELEASE_THRESHOLD]; /* by attribute; only reported, as they change no result */
    unsigned char access[MAX_CARDS];
    struct piece *cached;
};

struct piece {
    struct region region;
    struct view view;
    struct pool *pool;
    struct piece *next_cached;
    bool freed;
};

static struct ranges pools;
static struct pool *defaults[MAX_CARDS], *currents[MAX_CARDS];

static void gauge_add(struct gauge *gauge, uint64_t size)
{
    gauge->current += size;
    gauge->high = MAX(gauge->high, gauge->current);
}

static struct pool *add(CUdevice device, size_t max_size)
{
    struct pool *pool = must_allocate(sizeof(*pool));
    *pool = (struct pool){.device = device, .max_size = max_size ?: SIZE_MAX, .reuse = {0, 1, 1, 1}};
    pool->access[device] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    objects_add(&pools, &pool->id);
    return pool;
}

static struct pool *find(CUmemoryPool handle)
{
    struct pool *pool = objects_find(&pools, handle);
    return pool && !pool->destroyed ? pool : NULL;
}

static struct pool *default_of(CUdevice device)
{
    if (!defaults[device])
        defaults[device] = add(device, 0);
    return defaults[device];
}

static CUmemoryPool current_of(CUdevice device)
{
    return object_handle(&(currents[device] ?: default_of(device))->id);
}

static void piece_destroy(struct region *region)
{
    struct piece *piece = (struct piece *)region;
    piece->pool->reserved.current -= block_size(piece->view.block);
    view_destroy(&piece->view);
    free(piece);
}

static void drop_first_cached(struct pool *pool)
{
    struct piece *piece = pool->cached;
    pool->cached = piece->next_cached;
    region_destroy(&piece->region);
}

static void trim(struct pool *pool, uint64_t keep)
{
    while (pool->cached && pool->reserved.current - block_size(pool->cached->view.block) >= keep)
        drop_first_cached(pool);
}

CUresult pool_create(CUmemoryPool *handle, const CUmemPoolProps *props)
{
    if (!handle || !props)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < sizeof(props->reserved); i++)
        if (props->reserved[i])
            return CUDA_ERROR_INVALID_VALUE;
    CUresult result = properties_check(&(CUmemAllocationProp){.type = props->allocType,
                                                              .requestedHandleTypes = props->handleTypes,
                                                              .location = props->location,
                                                              .win32HandleMetaData = props->win32SecurityAttributes});
    if (result || props->usage)
        return result ?: CUDA_ERROR_NOT_SUPPORTED;
    *handle = object_handle(&add(props->location.id, props->maxSize)->id);
    return CUDA_SUCCESS;
}

CUresult pool_destroy(CUmemoryPool handle)
{
    struct pool *pool = find(handle);
    if (!pool || pool == defaults[pool->device])
        return CUDA_ERROR_INVALID_VALUE;
    if (currents[pool->device] == pool)
        currents[pool->device] = NULL;
    pool->destroyed = true;
    trim(pool, 0);
    return CUDA_SUCCESS;
}

CUresult pool_get_default(CUmemoryPool *handle, CUdevice device)
{
    if (!handle)
        return CUDA_ERROR_INVALID_VALUE;
    if (!device_exists(device))
        return CUDA_ERROR_INVALID_DEVICE;
    *handle = object_handle(&default_of(device)->id);
    return CUDA_SUCCESS;
}

CUresult pool_get_current(CUmemoryPool *handle, CUdevice device)
{
    if (!handle || !device_exists(device))
        return CUDA_ERROR_INVALID_VALUE;
    *handle = current_of(device);
    return CUDA_SUCCESS;
}

CUresult pool_set_current(CUdevice device, CUmemoryPool handle)
{
    struct pool *pool = find(handle);
    if (!pool || pool->device != device)
        return CUDA_ERROR_INVALID_VALUE;
    currents[device] = pool;
    return CUDA_SUCCESS;
}

static bool is_reuse_policy(CUmemPool_attribute attribute)
{
    return attribute >= CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES &&
           attribute <= CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
}

/* NULL unless the attribute is a number of bytes. */
static uint64_t *figure_of(struct pool *pool, CUmemPool_attribute attribute)
{
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        return &pool->threshold;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
        return &pool->reserved.current;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        return &pool->reserved.high;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
        return &pool->used.current;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        return &pool->used.high;
    default:
        return NULL;
    }
}

CUresult pool_get_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    struct pool *pool = find(handle);
    if (!pool || !value)
        return CUDA_ERROR_INVALID_VALUE;
    const uint64_t *figure = figure_of(pool, attribute);
    if (figure)
        *(cuuint64_t *)value = *figure;
    else if (is_reuse_policy(attribute))
        *(int *)value = pool->reuse[attribute];
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult pool_set_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, const void *value)
{
    struct pool *pool = find(handle);
    if (!pool || !value)
        return CUDA_ERROR_INVALID_VALUE;
    bool is_watermark = attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH || attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH;
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD || (is_watermark && !*(const cuuint64_t *)value))
        *figure_of(pool, attribute) = *(const cuuint64_t *)value;
    else if (is_reuse_policy(attribute))
        pool->reuse[attribute] = *(const int *)value != 0;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult pool_set_access(CUmemoryPool handle, const CUmemAccessDesc *access, size_t count)
{
    struct pool *pool = find(handle);
    CUresult result = pool ? access_check(access, count) : CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < count && !result; i++)
        if (access[i].location.id == pool->device && access[i].flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
            result = CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < count && !result; i++)
        pool->access[access[i].location.id] = access[i].flags;
    return result;
}

CUresult pool_trim_to(CUmemoryPool handle, size_t keep)
{
    struct pool *pool = find(handle);
    if (!pool)
        return CUDA_ERROR_INVALID_VALUE;
    trim(pool, keep);
    return CUDA_SUCCESS;
}

void pools_trim(void)
{
    for (size_t i = 0; i < pools.count; i++) {
        struct pool *pool = (struct pool *)pools.items[i];
        trim(pool, pool->threshold);
    }
}

/* A real pool remaps what it has cached before it grows. Giving back as much as is taken has the same effect. */
static bool take_room(struct pool *pool, struct view *view, size_t size)
{
    for (uint64_t before = pool->reserved.current; pool->cached && before - pool->reserved.current < size;)
        drop_first_cached(pool);
    if (size > settings.card_size || pool->reserved.current + roundup(size, FRAME_SIZE) > pool->max_size ||
        !view_create(view, pool->device, size, (struct label){0}))
        return false;
    gauge_add(&pool->reserved, block_size(view->block));
    return true;
}

CUresult pool_allocate_from(CUdeviceptr *ptr, size_t size, CUmemoryPool handle, CUstream stream_handle)
{
    struct pool *pool = find(handle);
    struct stream *stream;
    CUresult result = ptr && pool ? stream_find(stream_handle, &stream) : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    if (!size) {
        *ptr = 0;
        return CUDA_SUCCESS;
    }
    if (stream->capture)
        return graphmem_allocate(ptr, size, pool->device, stream);

    struct fence earlier_frees = stream_fence(stream);
    struct piece *piece = must_allocate(sizeof(*piece));
    if (!take_room(pool, &piece->view, size) &&
        !(fence_wait(earlier_frees, NEVER) && take_room(pool, &piece->view, size))) {
        free(piece);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    piece->pool = pool;
    piece->region = (struct region){.range = {piece->view.base, size},
                                    .kind = REGION_POOL,
                                    .device = pool->device,
                                    .view = &piece->view,
                                    .destroy = piece_destroy};
    region_add(&piece->region);
    gauge_add(&pool->used, size);
    *ptr = piece->view.base;
    return CUDA_SUCCESS;
}

CUresult pool_allocate(CUdeviceptr *ptr, size_t size, CUstream stream_handle)
{
    struct stream *stream;
    return stream_find(stream_handle, &stream)
               ?: pool_allocate_from(ptr, size, current_of(stream->context->device), stream_handle);
}

static void give_up(struct piece *piece)
{
    piece->freed = true;
    piece->pool->used.current -= piece->region.range.size;
}

static void return_to_pool(const struct op *op)
{
    struct piece *piece = op->object;
    struct pool *pool = piece->pool;
    poison((void *)piece->region.range.base, piece->region.range.size);
    piece->next_cached = pool->cached;
    pool->cached = piece;
    if (pool->destroyed)
        trim(pool, 0);
}

CUresult pool_free(struct region *region, struct stream *stream)
{
    struct piece *piece = (struct piece *)region;
    if (piece->freed)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = stream_submit(stream, &(struct op){.finish = return_to_pool, .object = piece});
    if (!result)
        give_up(piece);
    return result;
}

/* CUDA leaves it to the caller to have waited for the memory's users. */
CUresult pool_free_now(struct region *region)
{
    struct piece *piece = (struct piece *)region;
    struct pool *pool = piece->pool;
    if (piece->freed)
        return CUDA_ERROR_INVALID_VALUE;
    give_up(piece);
    return_to_pool(&(struct op){.object = piece});
    trim(pool, pool->threshold);
    return CUDA_SUCCESS;
}

CUmemoryPool pool_of(const struct region *region)
{
    return object_handle(&((const struct piece *)region)->pool->id);
}

CUmemAccess_flags pool_access(const struct region *region, CUdevice device)
{
    return ((const struct piece *)region)->pool->access[device];
}
