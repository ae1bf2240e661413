/* Private to the policy: one round of decisions on one set of readings. */
#pragma once

#include "base/clock.h"
#include "base/util.h"
#include "policy/policy.h"

struct round {
    struct policy *policy;
    const struct policy_reading *readings;
    struct actions *actions;
    int64_t now;
    struct policy_workload **queue; /* the waiters, by ticket */
    size_t queue_length;
    const struct policy_workload *loser; /* of a deadlock, if there is one */
};

/* Whether `time` has come. If not, there will be another round when it does. */
static inline bool round_due(struct round *round, int64_t time)
{
    if (time > round->now && time < round->actions->next_reading)
        round->actions->next_reading = time;
    return time <= round->now;
}

void round_act(struct round *round, struct action action);

/* Whether the workload has been quiet for `span`. */
bool round_quiet(struct round *round, const struct policy_workload *workload, int64_t span);

/* queue.c: grants, resumes and evicts for the workloads that wait. */
void queue_serve(struct round *round);
void queue_serve_leaver(struct round *round, struct policy_workload *leaver);

/* deadlock.c: sets `stuck` in every workload. Returns the one to refuse so that others can go on, or NULL. */
const struct policy_workload *deadlock_survey(const struct round *round);

/* What an eviction costs its victim, from the least. One that is draining can be had once its requests have ended. */
enum harm { HARM_NONE, HARM_SAVED, HARM_QUIET, HARM_PREEMPTED, HARM_DRAINING, HARM_FORBIDDEN };

/* turns.c: the harm to a workload whose gate is not closed; and whether its next call may call the eviction off. */
enum harm turn_harm(struct round *round, const struct policy_workload *holder, const struct policy_workload *waiter,
                    size_t gpu);
bool turn_may_be_kept(struct round *round, const struct policy_workload *holder, enum harm harm);
bool turn_running(struct round *round, const struct policy_workload *workload);

/* evict.c: what parking a workload frees, what releasing or stopping it frees besides, and what parking and resuming it
 * gains. */
uint64_t evict_parkable(const struct policy_workload *workload, size_t gpu);
uint64_t evict_releasable(const struct policy *policy, const struct policy_workload *workload, size_t gpu);
uint64_t evict_holes(const struct policy_workload *workload, size_t gpu);

/* What could be had on a GPU for `waiter`, given time, and taking the steps toward it that are due. */
struct reach {
    uint64_t parking; /* free memory, and all that parking others would add */
    uint64_t most;    /* with that of releasing others, and of closing the waiter's own holes */
    uint64_t later;   /* the part of `parking` that is in the turn of a later ticket */
};

struct reach evict_reach(struct round *round, const struct policy_workload *waiter, size_t gpu);
/* Returns whether this very call has set under way evictions that suffice and that no victim can call off. */
bool evict_for(struct round *round, struct policy_workload *waiter, size_t gpu, uint64_t want, struct reach reach);

/* What a workload in the middle of an action or an allocation may still take from a GPU. */
uint64_t workload_committed(const struct policy_workload *workload, size_t gpu);

/* What a resume takes from a GPU. */
static inline uint64_t workload_absent(const struct policy_workload *workload, size_t gpu)
{
    const struct policy_use *use = &workload->report.use[gpu];
    return use->missing + use->restore;
}

/* The same, with what it has asked for. */
static inline uint64_t workload_need(const struct policy_workload *workload, size_t gpu)
{
    return workload_absent(workload, gpu) + workload->report.use[gpu].asked;
}

/* Whether it waits, and could be acted on now. */
static inline bool workload_queued(const struct policy_workload *workload)
{
    return workload->waiting && workload->doing == ACTION_NONE && !workload->report.unsettled;
}

static inline bool workload_in_turn(const struct policy *policy, const struct policy_workload *workload, int64_t now)
{
    return workload->had_turn && !workload->report.closed && now < workload->turn_start + policy->settings.turn;
}
