#include "preload/alloc.h"

#include "preload/context.h"
#include "preload/driver.h"
#include "preload/heap.h"
#include "preload/hooks.h"
#include "preload/link.h"
#include "preload/pool.h"
#include "preload/room.h"

/* Up to this size the driver packs allocations together. Above it, it rounds them up to chunks, as the heap does. */
#define LARGEST_SMALL MIB
#define SMALL_ALIGNMENT 512

/* An allocation that the driver made. */
struct counted {
    struct range key;
    struct device *device;
    CUcontext context; /* NULL if it outlives its context */
    uint64_t charge;
    bool managed;
};

/* Asking the daemon costs more than a small allocation, so we ask only when their sum outgrows what was granted. */
struct tally {
    uint64_t bytes;
    uint64_t granted;
};

static struct table counted;
static struct tally tallies[MAX_DEVICES];

static void counted_forget(struct counted *item)
{
    if (!item)
        return;
    item->device->report.charged -= item->charge;
    struct tally *tally = &tallies[device_ordinal(item->device)];
    tally->bytes -= item->charge;
    /* What may be taken again unasked has to stay well within the daemon's margin. */
    tally->granted = lesser(tally->granted, round_up(tally->bytes + item->device->total / 1024, CHUNK_SIZE));
    self.managed_allocations -= item->managed;
    if (item->managed)
        link_report();
    table_remove(&counted, &item->key);
    free(item);
}

static void counted_add(CUdeviceptr address, struct counted model)
{
    self_lock();
    /* A graph frees its allocations with no call that we see. */
    counted_forget(table_find(&counted, address));
    struct counted *item = malloc(sizeof *item);
    model.key = (struct range){address, 1};
    if (item && (*item = model, table_insert(&counted, &item->key))) {
        struct tally *tally = &tallies[device_ordinal(model.device)];
        tally->bytes += model.charge;
        tally->granted = greater(tally->granted, round_up(tally->bytes, CHUNK_SIZE));
        self.managed_allocations += model.managed;
    } else {
        free(item);
        model.device->report.charged -= model.charge;
        self.limits |= model.managed ? LIMIT_MANAGED_MEMORY : 0;
    }
    if (model.managed)
        link_report();
    self_unlock();
}

void alloc_context_ended(CUcontext context)
{
    struct counted *item;
    FOR_EACH (item, &counted, 0, UINT64_MAX)
        if (item->context == context)
            counted_forget(item);
}

static uint64_t charge_for(uint64_t size)
{
    return round_up(lesser(size, INT64_MAX), size > LARGEST_SMALL ? CHUNK_SIZE : SMALL_ALIGNMENT);
}

void alloc_forget(CUdeviceptr address)
{
    counted_forget(table_find(&counted, address));
}

CUresult alloc_in_driver(struct device *device, CUcontext owner, const struct request *request,
                         CUresult (*attempt)(const struct request *))
{
    if (!device || !request->address || !request->size)
        return attempt(request);
    struct room room = {.device = device, .charge = charge_for(request->size)};
    self_lock();
    const struct tally *tally = &tallies[device_ordinal(device)];
    room.bytes = round_up(excess(tally->bytes + room.charge, tally->granted), CHUNK_SIZE);
    self_unlock();
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    for (unsigned attempts = 0; room_wait(&room, result); attempts++) {
        result = attempt(request);
        /* The driver had less in hand than we thought. */
        if (attempts == 0 && result == CUDA_ERROR_OUT_OF_MEMORY)
            room.bytes = round_up(room.charge, CHUNK_SIZE);
    }
    if (result == CUDA_SUCCESS)
        counted_add(*request->address, (struct counted){.device = device, .context = owner, .charge = room.charge});
    return result;
}

static CUresult attempt_plain(const struct request *request)
{
    return driver.cuMemAlloc_v2(request->address, request->size);
}

