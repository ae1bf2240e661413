#include "stream.h"
#include "capture.h"
#include "charge.h"
#include "devices.h"
#include "pool.h"

#include <stdlib.h>

/* An idle worker ends after this long. That is also what retires the stream of a thread that has gone. */
#define WORKER_PATIENCE SECOND

struct ranges streams;

static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static uint64_t last_serial;

static struct stream *stream_at(size_t index)
{
    return (struct stream *)streams.items[index];
}

static struct stream *add(enum stream_kind kind)
{
    struct stream *stream = must_allocate(sizeof(*stream));
    *stream = (struct stream){.context = this_thread.current, .kind = kind, .thread = thread_id(), .awaited = NEVER};
    pthread_cond_init(&stream->has_work, NULL);
    objects_add(&streams, &stream->id);
    return stream;
}

static void discard(struct stream *stream)
{
    ranges_remove(&streams, &stream->id);
    pthread_cond_destroy(&stream->has_work);
    free(stream);
}

static struct stream *implicit_stream(enum stream_kind kind)
{
    for (size_t i = 0; i < streams.count; i++) {
        struct stream *stream = stream_at(i);
        if (stream->kind == kind && stream->context == this_thread.current && !stream->destroyed &&
            (kind == STREAM_LEGACY || stream->thread == thread_id()))
            return stream;
    }
    return add(kind);
}

CUresult stream_find(CUstream handle, struct stream **out)
{
    if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
        CUresult result = context_check(this_thread.current);
        if (!result)
            *out = implicit_stream(handle == CU_STREAM_PER_THREAD ? STREAM_PER_THREAD : STREAM_LEGACY);
        return result;
    }
    struct stream *stream = objects_find(&streams, handle);
    if (!stream || stream->destroyed)
        return CUDA_ERROR_INVALID_HANDLE;
    *out = stream;
    return context_check(stream->context);
}

struct fence stream_fence(const struct stream *stream)
{
    return (struct fence){object_handle(&stream->id), stream->tail ? stream->tail->serial : 0};
}

static bool has_work_up_to(const struct stream *stream, uint64_t serial)
{
    return stream && stream->head && stream->head->serial <= serial;
}

bool fence_passed(struct fence fence)
{
    return !has_work_up_to(objects_find(&streams, fence.stream), fence.serial);
}

bool fence_wait(struct fence fence, uint64_t deadline)
{
    while (!fence_passed(fence)) {
        struct stream *stream = objects_find(&streams, fence.stream);
        stream->awaited = MIN(stream->awaited, fence.serial);
        if (!driver_wait(&progress, deadline))
            return false;
    }
    return true;
}

static void execute(struct context *context, const struct op *op)
{
    fence_wait(op->after, NEVER);
    if (op->faults)
        context->error = CUDA_ERROR_ILLEGAL_ADDRESS;
    if (op->run && !context_check(context)) {
        unsigned card = device_card(context->device);
        if (op->is_kernel)
            charge_kernel_begin(card, op->kernel.grid_size);
        driver_unlock();
        op->run(op, card);
        driver_lock();
        if (op->is_kernel)
            charge_kernel_end(card, op->kernel.grid_size);
    }
    if (op->finish)
        op->finish(op);
}

static void retire_head(struct stream *stream)
{
    struct op *op = stream->head;
    stream->head = op->next;
    if (!stream->head)
        stream->tail = NULL;
    free(op);
    if (stream->awaited != NEVER && !has_work_up_to(stream, stream->awaited)) {
        stream->awaited = NEVER;
        pthread_cond_broadcast(&progress);
    }
}

static void *work(void *argument)
{
    struct stream *stream = argument;
    this_thread.is_driver_thread = true;
    driver_lock();
    for (bool patient = true; stream->head || (patient && !stream->destroyed);) {
        if (stream->head) {
            execute(stream->context, stream->head);
            retire_head(stream);
            patient = true;
        } else {
            patient = driver_wait(&stream->has_work, time_now() + WORKER_PATIENCE);
        }
    }
    stream->has_worker = false;
    if (stream->destroyed || (stream->kind == STREAM_PER_THREAD && !stream->capture))
        discard(stream);
    driver_unlock();
    return NULL;
}

