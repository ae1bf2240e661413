#include "vmm.h"
#include "devices.h"
#include "region.h"
#include "vram.h"

#include <stdlib.h>

/* Lives while the program holds it or has it mapped. */
struct handle {
    struct range id;
    struct block *block;
    unsigned retains, mappings;
    bool imported;
};

struct mapping {
    struct region region;
    struct view view;
    struct handle *handle;
};

static struct ranges handles;

CUresult vmm_reserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags)
{
    if (!ptr || !size || size % FRAME_SIZE || !powerof2(alignment) || hint % FRAME_SIZE || flags)
        return CUDA_ERROR_INVALID_VALUE;
    uintptr_t base = address_reserve(size, MAX(alignment, FRAME_SIZE), hint);
    if (!base)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct range *reservation = must_allocate(sizeof(*reservation));
    *reservation = (struct range){base, size};
    ranges_add(&reservations, reservation);
    *ptr = base;
    return CUDA_SUCCESS;
}

CUresult vmm_unreserve(CUdeviceptr ptr, size_t size)
{
    struct range *reservation = ranges_find(&reservations, ptr);
    if (!reservation || reservation->base != ptr || reservation->size != size || ranges_first(&regions, ptr, size))
        return CUDA_ERROR_INVALID_VALUE;
    munmap((void *)ptr, size);
    ranges_remove(&reservations, reservation);
    free(reservation);
    return CUDA_SUCCESS;
}

