/*
 * Who gets GPU memory, and who gives it up. One step function from an event to actions, with no I/O and no clock.
 *
 * The policy believes measurements, not its own books: room is what the card reports as free, less what has been
 * promised and not yet taken. Memory that the driver or an outside program holds therefore needs no accounting. For the
 * same reason it decides only at EVENT_READING, which must be read after every event before it.
 *
 * Waiters are served in the order of their tickets. A workload keeps its ticket for a turn, so one that loads a model
 * in many allocations is not swapped out between them. A later waiter goes first only with memory that the earlier ones
 * will not need, or if they cannot be served at all.
 */
#pragma once

#include "policy/state.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#define POLICY_MAX_GPUS 64
#define POLICY_MAX_WORKLOADS 1024

struct policy_settings {
    int64_t turn;
    int64_t park_after;
};

struct policy_gpu {
    uint64_t total;
    bool dedicated;
};

struct policy_reading {
    bool known;     /* false if the card could not be read: nothing is then granted or evicted on it */
    bool outsiders; /* programs that are not workloads use the card, so room may yet appear by itself */
    uint64_t free;
};

/* A workload on one GPU, summed over its processes. */
struct policy_use {
    bool present;
    uint64_t movable;  /* what it has allocated that parking can move */
    uint64_t resident; /* what parking would free; more than `movable` if frees have left holes */
    uint64_t missing;  /* what loading would take */
    uint64_t fixed;    /* what releasing would free besides */
    uint64_t restore;  /* what the driver needs to restore its checkpointed processes */
    uint64_t asked;
    uint64_t granted; /* promised, and not yet known to be taken */
};

struct policy_report {
    enum state state;
    bool closed;     /* its calls wait for ACTION_RESUME */
    bool wants_wake; /* and one is waiting */
    bool capturing;
    bool wants_compaction; /* it is about to do something during which its holes could not be closed */
    bool unsettled;        /* its state is not known yet, so nothing can be done to it */
    bool holds_card;       /* nobody may allocate on its GPUs, as when a restore may be under way */
    bool can_park;
    bool can_release;
    bool can_stop;       /* it is a service that may be stopped to make room */
    unsigned failures;   /* how often the driver refused what was granted */
    int64_t quiet_since; /* NEVER while it makes calls */
    struct policy_use use[POLICY_MAX_GPUS];
};

/* A service's requests. */
struct policy_traffic {
    bool in_flight; /* or it is still starting */
    bool queued;    /* requests wait for it, which wakes it */
    int64_t idle_since;
    int64_t typical;              /* duration of a request */
    int64_t ready_at, start_time; /* when its start ended, and how long that took; 0 until then */
};

enum action_kind {
    ACTION_NONE,
    ACTION_SUSPEND, /* to `target`; `evicting` in the workload says how much to free on the way to STATE_PARKED */
    ACTION_RESUME,
    ACTION_GRANT, /* all that the workload has asked for; the only action that no EVENT_DONE follows */
};

enum wait_cause {
    WAIT_NONE,
    WAIT_TURN,       /* another workload has the memory, and will give it up */
    WAIT_RESTORE,    /* a driver restore is under way on the GPU */
    WAIT_OUTSIDE,    /* programs outside gpudoze hold the memory */
    WAIT_IMMOVABLE,  /* other workloads hold it in a form that gpudoze may not move */
    WAIT_NO_READING, /* the GPU cannot be read */
};

struct policy_wait {
    enum wait_cause cause;
    size_t gpu;
    uint64_t bytes;
};

struct backoff {
    unsigned failures; /* in a row */
    int64_t retry_at;
};

/* The caller allocates it zeroed and sets the first three. Everything else is the policy's to write. */
struct policy_workload {
    int64_t idle;
    int64_t max_wait, min_stay; /* a service has a `max_wait` */
    TAILQ_ENTRY(policy_workload) link;
    struct policy_report report;
    struct policy_traffic traffic;
    bool draining; /* its turn is ending */

    enum action_kind doing;
    enum state target;
    bool stopping;
    int64_t doing_since;
    uint64_t evicting[POLICY_MAX_GPUS];

    bool held;
    enum state held_at;
    bool resume_asked;

    bool waiting;
    struct policy_wait wait;
    int64_t waiting_since;
    int64_t start_wait;     /* how much of a service's `start_time` it spent waiting */
    bool stuck;             /* it would not fit even if every workload that can run had ended */
    int64_t hopeless_since; /* NEVER unless waiting is pointless */
    uint64_t ticket;
    bool had_turn;
    int64_t turn_start;

    int64_t busy_at;   /* when a suspend last found work queued */
    int64_t swap_time; /* how long its last resume took */
    /* Apart, since a workload that cannot be suspended must not be kept from running for it. */
    struct backoff suspends, resumes;
    bool broken; /* its resumes keep failing, and not for want of room */
};

struct policy {
    struct policy_settings settings;
    size_t gpu_count;
    struct policy_gpu gpus[POLICY_MAX_GPUS];
    TAILQ_HEAD(, policy_workload) workloads;
    uint64_t tickets;
};

enum event_kind {
    EVENT_JOIN,
    EVENT_LEAVE,
    EVENT_REPORT,
    EVENT_TRAFFIC,
    EVENT_DONE,    /* follows the report of the state that the action led to */
    EVENT_HOLD,    /* suspend by hand to `state` */
    EVENT_UNHOLD,  /* end the hold and leave it where it is */
    EVENT_RESUME,  /* end the hold and bring it back */
    EVENT_READING, /* the only event with actions */
};

enum result { RESULT_DONE, RESULT_BUSY, RESULT_NO_ROOM, RESULT_FAILED };

struct event {
    enum event_kind kind;
    int64_t now;
    struct policy_workload *workload;
    const struct policy_report *report;
    const struct policy_traffic *traffic;
    const struct policy_reading *readings;
    enum state state;
    enum result result;
};

struct action {
    enum action_kind kind;
    struct policy_workload *workload;
    enum state target;
    bool force;   /* ACTION_SUSPEND: even if the workload is at work */
    bool stop;    /* ACTION_SUSPEND: by stopping it, so EVENT_LEAVE follows and no EVENT_DONE */
    bool by_hold; /* ACTION_SUSPEND: because a user has asked */
    bool overlap; /* ACTION_RESUME: its room is still being made, by the actions before it */
    bool last;    /* ACTION_GRANT: waiting cannot help, so let the driver's answer stand */
};

struct actions {
    size_t count;
    struct action items[POLICY_MAX_WORKLOADS];
    int64_t next_reading; /* when to step again if nothing happens, or NEVER */
};

void policy_init(struct policy *policy);
void policy_step(struct policy *policy, const struct event *event, struct actions *actions);

/* What waiters want from a GPU. Where it is 0, the next EVENT_READING needs no reading of that GPU. */
uint64_t policy_demand(const struct policy *policy, size_t gpu);

/* How long it may be kept waiting for one that has work. */
int64_t policy_patience(const struct policy *policy, const struct policy_workload *waiter);

/* Whether it is about to leave its GPUs, and must be sent no new requests. */
static inline bool policy_leaving(const struct policy_workload *workload)
{
    return workload->draining || (workload->doing == ACTION_SUSPEND && workload->target >= STATE_PARKED);
}

/* Whether the workload is at least as deep as `state`, and stays there until it is resumed. */
bool policy_reached(const struct policy *policy, const struct policy_workload *workload, enum state state);
