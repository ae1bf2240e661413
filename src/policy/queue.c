/* Serves the workloads that wait for memory, in the order of their tickets. */
#include "policy/round.h"

/* Outside programs send no events, so a card is read this often while anyone waits for it. */
#define READING_INTERVAL (50 * MILLISECOND)

/* The driver frees a process's memory some time after the process has left every list. */
#define HOPELESS_AFTER SECOND

/* Refusals by the driver, with nothing left to evict, after which its answer goes to the program. */
#define FINAL_FAILURES 3

/* One GPU as the waiters so far have left it. */
struct card {
    uint64_t room;  /* free and not promised */
    uint64_t spare; /* what can be given away without delaying an earlier waiter */
    bool promised;
    bool restoring;
    bool blocked; /* an earlier waiter is having room made */
};

/* What one waiter needs from one GPU. */
struct claim {
    uint64_t need;
    uint64_t want; /* with a margin for what the driver allocates unasked */
    uint64_t keep; /* what it has on the card already, which the turn that a resume begins will keep from others */
    struct reach reach;
};

static bool needs_resume(const struct policy_workload *workload)
{
    return workload->report.closed || (workload->resume_asked && workload->report.state != STATE_RUNNING);
}

static bool wants_to_run(const struct policy_workload *workload)
{
    return workload->report.wants_wake || workload->resume_asked || workload->traffic.queued;
}

static bool is_waiter(const struct policy *policy, const struct policy_workload *workload)
{
    if (workload->held)
        return false;
    for (size_t gpu = 0; gpu < policy->gpu_count; gpu++)
        if (workload->report.use[gpu].asked)
            return true;
    return needs_resume(workload) && wants_to_run(workload);
}

uint64_t policy_demand(const struct policy *policy, size_t gpu)
{
    uint64_t bytes = 0;
    const struct policy_workload *workload;
    TAILQ_FOREACH (workload, &policy->workloads, link)
        if (workload->doing == ACTION_NONE && is_waiter(policy, workload))
            bytes += workload_need(workload, gpu);
    return bytes;
}

static int by_ticket(const void *a, const void *b)
{
    uint64_t first = (*(struct policy_workload *const *)a)->ticket;
    uint64_t second = (*(struct policy_workload *const *)b)->ticket;
    return (first > second) - (first < second);
}

static size_t line_up(struct round *round, struct policy_workload **queue)
{
    size_t count = 0;
    struct policy_workload *workload;
    TAILQ_FOREACH (workload, &round->policy->workloads, link) {
        if (workload->doing == ACTION_NONE && !needs_resume(workload))
            workload->resume_asked = false;
        /* Between its attempts it leaves the queue, so that nobody is kept off the card for it. */
        bool waits =
            is_waiter(round->policy, workload) && (!workload->broken || round_due(round, workload->resumes.retry_at));
        if (waits && !workload->waiting) {
            if (!workload_in_turn(round->policy, workload, round->now))
                workload->ticket = ++round->policy->tickets;
            workload->waiting_since = round->now;
            workload->hopeless_since = NEVER;
        }
        workload->waiting = waits;
        workload->wait = (struct policy_wait){0};
        workload->draining = false;
        if (workload_queued(workload))
            queue[count++] = workload;
    }
    qsort((void *)queue, count, sizeof(struct policy_workload *), by_ticket);
    return count;
}

static void card_promise(struct card *card, uint64_t bytes)
{
    card->room = excess(card->room, bytes);
    card->promised |= bytes > 0;
}

static struct card card_survey(const struct round *round, size_t gpu)
{
    struct card card = {.room = round->readings[gpu].free, .spare = UINT64_MAX};
    const struct policy_workload *workload;
    TAILQ_FOREACH (workload, &round->policy->workloads, link) {
        card_promise(&card, workload_committed(workload, gpu));
        if (workload->report.use[gpu].present)
            card.restoring |=
                workload->report.holds_card || (workload->doing == ACTION_RESUME && workload->report.use[gpu].restore);
    }
    return card;
}

static bool alone(const struct round *round, const struct policy_workload *waiter, size_t gpu)
{
    const struct policy_workload *other;
    TAILQ_FOREACH (other, &round->policy->workloads, link)
        if (other != waiter && other->report.use[gpu].present && other->report.state != STATE_RELEASED)
            return false;
    return !round->readings[gpu].outsiders;
}

