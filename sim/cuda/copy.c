#include "copy.h"
#include "capture.h"
#include "devices.h"
#include "link.h"
#include "region.h"

#include <string.h>

#define ON_HOST (-1)

enum claim { CLAIMED_NOTHING, CLAIMED_HOST, CLAIMED_DEVICE };

/* One end of a copy. */
struct end {
    CUdevice device;
    bool pageable;
    bool faults;
};

/* The copy may be done by the caller's device or by the one that holds the memory. */
static bool mappings_allow(uintptr_t start, size_t size, CUmemAccess_flags needed)
{
    for (uintptr_t address = start; address - start < size;) {
        const struct region *region = ranges_find(&regions, address);
        if (!region || region->kind != REGION_MAPPING ||
            needed & ~(region->access[region->device] | region->access[this_thread.current->device]))
            return false;
        address = range_end(&region->range);
    }
    return true;
}

static bool reachable(uintptr_t address, CUdevice device)
{
    const struct region *region = ranges_find(&regions, address);
    return !region || region->kind != REGION_MAPPING || region->access[device];
}

static CUresult examine(uintptr_t address, size_t size, enum claim claim, CUmemAccess_flags needed, struct end *end)
{
    const struct region *region = ranges_find(&regions, address);
    *end = (struct end){.device = region && region->view ? region->device : ON_HOST};

    if (ranges_find(&reservations, address)) {
        end->device = region ? region->device : this_thread.current->device;
        end->faults = !mappings_allow(address, size, needed);
    } else if (!region) {
        end->pageable = true;
        if (!address || claim == CLAIMED_DEVICE)
            return CUDA_ERROR_INVALID_VALUE;
    } else if (!range_holds(&region->range, address, size)) {
        /* This goes for pinned memory too: a copy cannot run from one registration into the next. */
        return CUDA_ERROR_INVALID_VALUE;
    }
    return claim == CLAIMED_HOST && end->device != ON_HOST ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

static CUresult submit(CUstream handle, const struct op *op, bool wait)
{
    struct stream *stream;
    CUresult result = stream_find(handle, &stream) ?: stream_submit(stream, op);
    if (result || !wait || stream->capture)
        return result;
    struct context *context = stream->context;
    fence_wait(stream_fence(stream), NEVER);
    return context_check(context);
}

/* A synchronous call cannot be captured. */
static CUresult check_sync(CUstream handle)
{
    struct stream *stream;
    return stream_find(handle, &stream) ?: capture_forbid(stream);
}

static void run_copy(const struct op *op, unsigned card)
{
    (void)card;
    bool to_device = op->copy.to_device != ON_HOST, from_device = op->copy.from_device != ON_HOST;
    if (to_device == from_device)
        memmove(op->copy.to, op->copy.from, op->copy.size);
    else
        link_copy(device_card(to_device ? op->copy.to_device : op->copy.from_device), to_device ? TO_DEVICE : TO_HOST,
                  op->copy.pinned, op->copy.to, op->copy.from, op->copy.size);
}

static CUresult copy(enum route route, uintptr_t to, uintptr_t from, size_t size, CUstream handle, bool sync)
{
    static const struct {
        enum claim from, to;
    } claims[] = {
        [ANY_TO_ANY] = {CLAIMED_NOTHING, CLAIMED_NOTHING}, [HOST_TO_DEVICE] = {CLAIMED_HOST, CLAIMED_DEVICE},
        [DEVICE_TO_HOST] = {CLAIMED_DEVICE, CLAIMED_HOST}, [DEVICE_TO_DEVICE] = {CLAIMED_DEVICE, CLAIMED_DEVICE},
        [PEER_TO_PEER] = {CLAIMED_DEVICE, CLAIMED_DEVICE},
    };
    struct end source, target;
    CUresult result = examine(from, size, claims[route].from, CU_MEM_ACCESS_FLAGS_PROT_READ, &source)
                          ?: examine(to, size, claims[route].to, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, &target);
    if (result)
        return result;

    /* Only the peer calls stage virtual memory through the host when one device cannot reach both ends. */
    if (route != PEER_TO_PEER && source.device != ON_HOST && target.device != ON_HOST &&
        source.device != target.device && !(reachable(from, target.device) && reachable(to, target.device)) &&
        !(reachable(to, source.device) && reachable(from, source.device)))
        return CUDA_ERROR_INVALID_VALUE;

    bool pageable = source.pageable || target.pageable;
    struct op op = {
        .faults = source.faults || target.faults,
        .run = run_copy,
        .copy = {(char *)to, (const char *)from, size, target.device, source.device, .pinned = !pageable},
    };
    return submit(handle, &op, pageable || (sync && (source.device == ON_HOST || target.device == ON_HOST)));
}

CUresult copy_sync(enum route route, uintptr_t to, uintptr_t from, size_t size, CUstream handle)
{
    return size ? check_sync(handle) ?: copy(route, to, from, size, handle, true) : CUDA_SUCCESS;
}

CUresult copy_async(enum route route, uintptr_t to, uintptr_t from, size_t size, CUstream handle)
{
    return size ? copy(route, to, from, size, handle, false) : CUDA_SUCCESS;
}

static void run_fill(const struct op *op, unsigned card)
{
    (void)card;
    uint32_t pattern = op->fill.pattern;
    if (pattern == (uint8_t)pattern * 0x01010101u) {
        memset(op->fill.to, (uint8_t)pattern, op->fill.size);
        return;
    }
    /* Doubling keeps this at the speed of memcpy, also under the sanitizers. */
    memcpy(op->fill.to, &pattern, sizeof(pattern));
    for (size_t done = sizeof(pattern), piece; done < op->fill.size; done += piece) {
        piece = MIN(MIN(done, op->fill.size - done), (size_t)64 << 10);
        memcpy(op->fill.to + done, op->fill.to, piece);
    }
}

static CUresult fill(CUdeviceptr to, uint32_t value, size_t width, size_t count, CUstream handle, bool sync)
{
    if (to % width || count > SIZE_MAX / width)
        return CUDA_ERROR_INVALID_VALUE;
    struct end target;
    CUresult result = examine(to, count * width, CLAIMED_DEVICE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, &target);
    if (result)
        return result;
    struct op op = {
        .faults = target.faults,
        .run = run_fill,
        .fill = {(char *)to, width == 1 ? value * 0x01010101u : value, count * width},
    };
    return submit(handle, &op, sync && target.device == ON_HOST);
}

CUresult fill_sync(CUdeviceptr to, uint32_t value, size_t width, size_t count, CUstream handle)
{
    return count ? check_sync(handle) ?: fill(to, value, width, count, handle, true) : CUDA_SUCCESS;
}

CUresult fill_async(CUdeviceptr to, uint32_t value, size_t width, size_t count, CUstream handle)
{
    return count ? fill(to, value, width, count, handle, false) : CUDA_SUCCESS;
}
