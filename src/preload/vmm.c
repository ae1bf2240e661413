/*
 * The program's own virtual-memory calls. The driver's handles change with every resume, so the program gets numbers of
 * ours in their place. Handles that we cannot replace pass through.
 */
#include "preload/context.h"
#include "preload/driver.h"
#include "preload/heap.h"
#include "preload/hooks.h"
#include "preload/link.h"
#include "preload/room.h"

/* A handle of ours is its block's first chunk number. The heap's, and the driver's handles, are all far smaller. */
#define FIRST_HANDLE (UINT64_C(0x6770) << 48)

static struct block *block_of(CUmemGenericAllocationHandle handle)
{
    struct block *block = handle >= FIRST_HANDLE ? table_find(&blocks, handle) : NULL;
    return block && block->chunks.start == handle ? block : NULL;
}

static bool is_ours(CUmemGenericAllocationHandle handle)
{
    return handle >> 48 == FIRST_HANDLE >> 48;
}

/* The driver keeps memory until both its handle and its mappings are gone. */
static void block_end_if_unused(struct block *block)
{
    if (block->references || !LIST_EMPTY(&block->mappings))
        return;
    block->device->report.charged -= block->size;
    block_destroy(block);
}

CUresult hook_create(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *prop,
                     unsigned long long flags)
{
    static uint64_t next_handle = FIRST_HANDLE;
    /* A pool of tiles is named inside structures that we do not rewrite. */
    bool plain = handle && size && prop && !flags && prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
                 !prop->allocFlags.usage;
    struct device *device = plain ? device_at(prop->location.id) : NULL;
    if (!device)
        return REAL(cuMemCreate)(handle, size, prop, flags);

    struct block *block, model = {.device = device, .prop = *prop, .size = size, .used = size, .references = 1};
    model.pinned = !device->movable || size % CHUNK_SIZE;
    model.fresh = !model.pinned;
    struct room room = {.device = device, .bytes = size, .charge = size};
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    while (room_wait(&room, result)) {
        self_lock();
        model.chunks.start = next_handle;
        result = block_create(&model, &block);
        /* What the program has asked for may not go together with the descriptor that we need. */
        if (result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY && !model.pinned) {
            model.pinned = true;
            model.fresh = false;
            if ((result = block_create(&model, &block)) == CUDA_SUCCESS)
                block_share(block);
        }
        if (result == CUDA_SUCCESS) {
            *handle = block->chunks.start;
            next_handle = range_end(&block->chunks);
        }
        self_unlock();
    }
    return result;
}