/* Whether waiting cannot help it, and the driver's refusal is all that is left. */
static bool doomed(const struct round *round, const struct policy_workload *waiter, size_t gpu)
{
    return waiter == round->loser || (waiter->stuck && alone(round, waiter, gpu));
}

static uint64_t margin(const struct round *round, const struct policy_workload *waiter, size_t gpu)
{
    /* Each refusal shows that the driver needs more than the card's reading suggests. */
    return round->policy->gpus[gpu].total / 128 * (1 + lesser(waiter->report.failures + waiter->resumes.failures, 15));
}

static struct claim claim_make(struct round *round, const struct policy_workload *waiter, size_t gpu)
{
    struct claim claim = {.need = workload_need(waiter, gpu)};
    claim.keep = needs_resume(waiter) ? evict_parkable(waiter, gpu) : 0;
    if (claim.need == 0)
        return claim;
    claim.reach = evict_reach(round, waiter, gpu);
    /* An ask that cannot be met must not keep the workload from running, or from getting its refusal. */
    if (claim.need > claim.reach.most && needs_resume(waiter) && (wants_to_run(waiter) || doomed(round, waiter, gpu)))
        claim.need = workload_absent(waiter, gpu);
    uint64_t ceiling = claim.need <= claim.reach.parking ? claim.reach.parking : claim.reach.most;
    if (claim.need)
        claim.want = greater(claim.need, lesser(claim.need + margin(round, waiter, gpu), ceiling));
    return claim;
}

static void grant(struct round *round, struct policy_workload *waiter, bool last, bool ahead)
{
    /* A turn stands still while its owner waits. Passing an earlier waiter earns no new one. */
    if (workload_in_turn(round->policy, waiter, waiter->waiting_since))
        waiter->turn_start += round->now - waiter->waiting_since;
    else if (!ahead || !waiter->had_turn)
        waiter->turn_start = round->now;
    waiter->had_turn = true;
    waiter->waiting = false;
    waiter->busy_at = round->now;
    round_act(round, (struct action){.kind = ACTION_GRANT, .workload = waiter, .last = last});
}

static void admit(struct round *round, struct policy_workload *waiter, struct card *cards, const struct claim *claims,
                  bool overlap)
{
    bool last = false, ahead = false, in_part = false;
    for (size_t gpu = 0; gpu < round->policy->gpu_count; gpu++) {
        const struct claim *claim = &claims[gpu];
        in_part |= claim->need < workload_need(waiter, gpu);
        cards[gpu].spare = excess(cards[gpu].spare, claim->need + claim->keep);
        if (claim->need == 0)
            continue;
        card_promise(&cards[gpu], claim->need);
        cards[gpu].restoring |= waiter->report.use[gpu].restore > 0;
        ahead |= cards[gpu].blocked;
        last |= waiter->report.failures >= FINAL_FAILURES && claim->reach.most <= round->readings[gpu].free &&
                alone(round, waiter, gpu);
    }
    /* It never stops waiting, and with its old ticket would come back first after every eviction. */
    if (in_part)
        waiter->ticket = ++round->policy->tickets;
    if (needs_resume(waiter))
        round_act(round, (struct action){.kind = ACTION_RESUME, .workload = waiter, .overlap = overlap});
    else
        grant(round, waiter, last, ahead);
}

/* Memory on its way in is counted both as free and as promised, so a card in that state is no ground for hope. */
static void take_hope(struct policy_workload *waiter, const struct card *card)
{
    if (!card->promised)
        waiter->hopeless_since = NEVER;
}

/* No eviction can meet the claim. The waiter steps aside, and gets the driver's refusal if it stays doomed. */
static void step_aside(struct round *round, struct policy_workload *waiter, size_t gpu, struct card *card,
                       const struct claim *claim)
{
    bool outsiders = round->readings[gpu].outsiders;
    bool pointless = !needs_resume(waiter) && !card->restoring && doomed(round, waiter, gpu);
    if (!pointless)
        take_hope(waiter, card);
    else if (waiter->hopeless_since == NEVER)
        waiter->hopeless_since = round->now;
    if (pointless && round_due(round, waiter->hopeless_since + HOPELESS_AFTER)) {
        card_promise(card, claim->need);
        grant(round, waiter, true, true);
    } else {
        waiter->wait = (struct policy_wait){outsiders ? WAIT_OUTSIDE : WAIT_IMMOVABLE, gpu, claim->need};
    }
}