static void append(struct stream *stream, const struct op *model)
{
    struct op *op = must_allocate(sizeof(*op));
    *op = *model;
    op->next = NULL;
    op->serial = ++last_serial;
    *(stream->tail ? &stream->tail->next : &stream->head) = op;
    stream->tail = op;

    if (stream->has_worker)
        pthread_cond_signal(&stream->has_work);
    else
        driver_spawn(work, stream);
    stream->has_worker = true;
}

/* Makes the stream wait for whatever the rules of the legacy stream put ahead of its next piece of work. */
static void order_implicitly(struct stream *stream)
{
    for (size_t i = 0; i < streams.count && stream->kind != STREAM_NON_BLOCKING; i++) {
        struct stream *other = stream_at(i);
        bool ordered = stream->kind == STREAM_LEGACY ? stream_is_blocking(other) : other->kind == STREAM_LEGACY;
        if (ordered && other->context == stream->context && other->tail)
            append(stream, &(struct op){.after = stream_fence(other)});
    }
}

CUresult stream_submit(struct stream *stream, const struct op *op)
{
    if (stream->capture)
        return capture_record(stream, op);
    CUresult result = captures_forbid_implicit(stream);
    if (result)
        return result;
    order_implicitly(stream);
    append(stream, op);
    return CUDA_SUCCESS;
}

bool streams_drain(const struct context *context, uint64_t deadline)
{
    uint64_t limit = last_serial;
    for (size_t i = 0; i < streams.count;) {
        struct stream *stream = stream_at(i++);
        if ((context && stream->context != context) || !has_work_up_to(stream, limit))
            continue;
        if (!fence_wait((struct fence){object_handle(&stream->id), limit}, deadline))
            return false;
        i = 0; /* The list may have changed during the wait. */
    }
    return true;
}

/* Queued work still runs, and the worker frees the stream after it. */
static void destroy(struct stream *stream)
{
    capture_abandon(stream);
    stream->destroyed = true;
    if (stream->has_worker)
        pthread_cond_signal(&stream->has_work);
    else
        discard(stream);
}

void streams_drop(const struct context *context)
{
    for (size_t i = streams.count; i-- > 0;)
        if (stream_at(i)->context == context)
            destroy(stream_at(i));
}

CUresult stream_create(CUstream *handle, unsigned flags)
{
    if (!handle || flags & ~CU_STREAM_NON_BLOCKING)
        return CUDA_ERROR_INVALID_VALUE;
    *handle = object_handle(&add(flags ? STREAM_NON_BLOCKING : STREAM_BLOCKING)->id);
    return CUDA_SUCCESS;
}

CUresult stream_destroy(CUstream handle)
{
    struct stream *stream = objects_find(&streams, handle);
    if (!stream || stream->destroyed)
        return CUDA_ERROR_INVALID_HANDLE;
    destroy(stream);
    return CUDA_SUCCESS;
}

CUresult stream_get_context(CUstream handle, CUcontext *context, CUgreenCtx *green)
{
    struct stream *stream;
    CUresult result = context ? stream_find(handle, &stream) : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    *context = (CUcontext)stream->context;
    if (green)
        *green = NULL;
    return CUDA_SUCCESS;
}

/* The legacy stream is idle only when every blocking stream is. */
static CUresult settle(CUstream handle, bool wait)
{
    struct stream *stream;
    CUresult result = stream_find(handle, &stream) ?: capture_forbid(stream) ?: captures_forbid_implicit(stream);
    if (result)
        return result;
    struct context *context = stream->context;
    if (stream->kind == STREAM_LEGACY && (wait || !stream->head))
        order_implicitly(stream);
    if (!wait && stream->head)
        return CUDA_ERROR_NOT_READY;
    fence_wait(stream_fence(stream), NEVER);
    return context_check(context);
}

CUresult stream_query(CUstream handle)
{
    return settle(handle, false);
}

CUresult stream_synchronize(CUstream handle)
{
    CUresult result = settle(handle, true);
    pools_trim();
    return result;
}

static void run_host_function(const struct op *op, unsigned card)
{
    (void)card;
    op->host.function(op->host.data);
}

CUresult stream_call_host(CUstream handle, CUhostFn function, void *data)
{
    if (!function)
        return CUDA_ERROR_INVALID_VALUE;
    struct stream *stream;
    return stream_find(handle, &stream)
               ?: stream_submit(stream, &(struct op){.run = run_host_function, .host = {function, data}});
}
