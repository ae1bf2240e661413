#include "ramp/ramp.h"

#include "base/units.h"
#include "ramp/copy.h"
#include "ramp/presence.h"

#include <errno.h>

#define LOOK_EVERY (100 * MILLISECOND)
#define START_PATIENCE (15 * MINUTE)
#define LONGEST_LOADING (5 * MINUTE)
/* Of the objective's time: a sender that is later than this is a part of the result. */
#define LATENESS_NOTED 10

struct tenant {
    const char *name;
    const struct server *server; /* NULL for a copy */
    struct copy copy;
    struct presence before; /* at the start of the step; without its text */
    bool noted, noted_idle;
};

struct ramp {
    const struct ramp_plan *plan;
    const struct ramp_calls *calls;
    struct arena *arena;
    struct load *load;
    json_t *status;
    int gpu;
    uint64_t target_gpus;
    size_t tenant_count;
    struct tenant tenants[LOAD_MOST_QUERIES]; /* the target first */
    struct step step;
};

#define TENANTS_EACH(item, ramp) \
    for (struct tenant *item = (ramp)->tenants; (item) < (ramp)->tenants + (ramp)->tenant_count; (item)++)

__attribute__((format(printf, 3, 4))) static void note(struct ramp *ramp, enum verdict verdict, const char *format, ...)
{
    AUTO(buffer_free) struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    words_add(&ramp->step.notes, ramp->arena, buffer_span(&text));
    ramp->step.verdict = (enum verdict)greater(ramp->step.verdict, verdict);
}

static void show(const struct ramp *ramp, const char *doing, const char *object, const char *detail)
{
    char phase[200];
    snprintf(phase, sizeof phase, "step %u: %s %s", ramp->step.co_tenants, doing, object);
    ramp->calls->progress(phase, detail);
}

/* Lets some time pass, and sees what has become of the tenants. */
static int look(struct ramp *ramp, int64_t pause, struct error *err)
{
    clock_sleep(pause);
    if (*ramp->calls->interrupted)
        return error_set(err, EINTR, "interrupted");
    TENANTS_EACH (tenant, ramp) {
        AUTO(buffer_free) struct buffer how = {0};
        if (copy_ended(&tenant->copy, &how))
            note(ramp, VERDICT_ENDED, "%s has ended, but must run until it is stopped: %s", tenant->name,
                 buffer_string(&how));
    }
    json_decref(STEAL(ramp->status));
    return ramp->calls->status(&ramp->status, err);
}

static struct presence presence_of(const struct ramp *ramp, const struct tenant *tenant)
{
    if (tenant->server && !tenant->server->is_service)
        return (struct presence){0};
    return presence_read(ramp->status, tenant->name, tenant->server != NULL);
}

static int choose_gpu(struct ramp *ramp, struct error *err)
{
    size_t count = json_array_size(json_object_get(ramp->status, "gpus"));
    uint64_t used = ramp->target_gpus = presence_of(ramp, ramp->tenants).gpus;
    const char *name = ramp->tenants->name;
    int gpu = ramp->plan->gpu >= 0 ? ramp->plan->gpu : used ? __builtin_ctzll(used) : count == 1 ? 0 : -1;
    if (gpu < 0)
        return error_set(err, EINVAL, "cannot tell which of the %zu GPUs %.100s uses: say it with --gpu", count, name);
    if ((size_t)gpu >= count)
        return error_set(err, EINVAL, "--gpu: there is no GPU %d: see 'gpudoze ps'", gpu);
    if (used && !(used >> gpu & 1))
        return error_set(err, EINVAL, "--gpu: %s is on GPU %d, not on GPU %d", name, __builtin_ctzll(used), gpu);
    ramp->gpu = gpu;
    return 0;
}

static int add_server(struct ramp *ramp, struct tenant *tenant, const struct server *server, struct error *err)
{
    *tenant = (struct tenant){.name = server->name, .server = server};
    show(ramp, "waiting for a first answer from", server->name, "");
    if (query_try(&server->query, START_PATIENCE, ramp->calls->interrupted, err) < 0)
        return error_wrap(err, "the first request has failed");
    load_add(ramp->load, &server->query);
    return look(ramp, 0, err);
}

