#include "preload/capture.h"

#include "preload/alloc.h"
#include "preload/context.h"
#include "preload/driver.h"
#include "preload/hooks.h"
#include "preload/link.h"
#include "preload/pool.h"

#include <sys/queue.h>

#define COMPACTION_PATIENCE (30 * SECOND)

struct capture {
    CUstream stream;
    CUcontext context;
    const struct thread *thread;
    LIST_ENTRY(capture) link;
};

static LIST_HEAD(, capture) captures;
static bool held_back;

void capture_hold_back(bool hold)
{
    held_back = hold;
    self_changed();
}

static void capture_forget(struct capture *capture)
{
    if (!capture)
        return;
    LIST_REMOVE(capture, link);
    free(capture);
    self.captures--;
    self_changed();
}

/* With no stream, finds any capture that this thread began. */
static struct capture *capture_find(CUstream stream)
{
    struct capture *capture = LIST_FIRST(&captures);
    for (; capture; capture = LIST_NEXT(capture, link))
        if ((!stream || capture->stream == stream) &&
            (capture->thread == &thread || (stream && stream != CU_STREAM_PER_THREAD)))
            break;
    return capture;
}

void capture_context_ended(CUcontext context)
{
    for (struct capture *capture = LIST_FIRST(&captures), *next; capture; capture = next) {
        next = LIST_NEXT(capture, link);
        if (capture->context == context)
            capture_forget(capture);
    }
}

/* Holes are closed by a park and a resume, which a capture rules out. Large ones could leave it short of memory. */
static void close_holes(void)
{
    bool large = false;
    for (const struct device *device = self.devices; device < self.devices + self.device_count; device++)
        large |= heap_holes(device) > device->total / 64;
    if (!large || self.captures || (self_limits() & LIMITS_PARK))
        return;
    gate_leave();
    self.wants_compaction = true;
    self_changed();
    for (int64_t deadline = clock_now() + COMPACTION_PATIENCE;
         self.wants_compaction && link_socket() >= 0 && self_wait(deadline);)
        continue;
    self.wants_compaction = false;
    gate_enter_locked();
}

CUresult hook_capture_begin(CUstream stream, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e)
{
    struct capture *capture = malloc(sizeof *capture);
    if (!capture)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *capture = (struct capture){.stream = call_stream(stream), .thread = &thread};
    driver.cuCtxGetCurrent(&capture->context);

    self_lock();
    if (!self.captures)
        pool_trim();
    close_holes();
    while (held_back && !capture_find(NULL)) {
        gate_leave();
        while (held_back)
            self_wait(NEVER);
        gate_enter_locked();
    }
    LIST_INSERT_HEAD(&captures, capture, link);
    self.captures++;
    context_await_drains_begun();
    self_unlock();

    CUresult result = REAL(hook_capture_begin)(stream, a, b, c, d, e);
    if (result != CUDA_SUCCESS) {
        self_lock();
        capture_forget(capture);
        self_unlock();
    }
    return result;
}

CUresult hook_capture_end(CUstream stream, CUgraph *graph)
{
    CUresult result = REAL(cuStreamEndCapture)(stream, graph);
    /* Some errors end the capture and some do not. */
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (result != CUDA_SUCCESS)
        driver.cuStreamIsCapturing(call_stream(stream), &status);
    if (status == CU_STREAM_CAPTURE_STATUS_NONE) {
        self_lock();
        capture_forget(capture_find(call_stream(stream)));
        alloc_reap();
        self_unlock();
    }
    return result;
}

CUresult hook_stream_destroy(CUstream stream)
{
    self_lock();
    bool capturing = stream && capture_find(stream);
    self_unlock();
    CUresult result = REAL(cuStreamDestroy_v2)(stream);
    if (capturing && result == CUDA_SUCCESS) {
        self_lock();
        capture_forget(capture_find(stream));
        self_unlock();
    }
    return result;
}
