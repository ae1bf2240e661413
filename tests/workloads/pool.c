#include "pool.h"

#include "style.h"

static bool find_pool(CUmemoryPool *pool)
{
    *pool = gpu->pool;
    return *pool || CU(cuDeviceGetDefaultMemPool, pool, gpu->device);
}

bool pool_create(void)
{
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = device_memory().location};
    return CU(cuMemPoolCreate, &gpu->pool, &properties);
}

bool pool_destroy(void)
{
    CUmemoryPool pool = gpu->pool;
    gpu->pool = NULL;
    return CU(cuMemPoolDestroy, pool);
}

bool pool_set_threshold(uint64_t bytes)
{
    CUmemoryPool pool;
    return find_pool(&pool) && CU(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes);
}

bool pool_trim(void)
{
    CUmemoryPool pool;
    return find_pool(&pool) && CU(cuMemPoolTrimTo, pool, 0);
}

static bool say_attribute(CUmemoryPool pool, const char *key, CUmemPool_attribute attribute)
{
    unsigned long long value;
    if (!CU(cuMemPoolGetAttribute, pool, attribute, &value))
        return false;
    say("%s=%llu", key, value);
    return true;
}

bool pool_describe(void)
{
    CUmemoryPool pool;
    return find_pool(&pool) && say_attribute(pool, "used", CU_MEMPOOL_ATTR_USED_MEM_CURRENT) &&
           say_attribute(pool, "most_used", CU_MEMPOOL_ATTR_USED_MEM_HIGH) &&
           say_attribute(pool, "reserved", CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) &&
           say_attribute(pool, "threshold", CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
}

bool pool_open_to_us(uint64_t owner)
{
    CUdevice device;
    CUmemoryPool pool;
    CUmemAccessDesc access = {.location = device_memory().location, .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return CU(cuDeviceGet, &device, (int)owner) && CU(cuDeviceGetDefaultMemPool, &pool, device) &&
           CU(cuMemPoolSetAccess, pool, &access, 1);
}

bool pool_allocate(CUdeviceptr *address, uint64_t size)
{
    if (gpu->pool)
        return CU(cuMemAllocFromPoolAsync, address, size, gpu->pool, gpu->stream);
    return CU(cuMemAllocAsync, address, size, gpu->stream);
}

bool pool_free(CUdeviceptr address)
{
    return CU(cuMemFreeAsync, address, gpu->stream);
}

bool pool_queue_add(struct span span, uint64_t amount)
{
    CUdeviceptr home = span.buffer->address + span.offset, copy;
    if (!pool_allocate(&copy, span.size))
        return false;
    bool ok = CU(cuMemcpyDtoDAsync, copy, home, span.size, gpu->stream) &&
              kernel_launch(KERNEL_ADD, gpu->stream, copy, span.size, amount) &&
              CU(cuMemcpyDtoDAsync, home, copy, span.size, gpu->stream);
    return pool_free(copy) && ok;
}