/* Memory that is free but not yet given up must not push the workload past its size. */
static bool plan(struct device *device, uint64_t size, uint64_t *needed)
{
    if (!heap_plan(device, size, needed))
        return false;
    const struct device_report *report = &device->report;
    if (*needed == 0 ||
        report->charged + excess(report->resident, report->movable) + device->disowned + device->siblings + size <=
            report->shown)
        return true;
    if (pool_pending())
        context_drain(1U << device_ordinal(device));
    pool_trim();
    return heap_plan(device, size, needed);
}

CUresult alloc_in_heap(struct device *device, CUcontext owner, size_t size, CUdeviceptr *address)
{
    struct room room = {.device = device, .charge = charge_for(size)};
    self_lock();
    bool placed = size <= device->total && plan(device, size, &room.bytes);
    self_unlock();
    if (!placed)
        return CUDA_ERROR_NOT_FOUND;
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    while (room_wait(&room, result)) {
        self_lock();
        result = heap_allocate(device, owner, size, address);
        /* The wait may have closed the hole that the plan counted on. */
        if (result == CUDA_ERROR_OUT_OF_MEMORY && !heap_plan(device, size, &room.bytes))
            room.last = true;
        self_unlock();
    }
    return result;
}

CUresult hook_alloc(CUdeviceptr *address, size_t size)
{
    struct device *device = context_current_device();
    CUresult result = CUDA_ERROR_NOT_FOUND;
    if (address && device && device->movable && size > LARGEST_SMALL)
        result = alloc_in_heap(device, thread.context, size, address);
    if (result != CUDA_ERROR_NOT_FOUND)
        return result;
    return alloc_in_driver(device, thread.context, &(struct request){.address = address, .size = size}, attempt_plain);
}

CUresult hook_alloc_pitch(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element_size)
{
    /* Let the driver check the arguments and choose the pitch, on one row. */
    CUdeviceptr row = 0;
    size_t size;
    CUresult result = REAL(cuMemAllocPitch_v2)(address ? &row : NULL, pitch, width, lesser(height, 1), element_size);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        *pitch = round_up(width, SMALL_ALIGNMENT);
    else if (result != CUDA_SUCCESS)
        return result;
    else
        driver.cuMemFree_v2(row);
    return __builtin_mul_overflow(*pitch, height, &size) ? CUDA_ERROR_OUT_OF_MEMORY : hook_alloc(address, size);
}

CUresult hook_alloc_managed(CUdeviceptr *address, size_t size, unsigned flags)
{
    CUresult result = REAL(cuMemAllocManaged)(address, size, flags);
    struct device *device = result == CUDA_SUCCESS ? context_current_device() : NULL;
    /* Not charged: it may exceed the card, and the driver pages it out when others need the room. */
    if (device)
        counted_add(*address, (struct counted){.device = device, .context = thread.context, .managed = true});
    else if (result == CUDA_SUCCESS)
        self.limits |= LIMIT_MANAGED_MEMORY;
    return result;
}

CUresult alloc_reap(void)
{
    uint64_t frees = heap_frees();
    unsigned devices = heap_reap_devices();
    CUresult result = devices ? context_drain(devices) : CUDA_SUCCESS;
    if (result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        return CUDA_SUCCESS;
    /* A context that has faulted runs nothing more. */
    heap_reap(frees);
    return result;
}

/* With the lock. `entered` says whether the GPU may be at work. */
static CUresult free_in_heap(CUdeviceptr address, bool entered)
{
    struct allocation *allocation = allocation_at(address);
    if (!allocation || allocation->range.start != address)
        return CUDA_ERROR_INVALID_VALUE;
    heap_free(allocation);
    CUresult result = CUDA_SUCCESS;
    if (entered)
        result = alloc_reap();
    else
        heap_reap(heap_frees());
    link_report();
    return result;
}

CUresult hook_free(CUdeviceptr address)
{
    self_lock();
    if (!heap_contains(address)) {
        alloc_forget(address);
        self_unlock();
        return REAL(cuMemFree_v2)(address);
    }
    bool entered = gate_enter_unless_drained();
    CUresult result = free_in_heap(address, entered);
    self_unlock();
    if (entered)
        gate_leave();
    return result;
}
