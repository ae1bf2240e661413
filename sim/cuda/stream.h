/*
 * Streams: queues of work, each run in order by a thread of its own.
 *
 * A stream can be freed whenever the lock is let go, so code that waits keeps a fence and not a pointer.
 */
#pragma once

#include "context.h"
#include "device/native.h"
#include "ranges.h"

/* A point in a stream. A zeroed fence has always been passed. */
struct fence {
    CUstream stream;
    uint64_t serial;
};

/* One piece of work. Plain data, so that a graph can replay copies of it. Each step is optional. */
struct op {
    struct op *next;
    uint64_t serial;

    struct fence after;
    bool faults; /* gives the context a sticky error */
    bool is_kernel;
    struct graphmem *allocates, *frees;              /* makes it a graph's memory node */
    void (*run)(const struct op *op, unsigned card); /* without the lock, and not after a sticky error */
    void (*finish)(const struct op *op);             /* with the lock, always */

    union {
        struct {
            char *to;
            const char *from;
            size_t size;
            int to_device, from_device; /* -1 for the host */
            bool pinned;
        } copy;
        struct {
            char *to;
            uint32_t pattern;
            size_t size;
        } fill;
        struct {
            native_run_fn *run;
            void *code;
            uint32_t grid_size, block_size;
            uint64_t parameters[NATIVE_MAX_PARAMETERS];
        } kernel;
        struct {
            CUhostFn function;
            void *data;
        } host;
        void *object;
    };
};

enum stream_kind { STREAM_LEGACY, STREAM_PER_THREAD, STREAM_BLOCKING, STREAM_NON_BLOCKING };

struct stream {
    struct range id;
    struct context *context;
    enum stream_kind kind;
    uint64_t thread;
    struct op *head, *tail;
    uint64_t awaited; /* the earliest serial that someone sleeps on */
    pthread_cond_t has_work;
    bool has_worker, destroyed;

    /* Owned by capture.c. */
    struct capture *capture;
    uint64_t captured, joined;
};

/* Of struct stream. Other modules only read it. */
extern struct ranges streams;

static inline CUstream or_per_thread(CUstream handle)
{
    return handle ?: CU_STREAM_PER_THREAD;
}

/* Whether work in the stream is ordered against the legacy stream's. */
static inline bool stream_is_blocking(const struct stream *stream)
{
    return stream->kind == STREAM_PER_THREAD || stream->kind == STREAM_BLOCKING;
}

/* Resolves the special handles against the current context. Fails if the stream's context has. */
CUresult stream_find(CUstream handle, struct stream **stream);

/* Queues a copy of op, or records it if the stream is capturing. */
CUresult stream_submit(struct stream *stream, const struct op *op);

/* The end of what has been queued so far. */
struct fence stream_fence(const struct stream *stream);
bool fence_passed(struct fence fence);
bool fence_wait(struct fence fence, uint64_t deadline);

/* Waits for what has been queued so far in a context, or in all if that is NULL. False at the deadline. */
bool streams_drain(const struct context *context, uint64_t deadline);
void streams_drop(const struct context *context);

CUresult stream_create(CUstream *handle, unsigned flags);
CUresult stream_destroy(CUstream handle);
CUresult stream_get_context(CUstream handle, CUcontext *context, CUgreenCtx *green);
CUresult stream_query(CUstream handle);
CUresult stream_synchronize(CUstream handle);
CUresult stream_call_host(CUstream handle, CUhostFn function, void *data);
