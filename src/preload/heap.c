#include "preload/heap.h"

#include "preload/context.h"
#include "preload/driver.h"
#include "preload/pool.h"

/* Addresses cost nothing, and first-fit needs slack. */
#define ADDRESSES_PER_BYTE 4

/* Far from the driver's own buffer ids, which count up from 1. */
#define FIRST_ID (UINT64_C(1) << 48)

struct heap {
    struct range range;
    unsigned peers, pool_peers;
};

struct table allocations;
static struct heap heaps[MAX_DEVICES];
static struct allocation *freed;
static uint64_t frees;

static struct heap *heap_of(const struct device *device)
{
    return &heaps[device_ordinal(device)];
}

/* Large enough that the driver's time for a handle is small beside the copy, small enough to evict in part. */
static uint64_t largest_block(const struct device *device)
{
    return round_up(lesser(device->total / 16, GIB), CHUNK_SIZE);
}

struct allocation *allocation_at(CUdeviceptr address)
{
    struct allocation *allocation = table_find(&allocations, address);
    return allocation && !allocation->freed && address - allocation->range.start < allocation->size ? allocation : NULL;
}

uint64_t allocation_next_id(void)
{
    static uint64_t id = FIRST_ID;
    return id++;
}

bool heap_contains(CUdeviceptr address)
{
    for (int i = 0; i < self.device_count; i++)
        if (address - heaps[i].range.start < heaps[i].range.size)
            return true;
    return false;
}

static bool place(struct device *device, uint64_t size, struct range *found)
{
    struct heap *heap = heap_of(device);
    if (!heap->range.size) {
        CUdeviceptr start;
        uint64_t span = round_up(device->total * ADDRESSES_PER_BYTE, CHUNK_SIZE);
        if (driver.cuMemAddressReserve(&start, span, CHUNK_SIZE, 0, 0) != CUDA_SUCCESS)
            return false;
        heap->range = (struct range){start, span};
    }
    *found = (struct range){heap->range.start, round_up(size, CHUNK_SIZE)};
    for (size_t i = 0; i < allocations.count && allocations.items[i]->start < range_end(found); i++)
        found->start = greater(found->start, range_end(allocations.items[i]));
    return range_end(found) <= range_end(&heap->range);
}

static uint64_t overlap(const struct range *a, const struct range *b)
{
    return excess(lesser(range_end(a), range_end(b)), greater(a->start, b->start));
}

/* The first part of [start, end) that has no block behind it, at most one block long. Its size is 0 if there is none.
 */
static struct range first_gap(const struct device *device, uint64_t start, uint64_t end)
{
    const struct mapping *mapping;
    while ((mapping = table_first(&mappings, start, end)) && mapping->range.start <= start)
        start = range_end(&mapping->range);
    return (struct range){start, lesser(excess(mapping ? mapping->range.start : end, start), largest_block(device))};
}

static CUresult back(struct device *device, struct range range, struct block **created)
{
    int ordinal = device_ordinal(device);
    struct block model = {.chunks.start = range.start / CHUNK_SIZE,
                          .device = device,
                          .size = range.size,
                          .heap = true,
                          .prop = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                   .location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
                                   .allocFlags.gpuDirectRDMACapable = device->rdma_capable}};
    struct block *block;
    CUresult result = block_create(&model, &block);
    if (result != CUDA_SUCCESS)
        return result;
    struct mapping *mapping;
    if ((result = mapping_create(block, range.start, range.size, &mapping)) == CUDA_SUCCESS) {
        for (int i = 0; i < self.device_count; i++)
            if (i == ordinal || heap_of(device)->peers >> i & 1)
                mapping->access[i] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        result = mapping_apply_access(mapping);
    }
    if (result == CUDA_SUCCESS)
        *created = block;
    else
        block_destroy(block);
    return result;
}

/* Allocated bytes that no block holds are in the image alone. */
static void account_absent(struct device *device, int64_t bytes)
{
    device->report.missing += (uint64_t)bytes;
    device->report.movable += (uint64_t)bytes;
}

bool heap_plan(struct device *device, uint64_t size, uint64_t *needed)
{
    struct range range;
    if (!place(device, size, &range))
        return false;
    *needed = range.size;
    const struct mapping *mapping;
    FOR_EACH (mapping, &mappings, range.start, range_end(&range))
        *needed -= overlap(&mapping->range, &range);
    return true;
}

CUresult heap_allocate(struct device *device, CUcontext context, uint64_t size, CUdeviceptr *address)
{
    struct range range;
    if (!place(device, size, &range))
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct allocation *allocation = malloc(sizeof *allocation);
    CUresult result = allocation ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
    struct block *block = NULL;
    for (struct range gap = {range.start, 0};
         result == CUDA_SUCCESS && (gap = first_gap(device, range_end(&gap), range_end(&range))).size;)
        result = back(device, gap, &block);
    if (result == CUDA_SUCCESS) {
        *allocation = (struct allocation){
            .range = range, .size = size, .id = allocation_next_id(), .device = device, .context = context};
        if (!table_insert(&allocations, &allocation->range))
            result = CUDA_ERROR_OPERATING_SYSTEM;
    }

    struct mapping *mapping;
    FOR_EACH (mapping, &mappings, range.start, range_end(&range)) {
        if (result == CUDA_SUCCESS)
            block_set_used(mapping->block, mapping->block->used + overlap(&mapping->range, &range));
        else if (mapping->block->used == 0)
            block_destroy(mapping->block);
    }
    if (result != CUDA_SUCCESS) {
        free(allocation);
        return result;
    }
    *address = range.start;
    /* Zeroing waits for the GPU, which a stream-ordered allocation from memory at hand must not. */
    if (context || block)
        context_zero(device, range.start, range.size);
    return CUDA_SUCCESS;
}

