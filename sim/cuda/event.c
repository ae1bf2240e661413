#include "event.h"
#include "capture.h"
#include "pool.h"

#include <stdlib.h>

struct event {
    struct range id;
    struct context *context;
    unsigned flags;
    struct fence fence;
    struct capture_point point;
    uint64_t time;
};

static struct ranges events;

CUresult event_create(CUevent *handle, unsigned flags)
{
    if (!handle || flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS))
        return CUDA_ERROR_INVALID_VALUE;
    struct event *event = must_allocate(sizeof(*event));
    event->context = this_thread.current;
    event->flags = flags;
    *handle = objects_add(&events, &event->id);
    return CUDA_SUCCESS;
}

CUresult event_destroy(CUevent handle)
{
    struct event *event = objects_find(&events, handle);
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    ranges_remove(&events, &event->id);
    free(event);
    return CUDA_SUCCESS;
}

void events_drop(const struct context *context)
{
    for (size_t i = events.count; i-- > 0;)
        if (((struct event *)events.items[i])->context == context)
            event_destroy(object_handle(events.items[i]));
}

static void stamp(const struct op *op)
{
    struct event *event = objects_find(&events, op->object);
    if (event && event->fence.serial == op->serial)
        event->time = time_now();
}

CUresult event_record(CUevent handle, CUstream stream_handle)
{
    struct stream *stream;
    CUresult result = stream_find(stream_handle, &stream);
    if (result)
        return result;
    struct event *event = objects_find(&events, handle);
    if (!event || event->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture) {
        event->point = capture_mark(stream);
        return CUDA_SUCCESS;
    }
    result = stream_submit(stream, &(struct op){.finish = stamp, .object = handle});
    if (result)
        return result;
    event->point = (struct capture_point){0};
    event->fence = stream_fence(stream);
    return CUDA_SUCCESS;
}

CUresult event_query(CUevent handle)
{
    const struct event *event = objects_find(&events, handle);
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    if (event->point.capture)
        return capture_forbid_point(event->point);
    return context_check(event->context) ?: fence_passed(event->fence) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult event_synchronize(CUevent handle)
{
    CUresult result = event_query(handle);
    if (result == CUDA_ERROR_NOT_READY) {
        struct event event = *(struct event *)objects_find(&events, handle);
        fence_wait(event.fence, NEVER);
        result = context_check(event.context);
    }
    pools_trim();
    return result;
}

static bool has_time(const struct event *event)
{
    return event && event->fence.serial && !(event->flags & CU_EVENT_DISABLE_TIMING);
}

CUresult event_elapsed(float *milliseconds, CUevent start, CUevent end)
{
    const struct event *from = objects_find(&events, start), *to = objects_find(&events, end);
    if (!milliseconds)
        return CUDA_ERROR_INVALID_VALUE;
    if (!has_time(from) || !has_time(to))
        return CUDA_ERROR_INVALID_HANDLE;
    CUresult result = event_query(start) ?: event_query(end);
    if (!result)
        *milliseconds = (double)(int64_t)(to->time - from->time) / MILLISECOND;
    return result;
}

CUresult event_hold_stream(CUstream stream_handle, CUevent handle, unsigned flags)
{
    struct stream *stream;
    CUresult result = flags ? CUDA_ERROR_INVALID_VALUE : stream_find(stream_handle, &stream);
    if (result)
        return result;
    const struct event *event = objects_find(&events, handle);
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    if (event->point.capture || (stream->capture && event->fence.serial))
        return capture_join(stream, event->point);
    return stream_submit(stream, &(struct op){.after = event->fence});
}
