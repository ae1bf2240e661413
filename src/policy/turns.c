/*
 * How long a workload that has work may keep memory that another waits for. A service's requests say more about its
 * work than its CUDA calls do, and a waiting service has a deadline.
 */
#include "policy/round.h"

/* The shortest silence that counts as a pause in a workload's work. */
#define MIN_GRACE (100 * MILLISECOND)

/* The shortest that counts as a gap for lower ranks to fill; and how many of its wakes a gap must last. */
#define MIN_GAP SECOND
#define WAKES_IN_GAP 20

/* How late a process reports that its calls have ended. */
#define REPORT_LAG (60 * MILLISECOND)

/* One that can only be stopped wakes by starting. Counting its wait too would make each turn longer than the last. */
static int64_t wake_time(const struct policy_workload *workload)
{
    if (workload->report.can_park || workload->swap_time)
        return workload->swap_time;
    return later(workload->traffic.start_time - workload->start_wait, 0);
}

/* Sitting out a pause for as long as a swap there and back takes is never worse than twice the best choice. */
static int64_t grace(const struct policy_workload *workload)
{
    return MIN_GRACE + 2 * wake_time(workload);
}

/* How long it must have been quiet before `rival` may have its memory. */
static int64_t pause_for(const struct policy_workload *workload, const struct policy_workload *rival)
{
    bool above = !rival || policy_outranks(workload, rival);
    return earlier(workload->idle, above ? later(MIN_GAP, WAKES_IN_GAP * wake_time(workload)) : grace(workload));
}

int64_t policy_turn(const struct policy *policy, const struct policy_workload *workload)
{
    const struct policy_settings *settings = &policy->settings;
    double stretched = settings->swap_limit > 0 && !workload->rescued
                           ? (double)workload->swap_cost * (1 / settings->swap_limit - 1)
                           : 0;
    return later(settings->turn, earlier((int64_t)stretched, settings->starve_after));
}

static int64_t stay_start(const struct policy_workload *workload)
{
    return later(workload->turn_start, workload->traffic.ready_at);
}

/* How long before the end of its turn a service stops taking requests. */
static int64_t lead(const struct policy_workload *service)
{
    return earlier(2 * service->traffic.typical + 10 * MILLISECOND, service->max_wait / 4);
}

/* The draining that follows `min_stay` is part of it, or the turn would end with every answer paused. */
static int64_t shortest_turn(const struct policy_workload *workload)
{
    return later(grace(workload), workload->min_stay ? workload->min_stay + lead(workload) : 0);
}

int64_t policy_patience(const struct policy *policy, const struct policy_workload *waiter)
{
    return workload_is_service(waiter) ? waiter->max_wait : policy->settings.turn;
}

/*
 * When room must be made for it. A service's requests have waited since it stopped taking them, and will wait for the
 * swap. One whose swaps are too slow for its `max_wait` must still leave the holder some time.
 */
static int64_t deadline(const struct round *round, const struct policy_workload *waiter, int64_t swap)
{
    int64_t whole = policy_patience(round->policy, waiter),
            reserve = workload_is_service(waiter) ? lead(waiter) + MIN_GRACE + 2 * swap : 0;
    return waiter->waiting_since + later(whole - reserve, whole / 4);
}

/* Haste does little for one that others have made very late, and would starve a holder whose shortest turn is short. */
static int64_t leeway(const struct round *round, const struct policy_workload *waiter, int64_t lateness)
{
    return earlier(lateness / 2, policy_patience(round->policy, waiter));
}

/* One that no eviction can serve would otherwise, being overdue, cut every turn short for as long as it waits. */
static bool wants_turn(const struct policy_workload *waiter, size_t gpu)
{
    return workload_queued(waiter) && workload_need(waiter, gpu) && !waiter->stuck && wait_will_end(&waiter->wait);
}

/*
 * By the deadline of the nth in line, the holder and n - 1 others must have had their turns. Each needs its swap and
 * its shortest turn, and they share the rest of the time equally.
 */
