/* Chooses who gives up memory for a waiter: those who lose least by it, and no more bytes than are needed. */
#include "policy/round.h"

struct victim {
    struct policy_workload *workload;
    enum harm harm;
    uint64_t bytes;
    bool release;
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

static bool may_release(const struct policy *policy, const struct policy_workload *workload)
{
    for (size_t gpu = 0; gpu < policy->gpu_count; gpu++)
        if (workload->report.use[gpu].present && !policy->gpus[gpu].dedicated)
            return false;
    return workload->report.can_release;
}

uint64_t evict_releasable(const struct policy *policy, const struct policy_workload *workload, size_t gpu)
{
    const struct policy_use *use = &workload->report.use[gpu];
    if (may_release(policy, workload))
        return use->fixed;
    /* A waiter would only start again, and stop the other in its turn. An answer that is paused could never end. */
    bool wanted = workload->waiting || (workload->report.closed && workload->traffic.in_flight);
    bool stoppable = workload->stopping || (workload->report.can_stop && !wanted && !workload->held);
    return stoppable ? use->fixed + use->resident - evict_parkable(workload, gpu) : 0;
}

/* Memory that frees have left unused inside larger handles. Parking and resuming closes these holes. */
uint64_t evict_holes(const struct policy_workload *workload, size_t gpu)
{
    const struct policy_use *use = &workload->report.use[gpu];
    return excess(evict_parkable(workload, gpu) + use->missing, use->movable);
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
        if (other->ticket > waiter->ticket && (other->doing == ACTION_RESUME || turn_running(round, other)))
            reach.later += bytes;
    }
    reach.most += reach.parking;
    return reach;
}

static enum harm harm_of(struct round *round, const struct policy_workload *workload,
                         const struct policy_workload *waiter, size_t wanted)
{
    if (workload->doing != ACTION_NONE || workload->report.unsettled || !may_yield(round, workload))
        return HARM_FORBIDDEN;
    for (size_t gpu = 0; gpu < round->policy->gpu_count; gpu++)
        if (workload->report.use[gpu].granted)
            return HARM_FORBIDDEN;
    return workload->report.closed ? HARM_NONE : turn_harm(round, workload, waiter, wanted);
}

static int by_harm(const void *a, const void *b)
{
    const struct victim *first = a, *second = b;
    if (first->harm != second->harm)
        return first->harm < second->harm ? -1 : 1;
    bool busy = first->harm >= HARM_PREEMPTED;
    int64_t one = busy ? first->workload->turn_start : first->workload->report.quiet_since;
    int64_t two = busy ? second->workload->turn_start : second->workload->report.quiet_since;
    return (one > two) - (one < two);
}

/* Returns whether the memory is sure to come soon. */
static bool take(struct round *round, const struct victim *victim, size_t gpu)
{
    struct policy_workload *workload = victim->workload;
    for (size_t other = 0; victim->release && other < round->policy->gpu_count; other++)
        workload->evicting[other] = workload->report.use[other].resident;
    if (!victim->release)
        workload->evicting[gpu] = victim->bytes;
    bool force = !turn_may_be_kept(round, workload, victim->harm);
    round_act(round, (struct action){.kind = ACTION_SUSPEND,
                                     .workload = workload,
                                     .target = victim->release ? STATE_RELEASED : STATE_PARKED,
                                     .force = force,
                                     .stop = victim->release && !may_release(round->policy, workload)});
    return !victim->release && (force || victim->harm != HARM_QUIET);
}

/* A release frees all that its workload has, which may leave nothing for the earlier victims to do. */
static void spare(struct victim *victims, size_t count, size_t gpu, uint64_t surplus)
{
    while (count--) {
        struct victim *victim = &victims[count];
        uint64_t parkable = evict_parkable(victim->workload, gpu);
        if (victim->release && victim->bytes - parkable > surplus)
            continue;
        uint64_t spared = lesser(surplus, victim->bytes);
        victim->release = false;
        victim->bytes -= spared;
        surplus -= spared;
    }
}

/* Shares out what is lacking, of which `releasing` cannot be had by parking. Returns how many of them it takes. */
static size_t choose(const struct round *round, struct victim *victims, size_t gpu, uint64_t lacking,
                     uint64_t releasing)
{
    size_t count = 0;
    uint64_t found = 0;
    for (struct victim *victim = victims; found < lacking; victim++, count++) {
        uint64_t parkable = evict_parkable(victim->workload, gpu);
        uint64_t fixed = releasing ? evict_releasable(round->policy, victim->workload, gpu) : 0;
        victim->release = fixed > 0;
        victim->bytes = fixed ? parkable + fixed : lesser(lacking - found, parkable);
        releasing = excess(releasing, fixed);
        found += victim->bytes;
    }
    spare(victims, count, gpu, found - lacking);
    return count;
}

bool evict_for(struct round *round, struct policy_workload *waiter, size_t gpu, uint64_t want, struct reach reach)
{
    if (want > reach.parking && closable_holes(round, waiter, gpu)) {
        waiter->evicting[gpu] = waiter->report.use[gpu].resident;
        if (waiter->doing == ACTION_NONE)
            round_act(round, (struct action){
                                 .kind = ACTION_SUSPEND, .workload = waiter, .target = STATE_PARKED, .force = true});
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
        enum harm harm = other == waiter || evict_parkable(other, gpu) + fixed == 0
                             ? HARM_FORBIDDEN
                             : harm_of(round, other, waiter, gpu);
        if (harm != HARM_FORBIDDEN) {
            victims[count++] = (struct victim){.workload = other, .harm = harm};
            by_parking += evict_parkable(other, gpu);
            by_releasing += fixed;
        }
    }
    /* Taking some now and the rest later would only keep the first victims waiting longer. */
    uint64_t lacking = excess(want, coming);
    if (lacking == 0 || lacking > by_parking + by_releasing)
        return false;

    qsort(victims, count, sizeof *victims, by_harm);
    count = choose(round, victims, gpu, lacking, excess(lacking, by_parking));
    bool ready = victims[count - 1].harm != HARM_DRAINING, certain = ready && coming == round->readings[gpu].free;
    for (const struct victim *victim = victims; victim < victims + count; victim++) {
        if (victim->bytes && ready)
            certain &= take(round, victim, gpu);
        else if (victim->bytes)
            victim->workload->draining = victim->harm >= HARM_PREEMPTED;
    }
    return certain;
}
