/*
 * The gate keeps a program's calls away from device memory while that memory is being saved or is gone.
 *
 * Each thread has counters on a cache line of its own, odd while it is in a call. A thread raises its counter and then
 * reads the gate; the agent shuts the gate and then reads the counters. Both steps are sequentially consistent, so one
 * of the two always sees the other, and threads never contend.
 */
#pragma once

#include "nvidia/cuda.h"

#include <stdatomic.h>
#include <stdbool.h>

enum gate_state {
    GATE_OPEN,
    GATE_ARMED,  /* the next call opens it, with no word from the daemon */
    GATE_CLOSED, /* calls wait */
};

enum awaited { AWAITS_NOTHING, AWAITS_COPY = 1 << 0, AWAITS_SYNC = 1 << 1 };

struct gate_slot {
    _Alignas(64) _Atomic uint64_t work;
    _Atomic uint64_t polls;
    _Atomic uint64_t launches;
    _Atomic enum awaited awaited;
    bool copied;         /* it has begun a large copy since it last waited for the GPU */
    uint64_t polls_seen; /* the agent's */
    atomic_bool taken;
    struct gate_slot *next;
};

struct thread {
    struct gate_slot *slot;
    const struct entry *entry; /* set while the thread is in a call */
    CUcontext context;         /* its current context when the driver last said */
    int cancel_state;
};

extern _Thread_local struct thread thread __attribute__((tls_model("initial-exec")));
extern _Atomic enum gate_state gate_state;

bool gate_init(void);
struct gate_slot *gate_slot_take(void);
void gate_wait(void);

static inline struct gate_slot *gate_slot(void)
{
    return __builtin_expect(thread.slot != NULL, 1) ? thread.slot : gate_slot_take();
}

static inline void gate_count(_Atomic uint64_t *counter)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + 1, memory_order_release);
}

static inline void gate_enter(void)
{
    atomic_fetch_add(&gate_slot()->work, 1);
    if (__builtin_expect(gate_state != GATE_OPEN, 0))
        gate_wait();
}

static inline void gate_leave(void)
{
    gate_count(&thread.slot->work);
}

static inline void gate_await(enum awaited awaited)
{
    atomic_store_explicit(&thread.slot->awaited, awaited, memory_order_relaxed);
}

static inline void gate_poll_begin(void)
{
    gate_count(&gate_slot()->polls);
}

static inline void gate_poll_end(void)
{
    gate_count(&thread.slot->polls);
}

/* The rest need the process's lock. */

/* gate_enter() for a thread that holds the lock. It may let go of it while it waits. */
void gate_enter_locked(void);

/*
 * For a call that only gives something up. If the GPU is drained the call can do so without waking the workload, as
 * long as it keeps the lock; otherwise it enters the gate. Returns whether it did.
 */
bool gate_enter_unless_drained(void);

void gate_open(void);

/* Spoils any save that is under way. */
void gate_raise_epoch(void);

struct gate_survey {
    uint64_t work; /* changes whenever a thread enters or leaves */
    uint64_t launches;
    unsigned awaited; /* by any thread */
    bool working;
    bool polling;
    bool poll_stuck; /* a thread is in the same poll as at the last survey */
};

struct gate_survey gate_survey(void);
