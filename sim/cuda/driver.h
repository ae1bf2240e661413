/*
 * The life of the driver in one process, and the one lock over all of its state.
 *
 * A call holds the lock from driver_enter() to driver_leave(), except while it waits or moves bytes in bulk. Every
 * function in sim/cuda expects the lock unless its comment, or its line in calls.h, says otherwise.
 */
#pragma once

#include "common/util.h"
#include "nvidia/cuda.h"

#include <pthread.h>
#include <stdatomic.h>

#define CONTEXT_STACK_SIZE 32

struct thread {
    struct context *current;
    struct context *below[CONTEXT_STACK_SIZE];
    unsigned depth;
    uint64_t id;
    CUstreamCaptureMode capture_mode;
    bool is_driver_thread;
    unsigned delay_ms; /* an injected delay, to be spent inside the current call */
};

#define DRIVER_TLS _Thread_local __attribute__((tls_model("initial-exec")))
extern DRIVER_TLS struct thread this_thread;

/* Unlike a thread id from the system, this is never reused. */
uint64_t thread_id(void);

enum phase { PHASE_NEW, PHASE_OPEN, PHASE_BLOCKED, PHASE_FORKED };

extern _Atomic enum phase driver_phase;

/* These four are called without the lock. */
void driver_configure(void);
CUresult driver_init(unsigned flags);
CUresult driver_version(int *version);
/* Waits while calls are blocked. On success the caller holds the lock and counts as a call in progress. */
CUresult driver_enter(void);

void driver_leave(void);

void driver_lock(void);
void driver_unlock(void);

/* Sleeps without the lock until the condition is signalled. False once the deadline has passed. */
bool driver_wait(pthread_cond_t *condition, uint64_t deadline);

/* Blocks new calls, then waits for those in progress. False at the deadline, with calls still blocked. */
bool driver_block(uint64_t deadline);
void driver_unblock(void);

/* Starts a detached thread that takes none of the program's signals. */
void driver_spawn(void *(*run)(void *), void *argument);