static int add_copy(struct ramp *ramp, struct tenant *tenant, unsigned number, struct error *err)
{
    char name[32];
    snprintf(name, sizeof name, "ramp-%d-%u", getpid(), number);
    *tenant = (struct tenant){.name = arena_copy(ramp->arena, span_of(name))};
    const char *uuid = json_text(json_array_get(json_object_get(ramp->status, "gpus"), (size_t)ramp->gpu), "uuid");
    if (copy_start(&tenant->copy, name, number, &ramp->plan->copied, uuid, err) < 0)
        return -1;
    for (int64_t began = clock_now(); ramp->step.verdict != VERDICT_ENDED;) {
        struct presence presence = presence_of(ramp, tenant);
        if (presence.gpus || presence.waiting)
            return 0;
        if (clock_now() - began > START_PATIENCE)
            return error_set(err, ETIMEDOUT, "%s has not used the GPU in %s", name, duration_text(START_PATIENCE));
        show(ramp, "waiting for a first CUDA call from", name, "");
        if (look(ramp, LOOK_EVERY, err) < 0)
            return -1;
    }
    /* That says nothing about sharing. */
    return number == 1 ? error_set(err, ECHILD, "%s", ramp->step.notes.items[0]) : 0;
}

static int add_tenant(struct ramp *ramp, struct error *err)
{
    const struct ramp_plan *plan = ramp->plan;
    size_t index = ramp->tenant_count++;
    struct tenant *tenant = &ramp->tenants[index];
    ramp->step = (struct step){.co_tenants = (unsigned)index};
    if ((index < plan->server_count ? add_server(ramp, tenant, &plan->servers[index], err)
                                    : add_copy(ramp, tenant, (unsigned)(index - plan->server_count + 1), err)) < 0)
        return -1;
    ramp->step.added = index ? tenant->name : NULL;
    return index ? 0 : choose_gpu(ramp, err);
}

static void check_tenants(struct ramp *ramp)
{
    TENANTS_EACH (tenant, ramp) {
        AUTO(buffer_free) struct buffer how = {0};
        struct presence now = presence_of(ramp, tenant);
        uint64_t gpus = tenant == ramp->tenants && !ramp->target_gpus ? 0 : UINT64_C(1) << ramp->gpu;
        if (!tenant->noted && (tenant->noted = presence_displaced(&now, &tenant->before, gpus, &how)))
            note(ramp, VERDICT_DISPLACED, "%s %s", tenant->name, buffer_string(&how));
        if (!tenant->server && now.idle && !tenant->noted && !tenant->noted_idle) {
            tenant->noted_idle = true;
            note(ramp, VERDICT_HOLDS, "%s was idle, and only took memory", tenant->name);
        }
    }
}

static int warm_up(struct ramp *ramp, struct error *err)
{
    uint64_t peak = 0;
    int64_t began = clock_now(), end = began + ramp->plan->warmup;
    while (clock_now() < end && ramp->step.verdict != VERDICT_ENDED) {
        /* A newcomer that is still taking memory is loading, not yet working. */
        uint64_t bytes = presence_of(ramp, &ramp->tenants[ramp->tenant_count - 1]).bytes;
        if (bytes > peak)
            end = earlier(clock_now(), began + LONGEST_LOADING) + ramp->plan->warmup;
        peak = greater(peak, bytes);
        show(ramp, "warming up for", duration_text(ramp->plan->warmup), "");
        if (look(ramp, LOOK_EVERY, err) < 0)
            return -1;
    }
    TENANTS_EACH (tenant, ramp) {
        tenant->before = presence_of(ramp, tenant);
        tenant->before.waiting = NULL;
        tenant->noted = tenant->noted_idle = false;
    }
    /* Replicas that the load alone has called for belong to the baseline. */
    ramp->tenants->before.gpus = ramp->step.co_tenants ? ramp->target_gpus : UINT64_MAX;
    return 0;
}

static int measure(struct ramp *ramp, struct error *err)
{
    const struct ramp_plan *plan = ramp->plan;
    if (ramp->step.verdict == VERDICT_ENDED)
        return 0;
    load_measure(ramp->load, plan->requests);
    for (size_t left; (left = load_unfinished(ramp->load));) {
        char detail[64];
        snprintf(detail, sizeof detail, ": %zu of %zu requests", plan->requests - left, plan->requests);
        show(ramp, "measuring for", duration_text((int64_t)((double)plan->requests * SECOND / plan->rate)), detail);
        if (look(ramp, LOOK_EVERY, err) < 0)
            return -1;
        if (ramp->step.verdict == VERDICT_ENDED)
            return 0;
        check_tenants(ramp);
    }
    if (!ramp->step.co_tenants)
        ramp->target_gpus |= presence_of(ramp, ramp->tenants).gpus;
    ramp->step.figure_count = lesser(ramp->tenant_count, plan->server_count);
    ramp->step.figures = arena_allocate(ramp->arena, ramp->step.figure_count, sizeof(struct figures));
    for (size_t i = 0; i < ramp->step.figure_count; i++)
        ramp->step.figures[i] = load_take(ramp->load, i);
    return 0;
}

