#include "region.h"
#include "pool.h"
#include "stream.h"

#include <string.h>
#include <sys/mman.h>

struct ranges regions, reservations;

struct region region_of_current(enum region_kind kind, uintptr_t base, size_t size, void (*destroy)(struct region *))
{
    struct context *context = this_thread.current;
    return (struct region){
        .range = {base, size}, .kind = kind, .context = context, .device = context->device, .destroy = destroy};
}

void region_add(struct region *region)
{
    static uint64_t last_id;
    region->buffer_id = ++last_id;
    ranges_add(&regions, &region->range);
}

void region_destroy(struct region *region)
{
    ranges_remove(&regions, &region->range);
    region->destroy(region);
}

void regions_drop(const struct context *context)
{
    for (size_t i = regions.count; i-- > 0;) {
        struct region *region = (struct region *)regions.items[i];
        if (region->context == context)
            region_destroy(region);
    }
}

struct region *region_at(uintptr_t address)
{
    struct region *region = ranges_find(&regions, address);
    return region && region->range.base == address ? region : NULL;
}

void region_destroy_when_idle(struct region *region)
{
    uintptr_t address = region->range.base;
    uint64_t id = region->buffer_id;
    streams_drain(region->context, NEVER);
    region = region_at(address);
    if (region && region->buffer_id == id)
        region_destroy(region);
}

CUmemAccess_flags region_access(const struct region *region, const struct context *context)
{
    if (region->kind == REGION_MAPPING)
        return region->access[context->device];
    if (region->kind == REGION_POOL)
        return pool_access(region, context->device);
    bool is_peer = region->context && context->peers[region->device] == region->context;
    if (!region->view || region->device == context->device || is_peer || region->kind == REGION_IPC)
        return CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

bool region_is_open(const struct region *region)
{
    return !region->view || region->view->protection != PROT_NONE;
}

/* A graph's memory has an address from its capture on, but nothing to describe until a launch. */
static const struct region *find_allocated(CUdeviceptr ptr)
{
    const struct region *region = ranges_find(&regions, ptr);
    return region && region->view && !region->view->block ? NULL : region;
}

CUresult pointer_get_range(CUdeviceptr *base, size_t *size, CUdeviceptr ptr)
{
    const struct region *region = find_allocated(ptr);
    if (!region)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = region->range.base;
    if (size)
        *size = region->range.size;
    return CUDA_SUCCESS;
}

/* Zero for an attribute that does not exist. */
static size_t attribute_size(CUpointer_attribute attribute)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_P2P_TOKENS:
        return sizeof(CUDA_POINTER_ATTRIBUTE_P2P_TOKENS);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return sizeof(uint64_t);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case CU_POINTER_ATTRIBUTE_MAPPED:
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
        return sizeof(uint32_t);
    }
    return 0;
}

static uint64_t attribute_value(CUpointer_attribute attribute, const struct region *region, CUdeviceptr ptr)
{
    const struct view *view = region->view;
    const struct range *range = region->kind == REGION_MAPPING ? ranges_find(&reservations, ptr) : &region->range;

    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return (uintptr_t)region->context;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return view || region->kind == REGION_MANAGED ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ptr;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return view ? 0 : ptr;
    case CU_POINTER_ATTRIBUTE_P2P_TOKENS:
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return region->buffer_id;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return region->sync_memops;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return region->kind == REGION_MANAGED;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return region->device;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return region->kind == REGION_PLAIN;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return range->base;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return range->size;
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return true;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return view && view->block->label.exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0;
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return view && view->block->label.rdma;
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        return this_thread.current ? region_access(region, this_thread.current) : 0;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return region->kind == REGION_POOL ? (uintptr_t)pool_of(region) : 0;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return view ? block_size(view->block) : region->range.size;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return view ? view->base : region->range.base;
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return view ? view->block->label.serial : 0;
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
        break;
    }
    return 0;
}

/* With no region, the attribute reads as zero. */
static CUresult store(void *value, CUpointer_attribute attribute, const struct region *region, CUdeviceptr ptr)
{
    size_t size = attribute_size(attribute);
    if (!value || !size)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t words[2] = {region ? attribute_value(attribute, region, ptr) : 0};
    memcpy(value, words, size);
    return CUDA_SUCCESS;
}

CUresult pointer_get_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    const struct region *region = find_allocated(ptr);
    if (!region || (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && region->view) ||
        (attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS && region->kind != REGION_PLAIN))
        return CUDA_ERROR_INVALID_VALUE;
    return store(value, attribute, region, ptr);
}

CUresult pointer_get_attributes(unsigned count, const CUpointer_attribute *attributes, void **values, CUdeviceptr ptr)
{
    const struct region *region = find_allocated(ptr);
    CUresult result = count && attributes && values ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < count && !result; i++)
        result = store(values[i], attributes[i], region, ptr);
    return result;
}

CUresult pointer_set_attribute(const void *value, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    struct region *region = ranges_find(&regions, ptr);
    if (!value || !region || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return CUDA_ERROR_INVALID_VALUE;
    if (region->kind == REGION_MAPPING)
        return CUDA_ERROR_NOT_SUPPORTED;
    region->sync_memops = *(const unsigned *)value;
    return CUDA_SUCCESS;
}