CUresult hook_release(CUmemGenericAllocationHandle handle)
{
    if (!is_ours(handle))
        return REAL(cuMemRelease)(handle);
    self_lock();
    bool entered = gate_enter_unless_drained();
    struct block *block = block_of(handle);
    bool valid = block && block->references;
    if (valid) {
        block->references--;
        block_end_if_unused(block);
        link_report();
    }
    self_unlock();
    if (entered)
        gate_leave();
    return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult hook_map(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    if (!is_ours(handle))
        return REAL(cuMemMap)(address, size, offset, handle, flags);
    self_lock();
    struct block *block = block_of(handle);
    struct mapping *mapping;
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    if (block && block->references && !flags)
        result = offset ? CUDA_ERROR_NOT_SUPPORTED : mapping_create(block, address, size, &mapping);
    self_unlock();
    return result;
}

/* Whether the range is made of whole mappings of ours, all off the card. */
static bool all_evicted(CUdeviceptr address, size_t size)
{
    uint64_t covered = address;
    const struct mapping *mapping;
    FOR_EACH (mapping, &mappings, address, address + size) {
        if (mapping->range.start != covered || mapping->block->resident)
            return false;
        covered = range_end(&mapping->range);
    }
    return size && covered == address + size;
}

CUresult hook_unmap(CUdeviceptr address, size_t size)
{
    self_lock();
    bool entered = !all_evicted(address, size);
    if (entered)
        gate_enter_locked();
    CUresult result = CUDA_SUCCESS;
    if (entered)
        result = heap_contains(address) ? CUDA_ERROR_INVALID_VALUE : REAL(cuMemUnmap)(address, size);
    struct mapping *mapping;
    FOR_EACH (mapping, &mappings, address, result == CUDA_SUCCESS ? address + size : address) {
        struct block *block = mapping->block;
        mapping_forget(mapping);
        block_end_if_unused(block);
    }
    link_report();
    self_unlock();
    if (entered)
        gate_leave();
    return result;
}

static void mapping_note_access(struct mapping *mapping, const CUmemAccessDesc *grants, size_t count)
{
    for (const CUmemAccessDesc *grant = grants; grant < grants + count; grant++)
        if (grant->location.type == CU_MEM_LOCATION_TYPE_DEVICE && device_at(grant->location.id))
            mapping->access[grant->location.id] = grant->flags;
    struct block *block = mapping->block;
    bool fresh = block->fresh;
    block->fresh = false;
    if (fresh && mapping->access[device_ordinal(block->device)] == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        context_zero(block->device, mapping->range.start, mapping->range.size);
}

CUresult hook_set_access(CUdeviceptr address, size_t size, const CUmemAccessDesc *grants, size_t count)
{
    /* Makes sure that the current context, which will do the zeroing, is known. */
    context_current_device();
    self_lock();
    CUresult result =
        heap_contains(address) ? CUDA_ERROR_INVALID_VALUE : REAL(cuMemSetAccess)(address, size, grants, count);
    struct mapping *mapping;
    FOR_EACH (mapping, &mappings, address, result == CUDA_SUCCESS ? address + size : address)
        mapping_note_access(mapping, grants, count);
    self_unlock();
    return result;
}

CUresult hook_retain_handle(CUmemGenericAllocationHandle *handle, void *pointer)
{
    CUdeviceptr address = (uintptr_t)pointer;
    self_lock();
    const struct mapping *mapping = table_find(&mappings, address);
    CUresult result = CUDA_SUCCESS;
    /* NCCL tells the two kinds of memory apart by this failure. */
    if (heap_contains(address) || table_find(&allocations, address)) {
        result = CUDA_ERROR_INVALID_VALUE;
    } else if (mapping && handle) {
        mapping->block->references++;
        *handle = mapping->block->chunks.start;
    } else {
        result = REAL(cuMemRetainAllocationHandle)(handle, pointer);
    }
    self_unlock();
    return result;
}

CUresult hook_handle_properties(CUmemAllocationProp *prop, CUmemGenericAllocationHandle handle)
{
    if (!is_ours(handle))
        return REAL(cuMemGetAllocationPropertiesFromHandle)(prop, handle);
    self_lock();
    const struct block *block = prop ? block_of(handle) : NULL;
    if (block)
        *prop = block->prop;
    self_unlock();
    return block ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult hook_export(void *shareable, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                     unsigned long long flags)
{
    if (!is_ours(handle))
        return REAL(cuMemExportToShareableHandle)(shareable, handle, type, flags);
    self_lock();
    struct block *block = block_of(handle);
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    if (block && (block->prop.requestedHandleTypes & type))
        result = REAL(cuMemExportToShareableHandle)(shareable, block->handle, type, flags);
    if (result == CUDA_SUCCESS)
        block_share(block);
    self_unlock();
    return result;
}

CUresult hook_multicast_bind(CUmemGenericAllocationHandle group, size_t group_offset,
                             CUmemGenericAllocationHandle handle, size_t offset, size_t size, unsigned long long flags)
{
    self_lock();
    struct block *block = block_of(handle);
    if (block) {
        block_share(block);
        handle = block->handle;
    }
    self_unlock();
    /* It waits for the group's other members, so not under the lock. */
    return REAL(cuMulticastBindMem)(group, group_offset, handle, offset, size, flags);
}

CUresult hook_multicast_bind_address(CUmemGenericAllocationHandle group, size_t group_offset, CUdeviceptr address,
                                     size_t size, unsigned long long flags)
{
    self_lock();
    const struct mapping *mapping;
    FOR_EACH (mapping, &mappings, address, address + size)
        block_share(mapping->block);
    self_unlock();
    return REAL(cuMulticastBindAddr)(group, group_offset, address, size, flags);
}