void heap_disown(struct allocation *allocation)
{
    allocation->device->report.charged -= allocation->range.size;
    allocation->device->disowned += allocation->range.size;
    allocation->freed = ++frees;
    if (allocation->pool)
        STEAL(allocation->pool)->used -= allocation->size;
}

bool heap_reuse(struct allocation *disowned, uint64_t size, CUdeviceptr *address)
{
    struct allocation fresh = {.range = {disowned->range.start, round_up(size, CHUNK_SIZE)},
                               .size = size,
                               .id = allocation_next_id(),
                               .device = disowned->device};
    if (fresh.range.size == disowned->range.size) {
        *disowned = fresh;
    } else {
        struct range whole = disowned->range;
        struct allocation *front = malloc(sizeof *front);
        disowned->range = (struct range){range_end(&fresh.range), whole.size - fresh.range.size};
        if (!front || (*front = fresh, !table_insert(&allocations, &front->range))) {
            disowned->range = whole;
            free(front);
            return false;
        }
    }
    fresh.device->disowned -= fresh.range.size;
    *address = fresh.range.start;
    return true;
}

void heap_free(struct allocation *allocation)
{
    heap_disown(allocation);
    allocation->next_freed = freed;
    freed = allocation;
}

uint64_t heap_frees(void)
{
    return frees;
}

unsigned heap_reap_devices(void)
{
    unsigned devices = 0;
    for (const struct allocation *allocation = freed; allocation; allocation = allocation->next_freed)
        devices |= 1U << device_ordinal(allocation->device) | heap_of(allocation->device)->peers;
    return devices;
}

static void allocation_destroy(struct allocation *allocation, bool keep_blocks)
{
    const struct range *range = &allocation->range;
    uint64_t absent = range->size;
    struct mapping *mapping;
    FOR_EACH (mapping, &mappings, range->start, range_end(range)) {
        struct block *block = mapping->block;
        uint64_t part = overlap(&mapping->range, range);
        absent -= part;
        block_set_used(block, block->used - part);
        if (block->used == 0 && (!keep_blocks || block->pinned))
            block_destroy(block);
    }
    account_absent(allocation->device, -(int64_t)absent);
    allocation->device->disowned -= range->size;
    table_remove(&allocations, range);
    free(allocation);
}

void heap_recycle(struct allocation *disowned)
{
    allocation_destroy(disowned, true);
}

void heap_trim(void)
{
    struct block *block;
    FOR_EACH (block, &blocks, 0, UINT64_MAX)
        if (block->heap && block->used == 0)
            block_destroy(block);
}

void heap_reap(uint64_t up_to)
{
    for (struct allocation **link = &freed; *link;) {
        struct allocation *allocation = *link;
        if (allocation->freed > up_to) {
            link = &allocation->next_freed;
            continue;
        }
        *link = allocation->next_freed;
        allocation_destroy(allocation, false);
    }
}

void heap_context_ended(CUcontext context)
{
    struct allocation *allocation;
    FOR_EACH (allocation, &allocations, 0, UINT64_MAX) {
        if (allocation->context != context || allocation->freed || allocation->loan)
            continue;
        heap_disown(allocation);
        allocation_destroy(allocation, false);
    }
}

unsigned heap_peers(const struct device *owner)
{
    return heap_of(owner)->peers;
}

CUresult heap_set_peer(struct device *owner, const struct device *accessor, enum peer_change change)
{
    struct heap *heap = heap_of(owner);
    int ordinal = device_ordinal(accessor);
    heap->pool_peers |= (unsigned)(change == PEER_BY_POOL) << ordinal;
    bool allowed = change != PEER_DISABLED || heap->pool_peers >> ordinal & 1;
    CUmemAccessDesc grant = {{CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
                             allowed ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE};
    heap->peers = (heap->peers & ~(1U << ordinal)) | (unsigned)allowed << ordinal;
    struct mapping *mapping;
    FOR_EACH (mapping, &mappings, heap->range.start, range_end(&heap->range)) {
        CUresult result = driver.cuMemSetAccess(mapping->range.start, mapping->range.size, &grant, 1);
        if (result != CUDA_SUCCESS)
            return result;
        mapping->access[ordinal] = grant.flags;
    }
    return CUDA_SUCCESS;
}

bool heap_block_borrowed(const struct block *block)
{
    const struct allocation *allocation;
    uint64_t start = block->heap ? block->chunks.start * CHUNK_SIZE : 0;
    FOR_EACH (allocation, &allocations, start, block->heap ? start + block->size : 0)
        if (allocation->borrowers)
            return true;
    return false;
}

CUresult heap_evict(struct block *block)
{
    CUresult result = block_evict(block);
    account_absent(block->device, (int64_t)block->used);
    block_destroy(block);
    return result;
}

CUresult heap_revive(struct device *device, uint64_t *cursor, struct block **block)
{
    const struct range *heap = &heap_of(device)->range;
    const struct allocation *first, *next;
    *block = NULL;
    FOR_EACH (first, &allocations, greater(*cursor, heap->start), range_end(heap)) {
        struct range gap = first_gap(device, greater(*cursor, first->range.start), range_end(&first->range));
        if (!gap.size)
            continue;
        uint64_t end = range_end(&first->range);
        while (!first->lent && end - gap.start < largest_block(device) && end < range_end(heap) &&
               (next = table_find(&allocations, end)) && !next->lent)
            end = range_end(&next->range);
        gap = first_gap(device, gap.start, end);

        CUresult result = back(device, gap, block);
        if (result == CUDA_SUCCESS) {
            block_set_used(*block, gap.size);
            account_absent(device, -(int64_t)gap.size);
            *cursor = range_end(&gap);
        }
        return result;
    }
    return CUDA_SUCCESS;
}
