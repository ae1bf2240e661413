/*
 * Stands in for the daemon, its gateway and its GPUs. It tells the policy what the daemon would, and carries out the
 * policy's actions in simulated time. It chooses nothing: no GPU, no victim and no order.
 */
#include "analysis/replay/replay.h"
#include "analysis/replay/requests.h"
#include "config/service.h"
#include "wire/spec.h"

#include <errno.h>

#define PROGRESS_EVERY 16384 /* events */

/* With requests waiting and nothing done for so long, the policy has failed. */
#define STALL (24 * 60 * MINUTE)

struct service {
    struct policy_workload policy;
    struct policy_report report;
    struct requests requests;
    size_t gpu;
    bool open; /* to new requests */
    bool busy; /* as the policy was last told */
    int64_t opened_at;
    int64_t paused_at; /* NEVER unless it was closed with requests in flight */
    int64_t done_at;   /* of its action; NEVER for a resume that has no room yet */
    int64_t typical;
};

struct world {
    const struct replay_settings *settings;
    struct outcome *outcome;
    struct policy policy;
    struct actions actions;
    int64_t now, acted_at;
    bool contended; /* someone waits, so any request's start or end may matter */
    uint64_t context;
    uint64_t free[POLICY_MAX_GPUS];
    uint64_t loading[POLICY_MAX_GPUS]; /* what resumes are taking, which a reading shows once they have ended */
    size_t count;
    int64_t due[TRACE_MOST_SERVICES];
    struct service services[];
};

size_t replay_tenants(const struct replay_settings *settings)
{
    return excess(settings->card, mover_estimate(settings->card)) /
           (settings->memory + context_estimate(settings->card));
}

static void tell(struct world *world, struct service *service, struct event event)
{
    event.now = world->now;
    event.workload = &service->policy;
    policy_step(&world->policy, &event, NULL);
}

static void report(struct world *world, struct service *service)
{
    service->report.quiet_since =
        service->busy && !service->report.closed ? NEVER : earlier(service->requests.busy_until, service->paused_at);
    service->report.wants_wake = service->paused_at != NEVER;
    tell(world, service, (struct event){.kind = EVENT_REPORT, .report = &service->report});
}

/* Brings its requests up to the present, tells the policy what has changed, and sets when to look again. */
static void tend(struct world *world, struct service *service)
{
    struct requests *requests = &service->requests;
    if (service->open) {
        if (requests_next(requests) <= world->now)
            service->typical += (requests->burst->duration - service->typical) / (service->typical ? 8 : 1);
        requests_admit(requests, service->opened_at, world->now);
    }
    requests_retire(requests, earlier(world->now, service->paused_at));
    bool busy = requests->flight.size > 0;
    int64_t next = requests_next(requests), due = next > world->now ? next : NEVER;
    if (busy != service->busy) {
        service->busy = busy;
        /* A call opens the gate of one that is only saved. */
        if (busy)
            service->report.state = STATE_RUNNING;
        report(world, service);
    }
    struct policy_traffic traffic = {.in_flight = busy,
                                     .queued = next <= world->now,
                                     .idle_since = earlier(requests->busy_until, world->now),
                                     .typical = service->typical,
                                     .ready_at = 1};
    tell(world, service, (struct event){.kind = EVENT_TRAFFIC, .traffic = &traffic});
    if (busy && service->paused_at == NEVER)
        due = service->open ? requests_horizon(requests) : earlier(due, requests->busy_until);
    world->due[service - world->services] = earlier(due, service->done_at);
}

static void set_open(struct world *world, struct service *service, bool open)
{
    if (!open)
        tend(world, service);
    service->open = open;
    service->opened_at = world->now;
    tend(world, service);
}

static uint64_t absent(const struct service *service)
{
    return service->report.use[service->gpu].missing + service->report.use[service->gpu].restore;
}

/* A wake takes its whole time from when all its room is there, even if the policy has let it overlap an eviction. */
static bool begin_loading(struct world *world, struct service *service)
{
    if (world->loading[service->gpu] + absent(service) > world->free[service->gpu])
        return false;
    world->loading[service->gpu] += absent(service);
    service->done_at = world->now + world->settings->wake;
    tend(world, service);
    return true;
}

