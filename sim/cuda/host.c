#include "host.h"
#include "region.h"
#include "vram.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void destroy(struct region *region)
{
    if (region->kind != REGION_REGISTERED)
        munmap((void *)region->range.base, region->range.size);
    free(region);
}

static void add(enum region_kind kind, void *memory, size_t size)
{
    struct region *region = must_allocate(sizeof(*region));
    *region = region_of_current(kind, (uintptr_t)memory, size, destroy);
    region_add(region);
}

static void *allocate(enum region_kind kind, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_HUGEPAGE);
    driver_unlock();
    poison(memory, size);
    driver_lock();
    add(kind, memory, size);
    return memory;
}

CUresult host_allocate(void **host, size_t size, unsigned flags)
{
    if (!host || flags & ~(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED))
        return CUDA_ERROR_INVALID_VALUE;
    *host = size ? allocate(REGION_HOST, size) : NULL;
    return *host || !size ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult managed_allocate(CUdeviceptr *ptr, size_t size, unsigned flags)
{
    if (!ptr || !size || (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST))
        return CUDA_ERROR_INVALID_VALUE;
    *ptr = (uintptr_t)allocate(REGION_MANAGED, size);
    return *ptr ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult host_free(void *host)
{
    struct region *region = region_at((uintptr_t)host);
    if (!region || region->kind != REGION_HOST)
        return host ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    region_destroy_when_idle(region);
    return CUDA_SUCCESS;
}

/* Pinning faults every page in, and fails where one is missing or forbids the access. */
static bool pin(void *host, size_t size, bool read_only)
{
    int advice = read_only ? MADV_POPULATE_READ : MADV_POPULATE_WRITE;
    size_t slack = (uintptr_t)host % getpagesize();
    char *start = (char *)host - slack;
    bool kernel_knows_how = madvise(start, 0, advice) == 0;
    return madvise(start, size + slack, kernel_knows_how ? advice : MADV_WILLNEED) == 0;
}

static CUresult check_unknown(void *host, size_t size)
{
    const struct region *region = ranges_first(&regions, (uintptr_t)host, size);
    if (!region)
        return CUDA_SUCCESS;
    return region->kind == REGION_REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : CUDA_ERROR_INVALID_VALUE;
}

CUresult host_register(void *host, size_t size, unsigned flags)
{
    if (!host || !size ||
        flags & ~(CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY))
        return CUDA_ERROR_INVALID_VALUE;
    driver_unlock();
    bool pinned = pin(host, size, flags & CU_MEMHOSTREGISTER_READ_ONLY);
    driver_lock();
    CUresult result = pinned ? check_unknown(host, size) : CUDA_ERROR_INVALID_VALUE;
    if (!result)
        add(REGION_REGISTERED, host, size);
    return result;
}

CUresult host_unregister(void *host)
{
    struct region *region = region_at((uintptr_t)host);
    if (!region || region->kind != REGION_REGISTERED)
        return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    region_destroy_when_idle(region);
    return CUDA_SUCCESS;
}

CUresult host_device_pointer(CUdeviceptr *ptr, void *host, unsigned flags)
{
    const struct region *region = ranges_find(&regions, (uintptr_t)host);
    if (!ptr || flags || !region || region->view)
        return CUDA_ERROR_INVALID_VALUE;
    *ptr = (uintptr_t)host;
    return CUDA_SUCCESS;
}
