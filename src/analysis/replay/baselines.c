/* What teams do without gpudoze. Neither way ever lacks a card, so each service can be followed by itself. */
#include "analysis/replay/replay.h"
#include "analysis/replay/requests.h"

void replay_dedicated(const struct trace *trace, struct outcome *out)
{
    *out = (struct outcome){.gpus = trace->service_count};
    waits_add(&out->requests, 0, trace->requests);
}

/* Serves the requests of its next warm spell, and returns when that ends. */
static int64_t stay_warm(struct requests *requests, int64_t start, int64_t linger)
{
    int64_t opened = requests_next(requests) + start;
    for (int64_t until = opened; requests_next(requests) <= until; until = requests_horizon(requests) + linger) {
        requests_admit(requests, opened, until);
        requests_retire(requests, until);
    }
    requests_retire(requests, NEVER);
    return requests->busy_until + linger;
}

struct timer {
    int64_t start, linger;
    uint64_t *found; /* for each n, how many cold starts found n GPUs full */
};

static void run_timer(const struct trace *trace, const struct replay_settings *settings, struct timer timer,
                      struct outcome *out)
{
    AUTO(memory_free) struct requests *all = must_calloc(trace->service_count, sizeof *all);
    int64_t due[TRACE_MOST_SERVICES] = {NEVER}, now = 0;
    bool is_warm[TRACE_MOST_SERVICES] = {0};
    size_t warm = 0, tenants = replay_tenants(settings);
    *out = (struct outcome){0};
    for (size_t i = 0; i < trace->service_count; i++) {
        requests_init(&all[i], &trace->services[i], &out->requests);
        due[i] = requests_next(&all[i]);
    }
    for (size_t next; next = replay_soonest(due, trace->service_count), due[next] != NEVER;) {
        size_t gpus = (warm + tenants - 1) / tenants;
        out->gpus = greater(out->gpus, gpus);
        out->warm_hours += (double)gpus * clock_seconds(earlier(due[next], trace->span) - now) / 3600;
        now = earlier(due[next], trace->span);
        is_warm[next] = !is_warm[next];
        if (is_warm[next]) {
            timer.found[warm++ / tenants]++;
            outcome_note_wake(out, settings, timer.start);
            due[next] = stay_warm(&all[next], timer.start, timer.linger);
        } else {
            warm--;
            due[next] = requests_next(&all[next]);
        }
    }
    for (size_t i = 0; i < trace->service_count; i++)
        requests_free(&all[i]);
}

void replay_keep_warm(const struct trace *trace, const struct replay_settings *settings, struct outcome *out)
{
    uint64_t found[TRACE_MOST_SERVICES] = {0};
    run_timer(trace, settings, (struct timer){settings->cold_start, settings->keep_warm, found}, out);
}

size_t replay_estimate(const struct trace *trace, const struct replay_settings *settings)
{
    uint64_t found[TRACE_MOST_SERVICES] = {0};
    AUTO(memory_free) struct outcome *ideal = must_calloc(1, sizeof *ideal);
    run_timer(trace, settings, (struct timer){settings->wake, 0, found}, ideal);
    size_t gpus = ideal->gpus;
    double allowed = (double)ideal->wakes.count * settings->objective.late_share / 4;
    for (uint64_t crowded = 0; gpus > 1 && (double)(crowded += found[gpus - 1]) <= allowed;)
        gpus--;
    return gpus;
}