static CUresult location_check(const CUmemLocation *location)
{
    if (!location || location->type == CU_MEM_LOCATION_TYPE_INVALID)
        return CUDA_ERROR_INVALID_VALUE;
    if (location->type != CU_MEM_LOCATION_TYPE_DEVICE)
        return CUDA_ERROR_NOT_SUPPORTED;
    return device_exists(location->id) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult access_check(const CUmemAccessDesc *access, size_t count)
{
    if (!access || !count)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < count; i++) {
        CUmemAccess_flags flags = access[i].flags;
        if (flags && flags != CU_MEM_ACCESS_FLAGS_PROT_READ && flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
            return CUDA_ERROR_INVALID_VALUE;
        CUresult result = location_check(&access[i].location);
        if (result)
            return result;
    }
    return CUDA_SUCCESS;
}

CUresult properties_check(const CUmemAllocationProp *prop)
{
    if (!prop || prop->type != CU_MEM_ALLOCATION_TYPE_PINNED || prop->win32HandleMetaData)
        return CUDA_ERROR_INVALID_VALUE;
    if (prop->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return CUDA_ERROR_NOT_SUPPORTED;
    return location_check(&prop->location);
}

CUresult vmm_granularity(size_t *granularity, const CUmemAllocationProp *prop, CUmemAllocationGranularity_flags option)
{
    if (!granularity || option > CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = properties_check(prop);
    if (!result)
        *granularity = FRAME_SIZE;
    return result;
}

static CUmemGenericAllocationHandle handle_add(struct block *block, bool imported)
{
    struct handle *handle = must_allocate(sizeof(*handle));
    *handle = (struct handle){.block = block, .retains = 1, .imported = imported};
    return (uintptr_t)objects_add(&handles, &handle->id);
}

static struct handle *handle_find(CUmemGenericAllocationHandle id)
{
    struct handle *handle = ranges_find(&handles, id);
    return handle && handle->retains ? handle : NULL;
}

static void handle_collect(struct handle *handle)
{
    if (handle->retains || handle->mappings)
        return;
    block_release(handle->block);
    ranges_remove(&handles, &handle->id);
    free(handle);
}

CUresult vmm_create(CUmemGenericAllocationHandle *id, size_t size, const CUmemAllocationProp *prop,
                    unsigned long long flags)
{
    CUresult result = !id || !size || size % FRAME_SIZE || flags ? CUDA_ERROR_INVALID_VALUE : properties_check(prop);
    if (result)
        return result;
    struct label traits = {
        .is_handle = true, .exportable = prop->requestedHandleTypes, .rdma = prop->allocFlags.gpuDirectRDMACapable};
    struct block *block = block_create(prop->location.id, size, traits);
    if (!block)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *id = handle_add(block, false);
    return CUDA_SUCCESS;
}

CUresult vmm_release(CUmemGenericAllocationHandle id)
{
    struct handle *handle = handle_find(id);
    if (!handle)
        return CUDA_ERROR_INVALID_VALUE;
    handle->retains--;
    handle_collect(handle);
    return CUDA_SUCCESS;
}

static struct mapping *mapping_find(uintptr_t address)
{
    struct region *region = ranges_find(&regions, address);
    return region && region->kind == REGION_MAPPING ? (struct mapping *)region : NULL;
}

CUresult vmm_retain(CUmemGenericAllocationHandle *id, void *address)
{
    struct mapping *mapping = mapping_find((uintptr_t)address);
    if (!id || !mapping)
        return CUDA_ERROR_INVALID_VALUE;
    mapping->handle->retains++;
    *id = mapping->handle->id.base;
    return CUDA_SUCCESS;
}

CUresult vmm_properties(CUmemAllocationProp *prop, CUmemGenericAllocationHandle id)
{
    const struct handle *handle = handle_find(id);
    if (!prop || !handle)
        return CUDA_ERROR_INVALID_VALUE;
    const struct block *block = handle->block;
    *prop = (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = block->label.exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0,
        .location = {CU_MEM_LOCATION_TYPE_DEVICE, block->device},
        .allocFlags.gpuDirectRDMACapable = block->label.rdma,
    };
    return CUDA_SUCCESS;
}

CUresult vmm_export(int *fd, CUmemGenericAllocationHandle id, CUmemAllocationHandleType type, unsigned long long flags)
{
    const struct handle *handle = handle_find(id);
    if (!fd || !handle || flags || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
        !handle->block->label.exportable || handle->imported)
        return CUDA_ERROR_INVALID_VALUE;
    int exported = block_export(handle->block);
    if (exported < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    *fd = exported;
    return CUDA_SUCCESS;
}

CUresult vmm_import(CUmemGenericAllocationHandle *id, void *fd, CUmemAllocationHandleType type)
{
    if (!id || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return CUDA_ERROR_INVALID_VALUE;
    struct block *block;
    CUresult result = block_import((intptr_t)fd, &block);
    if (!result)
        *id = handle_add(block, true);
    return result;
}

bool vmm_has_imports(void)
{
    for (size_t i = 0; i < handles.count; i++)
        if (((struct handle *)handles.items[i])->imported)
            return true;
    return false;
}

static void mapping_destroy(struct region *region)
{
    struct mapping *mapping = (struct mapping *)region;
    view_close(&mapping->view);
    mapping->handle->mappings--;
    handle_collect(mapping->handle);
    free(mapping);
}

CUresult vmm_map(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle id, unsigned long long flags)
{
    struct handle *handle = handle_find(id);
    const struct range *reservation = ranges_find(&reservations, ptr);
    if (!handle || flags || !size || (ptr | size) % FRAME_SIZE || size > block_size(handle->block) || !reservation ||
        !range_holds(reservation, ptr, size) || ranges_first(&regions, ptr, size))
        return CUDA_ERROR_INVALID_VALUE;
    if (offset || size < block_size(handle->block))
        return CUDA_ERROR_NOT_SUPPORTED;

    struct mapping *mapping = must_allocate(sizeof(*mapping));
    mapping->region = (struct region){
        .range = {ptr, size},
        .kind = REGION_MAPPING,
        .device = handle->block->device,
        .view = &mapping->view,
        .destroy = mapping_destroy,
    };
    mapping->handle = handle;
    handle->mappings++;
    view_open(&mapping->view, handle->block, ptr);
    region_add(&mapping->region);
    return CUDA_SUCCESS;
}

/* Whether the range consists of whole mappings, with no gaps. */
static bool is_tiled(uintptr_t address, size_t size)
{
    do {
        const struct mapping *mapping = mapping_find(address);
        if (!mapping || mapping->region.range.base != address || mapping->region.range.size > size)
            return false;
        address += mapping->region.range.size;
        size -= mapping->region.range.size;
    } while (size);
    return true;
}

CUresult vmm_unmap(CUdeviceptr ptr, size_t size)
{
    if (!is_tiled(ptr, size))
        return CUDA_ERROR_INVALID_VALUE;
    for (struct region *region; (region = ranges_first(&regions, ptr, size));)
        region_destroy(region);
    return CUDA_SUCCESS;
}

static void grant(struct mapping *mapping, const CUmemAccessDesc *access, size_t count)
{
    for (size_t i = 0; i < count; i++)
        mapping->region.access[access[i].location.id] = access[i].flags;

    /* CUDA's access flags have the values of PROT_READ and PROT_WRITE. */
    int protection = PROT_NONE;
    for (unsigned device = 0; device < MAX_CARDS; device++)
        protection |= mapping->region.access[device];
    view_protect(&mapping->view, protection);
}

CUresult vmm_set_access(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *access, size_t count)
{
    CUresult result = is_tiled(ptr, size) ? access_check(access, count) : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    for (uintptr_t address = ptr; address < ptr + size;) {
        struct mapping *mapping = mapping_find(address);
        grant(mapping, access, count);
        address = range_end(&mapping->region.range);
    }
    return CUDA_SUCCESS;
}

CUresult vmm_get_access(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr ptr)
{
    const struct mapping *mapping = mapping_find(ptr);
    CUresult result = flags && mapping ? location_check(location) : CUDA_ERROR_INVALID_VALUE;
    if (!result)
        *flags = mapping->region.access[location->id];
    return result;
}
