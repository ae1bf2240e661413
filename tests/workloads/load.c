#include "load.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "buffer.h"

enum { MAX_THREADS = 64, LAUNCHES_PER_ROUND = 4, BLOCKS_PER_LAUNCH = 2, PAUSE_MICROSECONDS = 500 };

static struct worker {
    pthread_t thread;
    unsigned short random[3];
    atomic_uint_fast64_t rounds;
    atomic_bool failed;
    struct outcome failure;
} workers[MAX_THREADS];

static uint64_t worker_count, started;
static atomic_bool stopping;

static bool work_on(struct worker *worker, struct buffer *buffer, CUstream stream)
{
    uint64_t share = (uint64_t)(worker - workers), blocks = buffer_blocks(buffer);
    uint64_t first = blocks * share / worker_count, end = blocks * (share + 1) / worker_count;
    if (first == end)
        return true;
    struct span span;
    for (int i = 0; i < LAUNCHES_PER_ROUND; i++) {
        uint64_t block = first + (uint64_t)nrand48(worker->random) % (end - first);
        uint64_t amount = (uint64_t)nrand48(worker->random) + 1;
        span = buffer_span(buffer, block, MIN(BLOCKS_PER_LAUNCH, end - block));
        /* Checking before the last launch, not after, leaves work queued for a suspend to meet. */
        if (i == LAUNCHES_PER_ROUND - 1 && !span_verify(span, stream))
            return false;
        if (!span_queue_add(span, stream, amount))
            return false;
        span_expect_add(span, amount);
    }
    return true;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    CUstream stream;
    bool ok = gpu_enter() && stream_open(&stream);
    while (ok && !stopping) {
        for (struct buffer *buffer = buffers; ok && buffer < buffers + MAX_BUFFERS; buffer++)
            if (buffer->content != CONTENT_UNDEFINED && buffer->gpu == gpu)
                ok = work_on(worker, buffer, stream);
        worker->rounds += ok;
        /* The simulator's GPU is the CPU, and the mover needs some of it. */
        usleep(PAUSE_MICROSECONDS);
    }
    if (!ok || !stream_close(stream)) {
        worker->failure = outcome;
        worker->failed = true;
    }
    return NULL;
}

bool load_start(uint64_t threads)
{
    if (threads < 1 || threads > MAX_THREADS)
        return FAIL("a load has 1 to %d threads", MAX_THREADS);
    if (!CU(cuStreamSynchronize, gpu->stream))
        return false;
    static unsigned short loads;
    loads++;
    worker_count = threads;
    stopping = false;
    for (; started < threads; started++) {
        struct worker *worker = &workers[started];
        *worker = (struct worker){.random = {1, loads, (unsigned short)started}};
        int error = pthread_create(&worker->thread, NULL, work, worker);
        if (error) {
            load_stop();
            return FAIL("cannot start a thread: %s", strerror(error));
        }
    }
    return true;
}

bool load_running(void)
{
    return started > 0;
}

bool load_progress(uint64_t *rounds)
{
    *rounds = workers[0].rounds;
    for (uint64_t i = 0; i < worker_count; i++) {
        if (workers[i].failed) {
            outcome = workers[i].failure;
            return false;
        }
        uint64_t own = workers[i].rounds;
        *rounds = MIN(*rounds, own);
    }
    return true;
}

bool load_stop(void)
{
    stopping = true;
    for (; started; started--)
        pthread_join(workers[started - 1].thread, NULL);
    uint64_t rounds;
    return load_progress(&rounds);
}