static void judge_server(struct ramp *ramp, const struct server *server, const struct figures *figures)
{
    const struct objective *objective = &server->objective;
    int64_t time = figures_percentile(figures, ramp->plan->judged, objective->late_share);
    double percentile = 100 * (1 - objective->late_share);
    if (figures->errors)
        note(ramp, time == NEVER ? VERDICT_MISSES : VERDICT_HOLDS, "%zu of the requests to %s failed; the first: %s",
             figures->errors, server->name, figures->failure);
    if (time != NEVER && objective->limit && time > objective->limit)
        note(ramp, VERDICT_MISSES, "p%g of %s is %s, above %s", percentile, server->name, duration_text(time),
             duration_text(objective->limit));
}

static void judge(struct ramp *ramp, struct ramp_result *result)
{
    const struct ramp_plan *plan = ramp->plan;
    const struct step *step = &ramp->step;
    for (size_t i = 0; i < step->figure_count; i++)
        judge_server(ramp, &plan->servers[i], &step->figures[i]);
    if (step->figure_count) {
        const struct objective *objective = &plan->servers->objective;
        int64_t lateness = figures_percentile(step->figures, MOMENT_SENT, objective->late_share);
        if (lateness > objective->limit / LATENESS_NOTED)
            note(ramp, VERDICT_HOLDS, "ramp itself was short of CPU: the times include %s for sending late",
                 duration_text(lateness));
        if (result->p95_leaves < 0 && figures_percentile(step->figures, plan->judged, 0.05) > objective->limit)
            result->p95_leaves = (int)step->co_tenants;
        if (result->p99_leaves < 0 && figures_percentile(step->figures, plan->judged, 0.01) > objective->limit)
            result->p99_leaves = (int)step->co_tenants;
    }
    result->gpu = ramp->gpu;
    result->steps++;
    if (result->first_failure == VERDICT_HOLDS && (result->first_failure = step->verdict) == VERDICT_HOLDS)
        result->most = (int)step->co_tenants;
}

/* Past the first miss, it goes on only to find where p95 leaves, and only while there is something to measure. */
static bool is_over(const struct ramp *ramp, const struct ramp_result *result)
{
    bool displaced = false;
    for (size_t i = 0; i < ramp->tenant_count; i++)
        displaced |= ramp->tenants[i].noted;
    if (displaced || result->most < 0 || ramp->step.verdict == VERDICT_ENDED || ramp->tenant_count > ramp->plan->most)
        return true;
    return result->first_failure != VERDICT_HOLDS &&
           (result->p95_leaves >= 0 || ramp->plan->requests < requests_needed(0.05));
}

static void ramp_free(struct ramp *ramp)
{
    TENANTS_EACH (tenant, ramp)
        copy_dismiss(&tenant->copy);
    load_stop(&ramp->load);
    TENANTS_EACH (tenant, ramp)
        copy_await_end(&tenant->copy);
    json_decref(ramp->status);
    arena_drop(&ramp->arena);
}

int ramp_run(const struct ramp_plan *plan, const struct ramp_calls *calls, struct ramp_result *result,
             struct error *err)
{
    AUTO(ramp_free) struct ramp ramp = {.plan = plan, .calls = calls, .arena = arena_create()};
    *result = (struct ramp_result){.gpu = -1, .most = -1, .p95_leaves = -1, .p99_leaves = -1};
    if (load_start(plan->rate, plan->timeout, &ramp.load, err) < 0)
        return -1;
    do {
        if (add_tenant(&ramp, err) < 0 || warm_up(&ramp, err) < 0 || measure(&ramp, err) < 0)
            return -1;
        judge(&ramp, result);
        calls->step(&ramp.step, calls->context);
        for (size_t i = 0; i < ramp.step.figure_count; i++)
            figures_free(&ramp.step.figures[i]);
    } while (!is_over(&ramp, result));
    return 0;
}
