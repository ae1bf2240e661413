#include "preload/alloc.h"

#include "preload/context.h"
#include "preload/driver.h"
#include "preload/heap.h"
#include "preload/hooks.h"
#include "preload/link.h"

#include "preload/room.h"

/* Up to this size the driver packs allocations together. Above it, it rounds them up to chunks, as the heap does. */
#define LARGEST_SMALL MIB
#define SMALL_ALIGNMENT 512

/* An allocation that the driver made. */
struct counted {
    struct range key;
    struct device *device;
    CUcontext context; /* NULL for a pool's, which outlives its context */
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

/* Returns what it was, with no device if there was none. */
static struct counted counted_forget(struct counted *item)
{
    if (!item)
        return (struct counted){0};
    struct counted was = *item;
    struct tally *tally = &tallies[device_ordinal(was.device)];
    was.device->report.charged -= was.charge;
    tally->bytes -= was.context ? was.charge : 0;
    /* What may be taken again unasked has to stay well within the daemon's margin. */
    tally->granted = lesser(tally->granted, round_up(tally->bytes + was.device->total / 1024, CHUNK_SIZE));
    self.managed_allocations -= was.managed;
    table_remove(&counted, &item->key);
    free(item);
    if (was.managed)
        link_report();
    return was;
}

/* Its charge must be in the device's account already. */
static void counted_add(CUdeviceptr address, struct counted model)
{
    /* A graph frees its allocations with no call that we see. */
    counted_forget(table_find(&counted, address));
    struct counted *item = malloc(sizeof *item);
    model.key = (struct range){address, 1};
    if (item && (*item = model, table_insert(&counted, &item->key))) {
        struct tally *tally = &tallies[device_ordinal(model.device)];
        tally->bytes += model.context ? model.charge : 0;
        tally->granted = greater(tally->granted, round_up(tally->bytes, CHUNK_SIZE));
        self.managed_allocations += model.managed;
    } else {
        free(item);
        model.device->report.charged -= model.charge;
        self.limits |= model.managed ? LIMIT_MANAGED_MEMORY : 0;
    }
    if (model.managed)
        link_report();
}

void alloc_context_ended(CUcontext context)
{
    struct counted *item;
    FOR_EACH (item, &counted, 0, UINT64_MAX)
        if (item->context == context)
            counted_forget(item);
}

static uint64_t charge_for(uint64_t size, bool packed)
{
    return round_up(lesser(size, INT64_MAX), packed ? SMALL_ALIGNMENT : CHUNK_SIZE);
}

static CUresult allocate_in_driver(struct counted model, uint64_t growth, const struct request *request,
                                   driver_attempt *attempt)
{
    struct room room = {.device = model.device, .bytes = charge_for(growth, false), .charge = model.charge};
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    while (room_wait(&room, result)) {
        /* After a failure: the driver had less in hand than we thought. */
        if ((result = attempt(request)) == CUDA_ERROR_OUT_OF_MEMORY && room.asking)
            room.bytes = charge_for(room.charge, false);
    }
    self_lock();
    if (result == CUDA_SUCCESS)
        counted_add(*request->address, model);
    self_unlock();
    return result;
}

CUresult alloc_in_driver_pool(struct device *device, uint64_t growth, const struct request *request,
                              driver_attempt *attempt)
{
    return allocate_in_driver((struct counted){.device = device, .charge = charge_for(request->size, true)}, growth,
                              request, attempt);
}

CUresult alloc_free_in_driver(const struct request *request, driver_attempt *attempt)
{
    /* First, because another thread may be given the address as soon as the driver has it back. */
    self_lock();
    struct counted was = counted_forget(table_find(&counted, *request->address));
    self_unlock();
    CUresult result = attempt(request);
    if (result != CUDA_SUCCESS && was.device) {
        self_lock();
        was.device->report.charged += was.charge;
        counted_add(*request->address, was);
        self_unlock();
    }
    return result;
}

CUresult alloc_in_heap(struct device *device, CUcontext owner, size_t size, CUdeviceptr *address)
{
    struct room room = {.device = device, .charge = charge_for(size, false)};
    self_lock();
    bool placed = size <= device->total && heap_plan(device, size, &room.bytes);
    self_unlock();
    if (!placed)
        return CUDA_ERROR_NOT_FOUND;
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    while (room_wait(&room, result)) {
        self_lock();
        /* The wait may have closed the hole that the plan counted on, and then the grant is too small. */
        uint64_t granted = room.bytes;
        room.last |= !heap_plan(device, size, &room.bytes);
        result =
            room.bytes > granted && !room.last ? CUDA_ERROR_OUT_OF_MEMORY : heap_allocate(device, owner, size, address);
        self_unlock();
    }
    return result;
}

static CUresult attempt_plain(const struct request *request)
{
    return driver.cuMemAlloc_v2(request->address, request->size);
}

CUresult hook_alloc(CUdeviceptr *address, size_t size)
{
    struct request request = {.address = address, .size = size};
    struct device *device = address && size ? context_current_device() : NULL;
    if (!device)
        return attempt_plain(&request);
    CUresult result = device->movable && size > LARGEST_SMALL ? alloc_in_heap(device, thread.context, size, address)
                                                              : CUDA_ERROR_NOT_FOUND;
    if (result != CUDA_ERROR_NOT_FOUND)
        return result;
    struct counted model = {
        .device = device, .context = thread.context, .charge = charge_for(size, size <= LARGEST_SMALL)};
    self_lock();
    const struct tally *tally = &tallies[device_ordinal(device)];
    uint64_t growth = excess(tally->bytes + model.charge, tally->granted);
    self_unlock();
    return allocate_in_driver(model, growth, &request, attempt_plain);
}

CUresult hook_alloc_pitch(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element_size)
{
    const struct device *device = context_current_device();
    int alignment;
    size_t size;
    if (!device || !address || !pitch || !width || !height || width > INT64_MAX ||
        (element_size != 4 && element_size != 8 && element_size != 16) ||
        driver.cuDeviceGetAttribute(&alignment, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, device_ordinal(device)) !=
            CUDA_SUCCESS)
        return REAL(cuMemAllocPitch_v2)(address, pitch, width, height, element_size);
    *pitch = round_up(width, (uint64_t)alignment);
    return __builtin_mul_overflow(*pitch, height, &size) ? CUDA_ERROR_OUT_OF_MEMORY : hook_alloc(address, size);
}

CUresult hook_alloc_managed(CUdeviceptr *address, size_t size, unsigned flags)
{
    CUresult result = REAL(cuMemAllocManaged)(address, size, flags);
    struct device *device = result == CUDA_SUCCESS ? context_current_device() : NULL;
    /* Not charged: it may exceed the card, and the driver pages it out when others need the room. */
    self_lock();
    if (device)
        counted_add(*address, (struct counted){.device = device, .context = thread.context, .managed = true});
    else if (result == CUDA_SUCCESS)
        self.limits |= LIMIT_MANAGED_MEMORY;
    self_unlock();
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

static CUresult attempt_free(const struct request *request)
{
    return driver.cuMemFree_v2(*request->address);
}

CUresult hook_free(CUdeviceptr address)
{
    self_lock();
    if (!heap_contains(address)) {
        self_unlock();
        return alloc_free_in_driver(&(struct request){.address = &address}, attempt_free);
    }
    bool entered = gate_enter_unless_drained();
    CUresult result = free_in_heap(address, entered);
    self_unlock();
    if (entered)
        gate_leave();
    return result;
}