static int64_t turn_end(const struct round *round, const struct policy_workload *holder,
                        const struct policy_workload *first, size_t gpu)
{
    int64_t earliest = stay_start(holder) + shortest_turn(holder);
    int64_t start = later(earliest, first->waiting_since), end = NEVER, taken = start, turns = 1;
    for (size_t i = 0; i < round->queue_length; i++) {
        const struct policy_workload *waiter = round->queue[i];
        if (waiter != first && (waiter == holder || !wants_turn(waiter, gpu) || policy_outranks(holder, waiter)))
            continue;
        /* Until it has been swapped in once, the holder's time is the best guess. */
        int64_t swap = waiter->swap_time ? waiter->swap_time : holder->swap_time;
        int64_t slack = deadline(round, waiter, swap) - taken;
        int64_t limit = slack >= 0 ? start + slack / turns : stay_start(holder) + leeway(round, waiter, -slack) / turns;
        if (workload_is_service(waiter) || workload_is_service(holder))
            end = earlier(end, later(limit, start));
        taken += swap + shortest_turn(waiter);
        turns++;
    }
    return end;
}

bool turn_running(struct round *round, const struct policy_workload *workload)
{
    return workload_in_turn(round->policy, workload, round->now) &&
           !round_due(round, workload->turn_start + policy_turn(round->policy, workload));
}

/* A client that goes from one model to the next must not wait for a request that will not come. */
static bool was_done_before(const struct round *round, const struct policy_workload *service,
                            const struct policy_workload *waiter)
{
    int64_t ended = service->traffic.idle_since;
    return ended >= stay_start(service) && ended <= waiter->waiting_since &&
           earlier(service->report.quiet_since, round->now) <= ended + REPORT_LAG;
}

/* Of a workload whose gate is not closed. */
static bool has_paused(struct round *round, const struct policy_workload *workload, const struct policy_workload *rival)
{
    if (workload_has_requests(workload))
        return false;
    if (workload->report.state == STATE_SAVED)
        return true;
    bool answered = workload_is_service(workload) && rival && !policy_outranks(workload, rival) &&
                    was_done_before(round, workload, rival);
    return answered || round_quiet(round, workload, pause_for(workload, rival));
}

bool turn_at_work(struct round *round, const struct policy_workload *workload, const struct policy_workload *rival)
{
    if (workload->held || workload->stopping)
        return false;
    if (workload->waiting || workload->doing == ACTION_RESUME || workload->moving)
        return true;
    if (workload->report.closed)
        return workload->report.wants_wake || workload->traffic.queued;
    /* One that has just been placed is about to. */
    if (!policy_present(round->policy, workload))
        return workload->placed &&
               (workload->traffic.in_flight || round->now < workload->placed_at + round->policy->settings.turn);
    return !has_paused(round, workload, rival);
}

bool policy_at_work(struct policy *policy, const struct policy_workload *workload, int64_t now)
{
    return turn_at_work(&(struct round){.policy = policy, .now = now}, workload, NULL);
}

static enum harm harm_to_busy_service(struct round *round, const struct policy_workload *service,
                                      const struct policy_workload *waiter, size_t gpu)
{
    int64_t end = later(waiter->waiting_since, stay_start(service)) + lead(service);
    if (!policy_outranks(waiter, service)) {
        end = turn_end(round, service, waiter, gpu);
        if (!round_due(round, later(end - lead(service), stay_start(service) + grace(service) / 2)))
            return HARM_FORBIDDEN;
    }
    return service->traffic.in_flight && !round_due(round, end) ? HARM_DRAINING : HARM_PREEMPTED;
}

enum harm turn_harm(struct round *round, const struct policy_workload *holder, const struct policy_workload *waiter,
                    size_t gpu)
{
    if (holder->min_stay && holder->traffic.ready_at && !round_due(round, stay_start(holder) + holder->min_stay))
        return HARM_FORBIDDEN;
    if (has_paused(round, holder, waiter))
        return holder->report.state == STATE_SAVED ? HARM_SAVED : HARM_QUIET;
    if (workload_is_service(holder))
        return harm_to_busy_service(round, holder, waiter, gpu);
    bool in_turn = !policy_outranks(waiter, holder) && turn_running(round, holder) &&
                   !round_due(round, turn_end(round, holder, waiter, gpu));
    return in_turn ? HARM_FORBIDDEN : HARM_PREEMPTED;
}

bool turn_may_be_kept(struct round *round, const struct policy_workload *holder, const struct policy_workload *waiter,
                      enum harm harm)
{
    if (workload_is_service(holder) || harm == HARM_PREEMPTED || policy_outranks(waiter, holder))
        return false;
    return (policy_outranks(holder, waiter) && !holder->report.closed) || turn_running(round, holder);
}
