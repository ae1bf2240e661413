#include "preload/pool.h"

#include "preload/alloc.h"
#include "preload/context.h"
#include "preload/driver.h"
#include "preload/hooks.h"
#include "preload/room.h"

/* A freed allocation that its stream may still be using. It keeps its place in the heap. */
struct pending {
    struct allocation *allocation;
    CUstream stream;
    CUcontext context;
    CUevent passed;
    LIST_ENTRY(pending) link;
};

static struct table pools;
static LIST_HEAD(, pending) pendings;

/* The driver's pools pack allocations tightly, so the heap takes only those that it wastes little on. */
static bool suits_heap(uint64_t size)
{
    return size >= CHUNK_SIZE && size <= INT64_MAX && round_up(size, CHUNK_SIZE) - size <= size / 8;
}

static struct pool *pool_find(CUmemoryPool handle)
{
    struct pool *pool = table_find(&pools, (uintptr_t)handle);
    return pool && !pool->drivers ? pool : NULL;
}

/* A destroyed pool is kept until its handle comes up again, since its allocations may outlive it. */
static struct pool *pool_add(CUmemoryPool handle, struct device *device)
{
    struct pool *stale = table_find(&pools, (uintptr_t)handle), *pool = malloc(sizeof *pool);
    if (stale && stale->used == 0) {
        table_remove(&pools, &stale->key);
        free(STEAL(stale));
    }
    if (pool)
        *pool = (struct pool){.key = {(uintptr_t)handle, 1}, .device = device};
    if (pool && (stale || !table_insert(&pools, &pool->key)))
        free(STEAL(pool));
    return pool;
}

/* NULL for a pool that the heap cannot stand in for. */
static struct pool *pool_for(CUmemoryPool handle)
{
    struct pool *pool = pool_find(handle);
    for (int i = 0; !pool && handle && i < self.device_count; i++) {
        CUmemoryPool standard;
        if (self.devices[i].movable && self.devices[i].report.present &&
            driver.cuDeviceGetDefaultMemPool(&standard, i) == CUDA_SUCCESS && standard == handle)
            pool = pool_add(handle, &self.devices[i]);
    }
    return pool;
}

static void pending_forget(struct pending *pending, bool has_event)
{
    if (has_event)
        driver.cuEventDestroy_v2(pending->passed);
    LIST_REMOVE(pending, link);
    free(pending);
}