static void finish_resume(struct world *world, struct service *service)
{
    struct policy_use *use = &service->report.use[service->gpu];
    world->loading[service->gpu] -= absent(service);
    world->free[service->gpu] -= absent(service);
    *use = (struct policy_use){
        .present = true, .movable = use->movable, .resident = use->movable, .fixed = world->context};
    service->report.state = STATE_RUNNING;
    service->report.closed = false;
    int64_t wanted_at = earlier(service->paused_at, requests_next(&service->requests));
    if (wanted_at <= world->now)
        outcome_note_wake(world->outcome, world->settings, world->now - wanted_at);
    if (service->paused_at != NEVER)
        world->outcome->paused += requests_delay(&service->requests, world->now - service->paused_at);
    service->paused_at = NEVER;
}

static void begin_suspend(struct world *world, struct service *service, enum state target)
{
    bool has_bytes = service->report.use[service->gpu].resident > 0;
    service->done_at = world->now + (has_bytes ? world->settings->evict : 0) +
                       (target == STATE_RELEASED ? world->settings->release : 0);
    if (target >= STATE_PARKED && !service->report.closed) {
        set_open(world, service, false);
        service->paused_at = service->busy ? world->now : NEVER;
        service->report.closed = true;
        report(world, service);
    }
    tend(world, service);
}

static enum result finish_suspend(struct world *world, struct service *service)
{
    struct policy_use *use = &service->report.use[service->gpu];
    enum state target = service->policy.target;
    if (target == STATE_SAVED && service->requests.busy_until > service->policy.doing_since)
        return RESULT_BUSY;
    uint64_t bytes =
        target == STATE_RELEASED ? use->resident : lesser(service->policy.evicting[service->gpu], use->resident);
    use->resident -= bytes;
    use->missing += bytes;
    world->free[service->gpu] += bytes;
    if (target == STATE_RELEASED) {
        world->free[service->gpu] += use->fixed;
        use->restore += use->fixed;
        use->fixed = 0;
    }
    service->report.state = (enum state)greater(service->report.state, target);
    for (struct service *other = world->services; bytes && other < world->services + world->count; other++)
        if (other->policy.doing == ACTION_RESUME && other->done_at == NEVER)
            begin_loading(world, other);
    return RESULT_DONE;
}

static void finish(struct world *world, struct service *service)
{
    enum result result = RESULT_DONE;
    if (service->policy.doing == ACTION_RESUME)
        finish_resume(world, service);
    else
        result = finish_suspend(world, service);
    service->done_at = NEVER;
    report(world, service);
    tell(world, service, (struct event){.kind = EVENT_DONE, .result = result});
    /* As in the daemon, what has queued is let in before the next decision. */
    set_open(world, service, !service->report.closed && !policy_leaving(&service->policy));
}

static void move(struct world *world, struct service *service)
{
    struct policy_use use = service->report.use[service->gpu];
    service->report.use[service->gpu] = (struct policy_use){0};
    service->gpu = service->policy.destination[service->gpu];
    service->report.use[service->gpu] = use;
    world->outcome->moves++;
    report(world, service);
}

static int carry_out(struct world *world, const struct action *action, struct error *err)
{
    struct service *service = CONTAINER(action->workload, struct service, policy);
    world->acted_at = world->now;
    if (action->kind == ACTION_MOVE)
        move(world, service);
    else if (action->kind == ACTION_SUSPEND)
        begin_suspend(world, service, action->target);
    else if (!begin_loading(world, service) && !action->overlap)
        return error_set(err, ENOSPC, "the policy overbooked a GPU at %.3f s, which is a bug",
                         clock_seconds(world->now));
    return 0;
}

static int decide(struct world *world, struct error *err)
{
    struct policy_reading readings[POLICY_MAX_GPUS];
    for (size_t gpu = 0; gpu < world->policy.gpu_count; gpu++)
        readings[gpu] = (struct policy_reading){.known = true, .free = world->free[gpu]};
    policy_step(&world->policy, &(struct event){.kind = EVENT_READING, .now = world->now, .readings = readings},
                &world->actions);
    for (size_t i = 0; i < world->actions.count; i++)
        if (carry_out(world, &world->actions.items[i], err) < 0)
            return -1;
    world->contended = false;
    for (struct service *service = world->services; service < world->services + world->count; service++) {
        bool open = !service->report.closed && !policy_leaving(&service->policy);
        if (open != service->open)
            set_open(world, service, open);
        world->contended |= service->policy.waiting;
    }
    if (!world->contended)
        world->acted_at = world->now;
    if (world->now - world->acted_at > STALL + world->settings->wake)
        return error_set(err, EDEADLK, "the policy left a service waiting for a day, which is a bug");
    return 0;
}