static enum wait_cause obstacle(const struct policy_use *use, const struct card *card, const struct claim *claim)
{
    if (card->restoring && claim->need)
        return WAIT_RESTORE;
    /* A restore that falls short is fatal, so it starts only when no other allocation is under way. */
    if (card->promised && use->restore)
        return WAIT_TURN;
    return claim->want > card->room || claim->need + claim->keep > card->spare ? WAIT_TURN : WAIT_NONE;
}

/* Returns whether the waiter can start to come in while its victims go out. */
static bool make_room(struct round *round, struct policy_workload *waiter, struct card *cards,
                      const struct claim *claims)
{
    bool overlap = needs_resume(waiter) && waiter->resumes.retry_at <= round->now;
    for (size_t gpu = 0; gpu < round->policy->gpu_count; gpu++) {
        const struct claim *claim = &claims[gpu];
        struct card *card = &cards[gpu];
        const struct policy_use *use = &waiter->report.use[gpu];
        bool coming = claim->need && !card->blocked && evict_for(round, waiter, gpu, claim->want, claim->reach);
        overlap &= !use->restore && (coming ? !card->promised && !card->restoring : !obstacle(use, card, claim));
        if (claim->need == 0)
            continue;
        card->blocked = true;
        uint64_t unclaimed = excess(claim->reach.parking, claim->want + claim->reach.later);
        bool restore_is_next = use->restore && claim->want <= round->readings[gpu].free;
        card->spare = restore_is_next ? 0 : lesser(card->spare, unclaimed);
    }
    return overlap && waiter->doing == ACTION_NONE;
}

static void serve(struct round *round, struct policy_workload *waiter, struct card *cards)
{
    struct claim claims[POLICY_MAX_GPUS];
    struct policy_wait wait = {0};
    for (size_t gpu = 0; gpu < round->policy->gpu_count; gpu++) {
        claims[gpu] = claim_make(round, waiter, gpu);
        if (claims[gpu].need && !round->readings[gpu].known) {
            waiter->wait = (struct policy_wait){WAIT_NO_READING, gpu, claims[gpu].need};
            return;
        }
        if (claims[gpu].need > claims[gpu].reach.most) {
            step_aside(round, waiter, gpu, &cards[gpu], &claims[gpu]);
            return;
        }
        enum wait_cause cause = obstacle(&waiter->report.use[gpu], &cards[gpu], &claims[gpu]);
        if (cause && !wait.cause)
            wait = (struct policy_wait){cause, gpu, claims[gpu].need};
    }
    take_hope(waiter, &cards[wait.gpu]);
    waiter->wait = wait;
    if (!wait.cause && (!needs_resume(waiter) || round_due(round, waiter->resumes.retry_at)))
        admit(round, waiter, cards, claims, false);
    else if (make_room(round, waiter, cards, claims))
        admit(round, waiter, cards, claims, true);
}

/* One that is being stopped may need memory to finish its requests. It cannot queue behind those who wait for that. */
void queue_serve_leaver(struct round *round, struct policy_workload *leaver)
{
    bool asks = false, restoring = false;
    for (size_t gpu = 0; gpu < round->policy->gpu_count; gpu++) {
        asks |= leaver->report.use[gpu].asked > 0;
        restoring |= leaver->report.use[gpu].asked && card_survey(round, gpu).restoring;
    }
    if (asks && !restoring)
        round_act(round, (struct action){.kind = ACTION_GRANT, .workload = leaver, .last = true});
}

void queue_serve(struct round *round)
{
    struct policy_workload *queue[POLICY_MAX_WORKLOADS];
    size_t count = line_up(round, queue);
    if (count == 0)
        return;
    round->queue = queue;
    round->queue_length = count;
    round->loser = deadlock_survey(round);
    struct card cards[POLICY_MAX_GPUS];
    for (size_t gpu = 0; gpu < round->policy->gpu_count; gpu++)
        cards[gpu] = card_survey(round, gpu);
    for (size_t i = 0; i < count; i++) {
        /* An earlier waiter may just have had it evicted. */
        if (queue[i]->doing == ACTION_NONE)
            serve(round, queue[i], cards);
        if (queue[i]->wait.cause)
            round_due(round, round->now + READING_INTERVAL);
    }
    round->queue = NULL;
}
