/* A thread that does one job at a time for the event loop, which never waits for it. It may hang for good. */
#pragma once

#include "daemon/node.h"

/* `work` runs in the thread, and then `done` on the loop. Whatever they share is the thread's while it is busy. */
struct worker {
    const char *name;
    void (*work)(void), (*done)(void);
    bool busy;

    bool started;
    uv_sem_t called, finished;
    uv_async_t bell;
};

/* It must not be busy. False if there is no thread to be had. */
bool worker_call(struct worker *worker);

/* For when the loop has stopped. Returns whether it is idle. */
bool worker_await(struct worker *worker, int64_t deadline);