/* Each begins released, on the GPU that the policy picks for it. */
static void join(struct world *world, struct service *service, const struct trace_service *from)
{
    uint64_t memory = world->settings->memory;
    service->policy = (struct policy_workload){.idle = service_defaults.route.idle,
                                               .max_wait = service_defaults.max_wait,
                                               .min_stay = service_defaults.min_stay,
                                               .terms = service_defaults.terms,
                                               .expected = memory + world->context};
    service->paused_at = service->done_at = NEVER;
    requests_init(&service->requests, from, &world->outcome->requests);
    uint8_t order[POLICY_MAX_GPUS];
    tell(world, service, (struct event){.kind = EVENT_JOIN});
    policy_place(&world->policy, &service->policy, UINT64_MAX >> (64 - world->policy.gpu_count), 1, 0, order);
    service->gpu = order[0];
    service->report = (struct policy_report){
        .state = STATE_RELEASED, .closed = true, .can_park = true, .can_release = true, .can_move = true};
    service->report.use[service->gpu] =
        (struct policy_use){.present = true, .movable = memory, .missing = memory, .restore = world->context};
    report(world, service);
    tend(world, service);
}

static void world_free(struct world **world)
{
    for (size_t i = 0; i < (*world)->count; i++)
        requests_free(&(*world)->services[i].requests);
    free(*world);
}

static struct world *world_create(const struct trace *trace, const struct replay_settings *settings,
                                  struct outcome *out)
{
    struct world *world = must_calloc(1, sizeof *world + trace->service_count * sizeof(struct service));
    world->settings = settings;
    world->outcome = out;
    world->context = context_estimate(settings->card);
    policy_init(&world->policy);
    world->policy.gpu_count = out->gpus;
    for (size_t gpu = 0; gpu < out->gpus; gpu++) {
        world->policy.gpus[gpu] = (struct policy_gpu){
            .total = settings->card, .dedicated = true, .unavailable = mover_estimate(settings->card)};
        world->free[gpu] = settings->card - mover_estimate(settings->card);
    }
    for (; world->count < trace->service_count; world->count++)
        join(world, &world->services[world->count], &trace->services[world->count]);
    return world;
}

/*
 * As in the daemon, a request costs no decision while nobody waits. Its end only starts the service's idle time, so
 * the policy is asked when that has run out.
 */
static bool advance(struct world *world, struct service *service)
{
    bool was_busy = service->busy;
    tend(world, service);
    if (service->done_at <= world->now) {
        finish(world, service);
        return true;
    }
    if (world->contended || !service->open)
        return was_busy != service->busy || !service->open;
    int64_t idle_at = service->requests.busy_until + service->policy.idle;
    if (!service->busy && requests_next(&service->requests) > idle_at)
        world->actions.next_reading = earlier(world->actions.next_reading, idle_at);
    return false;
}

int replay_policy(const struct trace *trace, const struct replay_settings *settings, size_t gpus, struct outcome *out,
                  struct error *err)
{
    *out = (struct outcome){.gpus = gpus};
    AUTO(world_free) struct world *world = world_create(trace, settings, out);
    for (uint64_t events = 0; out->requests.count < trace->requests; events++) {
        size_t next = replay_soonest(world->due, world->count);
        bool is_reading = world->actions.next_reading < world->due[next];
        world->now = is_reading ? world->actions.next_reading : world->due[next];
        if (world->now == NEVER)
            return error_set(err, EDEADLK, "the policy left requests unanswered, which is a bug");
        if (is_reading && decide(world, err) < 0)
            return -1;
        if (!is_reading && advance(world, &world->services[next]))
            world->actions.next_reading = world->now;
        if (settings->progress && events % PROGRESS_EVERY == 0)
            settings->progress(gpus, (double)earlier(world->now, trace->span) / (double)trace->span);
    }
    return 0;
}
