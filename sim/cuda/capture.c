#include "capture.h"
#include "graphmem.h"

#include <stdlib.h>

struct graph {
    struct range id;
    struct op *ops;
    size_t count;
    bool frees_on_launch;
    CUgraphExec instance; /* the latest */
};

struct capture {
    struct range id;
    struct stream *origin;
    CUstreamCaptureMode mode;
    uint64_t thread;
    bool invalidated;
    struct graph *graph;
};

static struct ranges captures, graphs, executables;

static void graph_append(struct graph *graph, const struct op *op)
{
    graph->ops = must_grow(graph->ops, graph->count, sizeof(*op));
    graph->ops[graph->count++] = *op;
    graphmem_hold(op);
}

static void graph_free(struct graph *graph)
{
    if (!graph)
        return;
    for (size_t i = 0; i < graph->count; i++)
        graphmem_drop(&graph->ops[i]);
    free(graph->ops);
    free(graph);
}

static CUresult invalidate(struct capture *capture, CUresult error)
{
    capture->invalidated = true;
    return error;
}

static void enlist(struct stream *stream, struct capture *capture)
{
    stream->capture = capture;
    stream->captured = stream->joined = 0;
}

static void dissolve(struct capture *capture)
{
    for (size_t i = 0; i < streams.count; i++) {
        struct stream *stream = (struct stream *)streams.items[i];
        if (stream->capture == capture)
            stream->capture = NULL;
    }
    ranges_remove(&captures, &capture->id);
    graph_free(capture->graph);
    free(capture);
}

CUresult capture_record(struct stream *stream, const struct op *op)
{
    if (stream->capture->invalidated)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    graph_append(stream->capture->graph, op);
    stream->captured++;
    return CUDA_SUCCESS;
}

void capture_abandon(struct stream *stream)
{
    if (stream->capture && stream->capture->origin == stream)
        dissolve(stream->capture);
    stream->capture = NULL;
}

CUresult capture_forbid(struct stream *stream)
{
    return stream->capture ? invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : CUDA_SUCCESS;
}

static struct capture *implicit_conflict(const struct stream *stream)
{
    for (size_t i = 0; stream->kind == STREAM_LEGACY && captures.count && i < streams.count; i++) {
        struct stream *other = (struct stream *)streams.items[i];
        if (other->capture && other->context == stream->context && stream_is_blocking(other))
            return other->capture;
    }
    return NULL;
}

CUresult captures_forbid_implicit(const struct stream *stream)
{
    struct capture *capture = implicit_conflict(stream);
    return capture ? invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) : CUDA_SUCCESS;
}

CUresult captures_forbid_sync(const struct context *context)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < streams.count; i++) {
        struct stream *stream = (struct stream *)streams.items[i];
        if (stream->context == context)
            result = capture_forbid(stream) ?: result;
    }
    return result;
}

CUresult captures_forbid_unsafe(void)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < captures.count && this_thread.capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED; i++) {
        struct capture *capture = (struct capture *)captures.items[i];
        bool applies = capture->thread == thread_id() ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                                                      : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                                            this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (applies)
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

struct capture_point capture_mark(const struct stream *stream)
{
    return (struct capture_point){object_handle(&stream->capture->id), object_handle(&stream->id), stream->captured};
}

CUresult capture_forbid_point(struct capture_point point)
{
    struct capture *capture = objects_find(&captures, point.capture);
    return capture ? invalidate(capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_INVALID_VALUE;
}

CUresult capture_join(struct stream *stream, struct capture_point point)
{
    struct capture *capture = objects_find(&captures, point.capture);
    if (!capture)
        return stream->capture ? invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
                               : CUDA_ERROR_INVALID_VALUE;
    if (stream->kind == STREAM_LEGACY)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream->capture && stream->capture != capture)
        return invalidate(capture, invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE));
    if (!stream->capture)
        enlist(stream, capture);

    /* The waiter takes over the duty of bringing the other stream's work back to the origin. */
    struct stream *source = objects_find(&streams, point.stream);
    if (source && source != stream && source != capture->origin && point.captured > source->joined) {
        source->joined = point.captured;
        stream->captured++;
    }
    return CUDA_SUCCESS;
}

