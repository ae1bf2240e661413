/* Chooses who gives up memory for a waiter: those who lose least by it, and no more bytes than are needed. */
#include "policy/round.h"

/* The shortest silence that counts as a pause in a workload's work. */
#define MIN_GRACE (100 * MILLISECOND)

/* What an eviction costs its victim, from the least. */
enum harm { HARM_NONE, HARM_SAVED, HARM_QUIET, HARM_PREEMPTED, HARM_FORBIDDEN };

struct victim {
    struct policy_workload *workload;
    enum harm harm;
};

/* A workload that has just refused is left out of account for a while, so that nobody queues behind it in vain. */
static bool may_yield(struct round *round, const struct policy_workload *workload)
{
    if (workload->report.capturing && workload->waiting)
        return false;
    /* It must be running to hear its refusal. */
    if (workload == round->loser && !workload->report.closed)
        return false;
    return workload->doing == ACTION_SUSPEND || round_due(round, workload->suspends.retry_at);
}

uint64_t evict_parkable(const struct policy_workload *workload, size_t gpu)
{
    return workload->report.can_park ? workload->report.use[gpu].resident : 0;
}

uint64_t evict_releasable(const struct policy *policy, const struct policy_workload *workload, size_t gpu)
{
    if (!workload->report.can_release)
        return 0;
    for (size_t other = 0; other < policy->gpu_count; other++)
        if (workload->report.use[other].present && !policy->gpus[other].dedicated)
            return 0;
    return workload->report.use[gpu].fixed;
}

/* Memory that frees have left unused inside larger handles. Parking and resuming closes these holes. */
uint64_t evict_holes(const struct policy_workload *workload, size_t gpu)
{
    const struct policy_use *use = &workload->report.use[gpu];
    return excess(evict_parkable(workload, gpu) + use->missing, use->movable);
}

static bool in_turn(struct round *round, const struct policy_workload *workload)
{
    return workload_in_turn(round->policy, workload, round->now) &&
           !round_due(round, workload->turn_start + round->policy->settings.turn);
}

static uint64_t closable_holes(struct round *round, const struct policy_workload *waiter, size_t gpu)
{
    return may_yield(round, waiter) ? evict_holes(waiter, gpu) : 0;
}

struct reach evict_reach(struct round *round, const struct policy_workload *waiter, size_t gpu)
{
    struct reach reach = {.parking = round->readings[gpu].free, .most = closable_holes(round, waiter, gpu)};
    const struct policy_workload *other;
    TAILQ_FOREACH (other, &round->policy->workloads, link) {
        if (other == waiter || !may_yield(round, other))
            continue;
        uint64_t bytes = evict_parkable(other, gpu) + workload_committed(other, gpu);
        reach.parking += bytes;
        reach.most += evict_releasable(round->policy, other, gpu);
        if (other->ticket > waiter->ticket && (other->doing == ACTION_RESUME || in_turn(round, other)))
            reach.later += bytes;
    }
    reach.most += reach.parking;
    return reach;
}

static enum harm harm_of(struct round *round, const struct policy_workload *workload)
{
    if (workload->doing != ACTION_NONE || workload->report.unsettled || !may_yield(round, workload))
        return HARM_FORBIDDEN;
    for (size_t gpu = 0; gpu < round->policy->gpu_count; gpu++)
        if (workload->report.use[gpu].granted)
            return HARM_FORBIDDEN;
    if (workload->report.closed)
        return HARM_NONE;
    if (workload->report.state == STATE_SAVED)
        return HARM_SAVED;
    /* Sitting out a pause for as long as a swap there and back takes is never worse than twice the best choice. */
    int64_t grace = MIN_GRACE + 2 * workload->swap_time;
    if (round_quiet(round, workload, grace < workload->idle ? grace : workload->idle))
        return HARM_QUIET;
    return in_turn(round, workload) ? HARM_FORBIDDEN : HARM_PREEMPTED;
}

static int by_harm(const void *a, const void *b)
{
    const struct victim *first = a, *second = b;
    if (first->harm != second->harm)
        return first->harm < second->harm ? -1 : 1;
    bool busy = first->harm == HARM_PREEMPTED;
    int64_t one = busy ? first->workload->turn_start : first->workload->report.quiet_since;
    int64_t two = busy ? second->workload->turn_start : second->workload->report.quiet_since;
    return (one > two) - (one < two);
}

static void suspend(struct round *round, struct policy_workload *victim, enum state target, bool force)
{
    round_act(round, (struct action){.kind = ACTION_SUSPEND, .workload = victim, .target = target, .force = force});
}

static void take(struct round *round, struct policy_workload *victim, size_t gpu, uint64_t bytes, bool release)
{
    for (size_t other = 0; release && other < round->policy->gpu_count; other++)
        victim->evicting[other] = victim->report.use[other].resident;
    if (!release)
        victim->evicting[gpu] = bytes;
    /* Past its turn, a workload that wakes during the save does not get to call it off. */
    suspend(round, victim, release ? STATE_RELEASED : STATE_PARKED, !in_turn(round, victim));
}

bool evict_for(struct round *round, struct policy_workload *waiter, size_t gpu, uint64_t want, struct reach reach)
{
    if (want > reach.parking && closable_holes(round, waiter, gpu)) {
        waiter->evicting[gpu] = waiter->report.use[gpu].resident;
        if (waiter->doing == ACTION_NONE)
            suspend(round, waiter, STATE_PARKED, true);
        return false;
    }

    /* Promises are left out: they may already show in the reading, and each is followed by another round. */
    uint64_t coming = round->readings[gpu].free, by_parking = 0, by_releasing = 0;
    struct victim victims[POLICY_MAX_WORKLOADS];
    size_t count = 0;
    struct policy_workload *other;
    TAILQ_FOREACH (other, &round->policy->workloads, link) {
        uint64_t fixed = want > reach.parking ? evict_releasable(round->policy, other, gpu) : 0;
        if (other->doing == ACTION_SUSPEND)
            coming += other->evicting[gpu] + (other->target == STATE_RELEASED ? other->report.use[gpu].fixed : 0);
        enum harm harm =
            other == waiter || evict_parkable(other, gpu) + fixed == 0 ? HARM_FORBIDDEN : harm_of(round, other);
        if (harm != HARM_FORBIDDEN) {
            victims[count++] = (struct victim){other, harm};
            by_parking += evict_parkable(other, gpu);
            by_releasing += fixed;
        }
    }
    /* Taking some now and the rest later would only keep the first victims waiting longer. */
    uint64_t lacking = excess(want, coming);
    if (lacking == 0 || lacking > by_parking + by_releasing)
        return false;

    qsort(victims, count, sizeof *victims, by_harm);
    uint64_t releasing = excess(lacking, by_parking);
    bool certain = !releasing && coming == round->readings[gpu].free;
    for (size_t i = 0; i < count && lacking; i++) {
        struct policy_workload *victim = victims[i].workload;
        uint64_t fixed = releasing ? evict_releasable(round->policy, victim, gpu) : 0;
        uint64_t bytes = fixed ? evict_parkable(victim, gpu) + fixed : lesser(lacking, evict_parkable(victim, gpu));
        if (bytes)
            take(round, victim, gpu, bytes, fixed > 0);
        certain &= victims[i].harm != HARM_QUIET || !in_turn(round, victim);
        releasing = excess(releasing, fixed);
        lacking = excess(lacking, bytes);
    }
    return certain;
}