static void reap(void)
{
    /* Another thread's capture would forbid the queries. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!pool_pending())
        return;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    for (struct pending *pending = LIST_FIRST(&pendings), *next; pending; pending = next) {
        next = LIST_NEXT(pending, link);
        if (driver.cuEventQuery(pending->passed) == CUDA_ERROR_NOT_READY)
            continue;
        heap_recycle(pending->allocation);
        pending_forget(pending, true);
    }
    driver.cuThreadExchangeStreamCaptureMode(&mode);
}

bool pool_pending(void)
{
    return !LIST_EMPTY(&pendings);
}

void pool_trim(void)
{
    reap();
    heap_trim();
}

void pool_trim_driver(void)
{
    for (int i = 0; i < self.device_count; i++) {
        CUmemoryPool standard;
        if (!self.devices[i].report.present)
            continue;
        if (driver.cuDeviceGetDefaultMemPool(&standard, i) == CUDA_SUCCESS)
            driver.cuMemPoolTrimTo(standard, 0);
        driver.cuDeviceGraphMemTrim(i);
    }
}

void pool_context_ended(CUcontext context)
{
    for (struct pending *pending = LIST_FIRST(&pendings), *next; pending; pending = next) {
        next = LIST_NEXT(pending, link);
        if (pending->context == context) {
            heap_recycle(pending->allocation);
            pending_forget(pending, false);
        }
    }
}

/* The smallest that this stream has freed and that is large enough. */
static struct pending *reusable(const struct device *device, CUstream stream, uint64_t size)
{
    struct pending *best = NULL;
    for (struct pending *pending = LIST_FIRST(&pendings); pending; pending = LIST_NEXT(pending, link)) {
        const struct allocation *allocation = pending->allocation;
        if (pending->stream == stream && allocation->device == device && allocation->range.size >= size &&
            !allocation->lent && (!best || allocation->range.size < best->allocation->range.size))
            best = pending;
    }
    return best;
}

static CUresult reuse(struct pool *pool, CUstream stream, uint64_t size, CUdeviceptr *address)
{
    struct pending *pending = reusable(pool->device, stream, size);
    /* One handle can mean several streams, such as each thread's default one, so we do not count on its order. */
    if (!pending || driver.cuStreamWaitEvent(stream, pending->passed, 0) != CUDA_SUCCESS)
        return CUDA_ERROR_NOT_FOUND;
    bool whole = pending->allocation->range.size == round_up(size, CHUNK_SIZE);
    if (!heap_reuse(pending->allocation, size, address))
        return CUDA_ERROR_NOT_FOUND;
    if (whole)
        pending_forget(pending, true);
    return CUDA_SUCCESS;
}

static bool is_capturing(CUstream stream)
{
    CUstreamCaptureStatus status;
    return driver.cuStreamIsCapturing(stream, &status) != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* Returns CUDA_ERROR_NOT_FOUND if it is for the driver to do. Without the lock. */
static CUresult allocate(CUdeviceptr *address, size_t size, CUmemoryPool handle, CUstream stream)
{
    /* In a capture the memory belongs to the graph. */
    if (!address || !suits_heap(size) || is_capturing(stream))
        return CUDA_ERROR_NOT_FOUND;
    self_lock();
    struct pool *pool = pool_for(handle);
    self_unlock();
    if (!pool)
        return CUDA_ERROR_NOT_FOUND;

    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    struct room room = {.device = pool->device, .charge = round_up(size, CHUNK_SIZE)};
    while (room_wait(&room, result)) {
        self_lock();
        if ((result = reuse(pool, stream, size, address)) != CUDA_SUCCESS)
            reap();
        self_unlock();
    }
    if (result != CUDA_SUCCESS)
        result = alloc_in_heap(pool->device, NULL, size, address);
    self_lock();
    struct allocation *allocation = result == CUDA_SUCCESS ? allocation_at(*address) : NULL;
    if (allocation) {
        allocation->pool = pool;
        pool->used += size;
        pool->most_used = greater(pool->most_used, pool->used);
    }
    self_unlock();
    return result;
}

static CUresult attempt_async(const struct request *request)
{
    return REAL(cuMemAllocAsync)(request->address, request->size, request->stream);
}

static CUresult attempt_pool(const struct request *request)
{
    return REAL(cuMemAllocFromPoolAsync)(request->address, request->size, request->pool, request->stream);
}

/* Without the lock. */
static struct device *stream_device(CUstream stream)
{
    CUcontext context;
    CUdevice ordinal;
    struct device *current = context_current_device();
    if (driver.cuStreamGetCtx(stream, &context) != CUDA_SUCCESS)
        return NULL;
    return context == thread.context ? current : context_device_ordinal(context, &ordinal) ? NULL : device_at(ordinal);
}

CUresult hook_alloc_async(CUdeviceptr *address, size_t size, CUstream stream)
{
    struct device *device = stream_device(call_stream(stream));
    CUmemoryPool handle;
    CUresult result = CUDA_ERROR_NOT_FOUND;
    if (device && suits_heap(size) && driver.cuDeviceGetMemPool(&handle, device_ordinal(device)) == CUDA_SUCCESS)
        result = allocate(address, size, handle, call_stream(stream));
    if (result != CUDA_ERROR_NOT_FOUND)
        return result;
    return alloc_in_driver(device, NULL, &(struct request){address, size, NULL, stream}, attempt_async);
}

CUresult hook_alloc_from_pool(CUdeviceptr *address, size_t size, CUmemoryPool handle, CUstream stream)
{
    struct device *device = stream_device(call_stream(stream));
    CUresult result = device ? allocate(address, size, handle, call_stream(stream)) : CUDA_ERROR_NOT_FOUND;
    if (result != CUDA_ERROR_NOT_FOUND)
        return result;
    self_lock();
    const struct pool *pool =
        table_find(&pools, (uintptr_t)handle) ? table_find(&pools, (uintptr_t)handle) : pool_for(handle);
    /* One that we know nothing of may be in host memory. */
    device = pool ? pool->device : device && device->movable ? NULL : device;
    self_unlock();
    return alloc_in_driver(device, NULL, &(struct request){address, size, handle, stream}, attempt_pool);
}

static CUresult record(struct pending *pending)
{
    CUresult result = driver.cuStreamGetCtx(pending->stream, &pending->context);
    if (result != CUDA_SUCCESS || (result = driver.cuCtxPushCurrent_v2(pending->context)) != CUDA_SUCCESS)
        return result;
    if ((result = driver.cuEventCreate(&pending->passed, CU_EVENT_DISABLE_TIMING)) == CUDA_SUCCESS &&
        (result = driver.cuEventRecord(pending->passed, pending->stream)) != CUDA_SUCCESS)
        driver.cuEventDestroy_v2(pending->passed);
    CUcontext popped;
    driver.cuCtxPopCurrent_v2(&popped);
    return result;
}

static CUresult free_in_order(CUdeviceptr address, CUstream stream)
{
    struct allocation *allocation = allocation_at(address);
    if (!allocation || allocation->range.start != address || is_capturing(stream))
        return CUDA_ERROR_INVALID_VALUE;
    struct pending *pending = malloc(sizeof *pending);
    if (!pending)
        return CUDA_ERROR_OPERATING_SYSTEM;
    *pending = (struct pending){.allocation = allocation, .stream = stream};
    CUresult result = record(pending);
    if (result != CUDA_SUCCESS) {
        free(pending);
        return result;
    }
    heap_disown(allocation);
    LIST_INSERT_HEAD(&pendings, pending, link);
    return CUDA_SUCCESS;
}

CUresult hook_free_async(CUdeviceptr address, CUstream stream)
{
    self_lock();
    bool ours = heap_contains(address);
    CUresult result = ours ? free_in_order(address, call_stream(stream)) : CUDA_SUCCESS;
    alloc_forget(address);
    self_unlock();
    return ours ? result : REAL(cuMemFreeAsync)(address, stream);
}

CUresult hook_pool_create(CUmemoryPool *handle, const CUmemPoolProps *props)
{
    CUresult result = REAL(cuMemPoolCreate)(handle, props);
    if (result != CUDA_SUCCESS || props->location.type != CU_MEM_LOCATION_TYPE_DEVICE || !device_at(props->location.id))
        return result;
    self_lock();
    struct pool *pool = pool_add(*handle, device_at(props->location.id));
    if (pool)
        pool->drivers = !pool->device->movable || props->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
                        props->handleTypes || props->maxSize || props->usage;
    self_unlock();
    return result;
}

CUresult hook_pool_destroy(CUmemoryPool handle)
{
    self_lock();
    CUresult result = REAL(cuMemPoolDestroy)(handle);
    struct pool *pool = result == CUDA_SUCCESS ? pool_find(handle) : NULL;
    if (pool)
        pool->drivers = true;
    pool_trim();
    self_unlock();
    return result;
}

CUresult hook_pool_trim(CUmemoryPool handle, size_t keep)
{
    self_lock();
    pool_trim();
    self_unlock();
    return REAL(cuMemPoolTrimTo)(handle, keep);
}

CUresult hook_pool_set_access(CUmemoryPool handle, const CUmemAccessDesc *grants, size_t count)
{
    CUresult result = REAL(cuMemPoolSetAccess)(handle, grants, count);
    self_lock();
    const struct pool *pool = pool_for(handle);
    /* Pools share their device's heap, so access is only ever widened. */
    for (size_t i = 0; pool && result == CUDA_SUCCESS && i < count; i++)
        if (grants[i].flags && grants[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
            device_at(grants[i].location.id))
            result = heap_set_peer(pool->device, device_at(grants[i].location.id), true);
    self_unlock();
    return result;
}

CUresult hook_pool_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    CUresult result = REAL(cuMemPoolGetAttribute)(handle, attribute, value);
    self_lock();
    const struct pool *pool = result == CUDA_SUCCESS ? pool_find(handle) : NULL;
    if (pool && (attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT || attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT))
        *(cuuint64_t *)value += pool->used;
    if (pool && (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH || attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH))
        *(cuuint64_t *)value += pool->most_used;
    self_unlock();
    return result;
}

CUresult hook_pool_set_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    CUresult result = REAL(cuMemPoolSetAttribute)(handle, attribute, value);
    self_lock();
    struct pool *pool = result == CUDA_SUCCESS ? pool_find(handle) : NULL;
    if (pool && (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH || attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH))
        pool->most_used = pool->used;
    self_unlock();
    return result;
}
