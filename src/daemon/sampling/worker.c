#include "daemon/sampling/worker.h"

#include <signal.h>

/* Not libuv's pool, whose threads are joined at exit. */
static void *serve(void *argument)
{
    struct worker *worker = argument;
    pthread_setname_np(pthread_self(), worker->name);
    for (;;) {
        uv_sem_wait(&worker->called);
        worker->work();
        uv_sem_post(&worker->finished);
        uv_async_send(&worker->bell);
    }
    return NULL;
}

static void on_bell(uv_async_t *bell)
{
    struct worker *worker = CONTAINER(bell, struct worker, bell);
    if (uv_sem_trywait(&worker->finished) == 0) {
        worker->busy = false;
        worker->done();
    }
}

static bool start(struct worker *worker)
{
    if (!worker->bell.loop) {
        uv_sem_init(&worker->called, 0);
        uv_sem_init(&worker->finished, 0);
        uv_async_init(node.loop, &worker->bell, on_bell);
    }
    /* With SIGXFSZ blocked too, a file that may not grow is an error and not our end. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    worker->started = pthread_create(&thread, NULL, serve, worker) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return worker->started;
}

bool worker_call(struct worker *worker)
{
    worker->busy = worker->started || start(worker);
    if (worker->busy)
        uv_sem_post(&worker->called);
    return worker->busy;
}

bool worker_await(struct worker *worker, int64_t deadline)
{
    while (worker->busy && clock_now() < deadline) {
        clock_sleep(MILLISECOND);
        on_bell(&worker->bell);
    }
    return !worker->busy;
}
