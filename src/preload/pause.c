#include "preload/pause.h"

#include "preload/capture.h"
#include "preload/context.h"
#include "preload/gate.h"
#include "preload/hazards.h"
#include "preload/heap.h"
#include "preload/imports.h"
#include "preload/pool.h"

/* Calls leave the gate without a signal, so that they stay cheap. */
#define SURVEY_INTERVAL (MILLISECOND / 5)

/* A synchronise cannot be called off, so it runs on a thread of its own, which the agent can stop waiting for. */
static struct {
    bool started;
    uint64_t asked, done;
    CUresult result;
} drainer;

static void drainer_run(void)
{
    self_lock();
    for (;;) {
        while (drainer.done == drainer.asked)
            self_wait(NEVER);
        uint64_t serial = drainer.asked;
        /* A pause that was given up has nothing left to wait for. */
        drainer.result = gate_state == GATE_OPEN ? CUDA_ERROR_NOT_READY : context_drain(~0U);
        drainer.done = serial;
        self_changed();
    }
}

/* Each step returns what stands in the way, or NULL. */
static const char *await_captures(bool force, int64_t deadline)
{
    /* A capture that waits for memory will not end before this pause does. */
    while (force && self.captures && !self.ask.bytes && self_wait(deadline))
        continue;
    return self.captures ? "a stream capture is open" : NULL;
}

static const char *await_calls(int64_t deadline)
{
    while (gate_state != GATE_OPEN && gate_survey().working) {
        if (gate_state == GATE_ARMED || clock_now() >= deadline)
            return "a CUDA call is still in progress";
        self_wait(clock_now() + SURVEY_INTERVAL);
    }
    return self.captures ? "a stream capture is open" : NULL;
}

static const char *await_gpu(int64_t deadline)
{
    if (!drainer.started && !(drainer.started = self_thread(drainer_run)))
        return "the process cannot start another thread";
    drainer.asked++;
    self_changed();
    while (gate_state != GATE_OPEN && drainer.done != drainer.asked)
        if (!self_wait(deadline))
            return "its queued GPU work did not drain in time";
    if (gate_state == GATE_OPEN)
        return "it is at work";
    if (drainer.result != CUDA_SUCCESS)
        self.limits |= LIMIT_FAULTED;
    return drainer.result != CUDA_SUCCESS ? "its CUDA context has failed" : NULL;
}

static const char *drain(bool force, int64_t deadline)
{
    capture_hold_back(force);
    const char *obstacle = await_captures(force, deadline);
    if (!obstacle) {
        gate_state = force ? GATE_CLOSED : GATE_ARMED;
        obstacle = await_calls(deadline);
    }
    capture_hold_back(false);
    return obstacle ? obstacle : await_gpu(deadline);
}

enum outcome pause_process(bool force, int64_t timeout, char reason[static REASON_SIZE])
{
    const char *obstacle = NULL;
    if (!self.drained) {
        self_unlock();
        self.limits |= hazards_find();
        /* A call through an import that has only now been redirected may be under way, unseen. */
        obstacle = imports_redirect() ? "it has just loaded a library" : NULL;
        self_lock();
        if (self.exiting)
            obstacle = "it is exiting";
        if (!obstacle && !(self_limits() & LIMITS_PAUSE))
            obstacle = drain(force, clock_now() + timeout);
    }
    /* One attempt is all that it waits for. */
    self.wants_compaction &= !force;
    self_changed();
    /* Checked after the drain too: a call that was in progress may have brought a limit. */
    bool limited = !self.drained && (self_limits() & LIMITS_PAUSE);
    if (obstacle || limited) {
        if (gate_state != GATE_OPEN)
            gate_open();
        snprintf(reason, REASON_SIZE, "%s", obstacle ? obstacle : "it cannot be suspended safely");
        return limited ? OUTCOME_FAILED : OUTCOME_BUSY;
    }
    if (force)
        gate_state = GATE_CLOSED;
    self.drained = true;
    if (self.quiet_since == NEVER)
        self.quiet_since = clock_now();
    heap_reap(heap_frees());
    pool_trim();
    self_changed();
    return OUTCOME_DONE;
}