CUresult capture_begin(CUstream handle, CUstreamCaptureMode mode)
{
    struct stream *stream;
    CUresult result = stream_find(handle, &stream);
    if (result)
        return result;
    if (mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_ERROR_INVALID_VALUE;
    if (stream->kind == STREAM_LEGACY)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;

    struct capture *capture = must_allocate(sizeof(*capture));
    *capture = (struct capture){
        .origin = stream, .mode = mode, .thread = thread_id(), .graph = must_allocate(sizeof(struct graph))};
    objects_add(&captures, &capture->id);
    enlist(stream, capture);
    return CUDA_SUCCESS;
}

static CUresult verdict(const struct capture *capture)
{
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != thread_id())
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    if (capture->invalidated)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    for (size_t i = 0; i < streams.count; i++) {
        const struct stream *stream = (struct stream *)streams.items[i];
        if (stream->capture == capture && stream != capture->origin && stream->captured > stream->joined)
            return CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    }
    return CUDA_SUCCESS;
}

CUresult capture_end(CUstream handle, CUgraph *graph)
{
    struct stream *stream;
    CUresult result = stream_find(handle, &stream);
    if (result)
        return result;
    struct capture *capture = stream->capture;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != stream)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);

    result = verdict(capture);
    if (graph)
        *graph = result ? NULL : objects_add(&graphs, &capture->graph->id);
    if (graph && !result)
        capture->graph = NULL;
    dissolve(capture);
    return result;
}

CUresult capture_status(CUstream handle, CUstreamCaptureStatus *status)
{
    struct stream *stream;
    CUresult result = status ? stream_find(handle, &stream) : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    if (implicit_conflict(stream))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    if (!stream->capture)
        *status = CU_STREAM_CAPTURE_STATUS_NONE;
    else
        *status = stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult capture_exchange_mode(CUstreamCaptureMode *mode)
{
    if (!mode || *mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_ERROR_INVALID_VALUE;
    CUstreamCaptureMode before = this_thread.capture_mode;
    this_thread.capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

static bool has_memory_nodes(const struct graph *graph)
{
    for (size_t i = 0; i < graph->count; i++)
        if (graph->ops[i].allocates || graph->ops[i].frees)
            return true;
    return false;
}

CUresult graph_instantiate(CUgraphExec *exec, CUgraph handle, unsigned long long flags)
{
    struct graph *graph = objects_find(&graphs, handle);
    if (!exec || !graph)
        return CUDA_ERROR_INVALID_VALUE;
    if (has_memory_nodes(graph) && objects_find(&executables, graph->instance))
        return CUDA_ERROR_NOT_SUPPORTED;
    struct graph *copy = must_allocate(sizeof(*copy));
    copy->frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    for (size_t i = 0; i < graph->count; i++)
        graph_append(copy, &graph->ops[i]);
    *exec = graph->instance = objects_add(&executables, &copy->id);
    return CUDA_SUCCESS;
}

CUresult graph_launch(CUgraphExec exec, CUstream handle)
{
    const struct graph *graph = objects_find(&executables, exec);
    if (!graph)
        return CUDA_ERROR_INVALID_VALUE;
    struct stream *stream;
    CUresult result = stream_find(handle, &stream) ?: capture_forbid(stream);
    if (!result && has_memory_nodes(graph)) /* Taking memory lets go of the lock, so the stream is found anew. */
        result = graphmem_prepare(graph->ops, graph->count, graph->frees_on_launch) ?: stream_find(handle, &stream);
    for (size_t i = 0; i < graph->count && !result; i++)
        result = graphmem_submit(stream, &graph->ops[i]);
    return result;
}

static CUresult destroy_in(struct ranges *objects, void *handle)
{
    struct graph *graph = objects_find(objects, handle);
    if (!graph)
        return CUDA_ERROR_INVALID_VALUE;
    ranges_remove(objects, &graph->id);
    graph_free(graph);
    return CUDA_SUCCESS;
}

CUresult graph_destroy(CUgraph handle)
{
    return destroy_in(&graphs, handle);
}

CUresult graph_destroy_exec(CUgraphExec exec)
{
    return destroy_in(&executables, exec);
}
