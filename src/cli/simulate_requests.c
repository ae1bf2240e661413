#include "analysis/replay/replay.h"
#include "base/price.h"
#include "base/units.h"
#include "cli/progress.h"
#include "cli/simulate.h"
#include "wire/spec.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

#define LONGEST_SETTING (MINUTE * 60 * 24)

struct question {
    struct trace_options trace;
    struct replay_settings settings;
    size_t gpus; /* 0 for the fewest */
    double rate; /* below 0 if unknown */
};

enum { GPUDOZE, DEDICATED, KEEP_WARM, WAYS };

static const struct {
    const char *key, *title;
} ways[] = {{"gpudoze", "gpudoze"}, {"dedicated", "dedicated cards"}, {"keep_warm", "keep-warm timer"}};

static const struct {
    const char *key;
    double late_share;
} percentiles[] = {{"p50", 0.5}, {"p95", 0.05}, {"p99", 0.01}, {"p999", 0.001}, {"max", 0}};

static const char *flag_or(const struct invocation *invocation, const char *name, const char *otherwise)
{
    return flag(invocation, name) ? flag(invocation, name) : otherwise;
}

static int read_times(const struct invocation *invocation, struct question *question, struct error *err)
{
    struct replay_settings *settings = &question->settings;
    const struct {
        const char *name, *otherwise;
        int64_t *time, least;
    } times[] = {
        {"request", DEFAULT_REQUEST, &question->trace.request, MILLISECOND},
        {"wake", DEFAULT_WAKE, &settings->wake, MILLISECOND},
        {"evict", DEFAULT_EVICT, &settings->evict, 0},
        {"release", DEFAULT_RELEASE, &settings->release, 0},
        {"keep-warm", DEFAULT_KEEP_WARM, &settings->keep_warm, 0},
        {"cold-start", DEFAULT_COLD_START, &settings->cold_start, 0},
    };
    for (size_t i = 0; i < COUNT(times); i++) {
        if (duration_parse(flag_or(invocation, times[i].name, times[i].otherwise), times[i].time, err) < 0)
            return error_wrap(err, "--%s", times[i].name);
        if (*times[i].time < times[i].least || *times[i].time > LONGEST_SETTING)
            return error_set(err, ERANGE, "--%s must be from %s to a day", times[i].name,
                             times[i].least ? "1 ms" : "0");
    }
    if (objective_parse(flag_or(invocation, "slo", DEFAULT_SLO), &settings->objective, err) < 0)
        return error_wrap(err, "--slo");
    if (!question->gpus && settings->wake > settings->objective.limit)
        return error_set(err, EINVAL,
                         "no number of GPUs can end a wake of %s within %s; allow longer with --slo, or give --gpus",
                         duration_text(settings->wake), duration_text(settings->objective.limit));
    return 0;
}

static int read_sizes(const struct invocation *invocation, struct replay_settings *settings, struct error *err)
{
    if (size_parse(flag_or(invocation, "card", DEFAULT_CARD), &settings->card, err) < 0)
        return error_wrap(err, "--card");
    if (settings->card < 4 * GIB || settings->card > 4096 * GIB)
        return error_set(err, ERANGE, "--card is %s, but must be from 4 GiB to 4 TiB", size_text(settings->card));
    settings->memory = spec_shown(&(struct spec){0}, settings->card);
    if (flag(invocation, "memory") && size_parse(flag(invocation, "memory"), &settings->memory, err) < 0)
        return error_wrap(err, "--memory");
    if (!settings->memory || !replay_tenants(settings))
        return error_set(err, ENOSPC,
                         "--memory is %s, but must be above 0 and leave room for contexts on a --card of %s; leave it "
                         "out for a whole card",
                         size_text(settings->memory), size_text(settings->card));
    return 0;
}

static int read_question(const struct invocation *invocation, struct question *question, struct error *err)
{
    const char *gpus = flag(invocation, "gpus"), *rate = flag(invocation, "rate");
    question->gpus = gpus && !gpus[strspn(gpus, "0123456789")] ? strtoull(gpus, NULL, 10) : 0;
    if (gpus && (!question->gpus || question->gpus > POLICY_MAX_GPUS))
        return error_set(err, ERANGE, "--gpus is '%.40s', but must be from 1 to %d, the most that one daemon manages",
                         gpus, POLICY_MAX_GPUS);
    struct price price = {.amount = -1};
    if (rate && price_parse(rate, &price, err) < 0)
        return error_wrap(err, "--rate");
    question->rate = price.amount;
    return read_times(invocation, question, err) < 0 ? -1 : read_sizes(invocation, &question->settings, err);
}

static void show_progress(size_t gpus, double done)
{
    progress_show("replaying on %zu GPUs: %.0f%%", gpus, 100 * done);
}

static double gpu_hours(const struct trace *trace, const struct outcome *outcome)
{
    return (double)outcome->gpus * clock_seconds(trace->span) / 3600;
}

static double fewer(const struct outcome *outcomes, size_t than)
{
    return (double)outcomes[than].gpus / (double)outcomes[GPUDOZE].gpus;
}

static double in_time_pct(const struct outcome *outcome)
{
    return 100 - 100 * (double)outcome->late_wakes / (double)greater(outcome->wakes.count, 1);
}

static json_t *waits_json(const struct waits *waits)
{
    json_t *json = json_object();
    for (size_t i = 0; i < COUNT(percentiles); i++)
        json_object_set_new(json, percentiles[i].key,
                            waits->count ? json_real(clock_seconds(waits_percentile(waits, percentiles[i].late_share)))
                                         : json_null());
    return json;
}

static json_t *cost_json(const struct question *question, double hours)
{
    return question->rate < 0 ? json_null() : json_real(hours * question->rate);
}

static json_t *outcome_json(const struct question *question, const struct trace *trace, const struct outcome *outcome)
{
    return json_pack("{sI sf so sI sf sb so so}", "gpus", (json_int_t)outcome->gpus, "gpu_hours",
                     gpu_hours(trace, outcome), "cost", cost_json(question, gpu_hours(trace, outcome)), "wakes",
                     (json_int_t)outcome->wakes.count, "wakes_in_time_pct", in_time_pct(outcome), "meets_slo",
                     outcome_meets(outcome, &question->settings), "wake_seconds", waits_json(&outcome->wakes),
                     "wait_seconds", waits_json(&outcome->requests));
}

static json_t *assumptions_json(const struct question *question)
{
    const struct replay_settings *settings = &question->settings;
    return json_pack("{sf sf sf sf sf sf sI sI s{sf sf} so sI}", "request_seconds",
                     clock_seconds(question->trace.request), "wake_seconds", clock_seconds(settings->wake),
                     "evict_seconds", clock_seconds(settings->evict), "release_seconds",
                     clock_seconds(settings->release), "keep_warm_seconds", clock_seconds(settings->keep_warm),
                     "cold_start_seconds", clock_seconds(settings->cold_start), "card", (json_int_t)settings->card,
                     "memory", (json_int_t)settings->memory, "slo", "percentile",
                     100 - 100 * settings->objective.late_share, "seconds", clock_seconds(settings->objective.limit),
                     "rate", cost_json(question, 1), "seed", (json_int_t)question->trace.seed);
}

static void print_as_json(const struct question *question, const struct trace *trace, const struct outcome *outcomes)
{
    json_auto_t *json =
        json_pack("{sb s{sI sI sf sb sb} so}", "simulated", true, "trace", "services", (json_int_t)trace->service_count,
                  "requests", (json_int_t)trace->requests, "seconds", clock_seconds(trace->span), "drawn", trace->drawn,
                  "has_durations", trace->timed, "assumptions", assumptions_json(question));
    for (size_t way = 0; way < WAYS; way++)
        json_object_set_new(json, ways[way].key, outcome_json(question, trace, &outcomes[way]));
    json_object_update_new(json_object_get(json, ways[GPUDOZE].key),
                           json_pack("{sf sI sI}", "times_fewer", fewer(outcomes, DEDICATED), "moves",
                                     (json_int_t)outcomes[GPUDOZE].moves, "paused_requests",
                                     (json_int_t)outcomes[GPUDOZE].paused));
    json_object_update_new(json_object_get(json, ways[KEEP_WARM].key),
                           json_pack("{sf so}", "warm_gpu_hours", outcomes[KEEP_WARM].warm_hours, "warm_cost",
                                     cost_json(question, outcomes[KEEP_WARM].warm_hours)));
    print_json(json);
}

static void print_waits(const char *title, const struct outcome *outcomes, bool of_wakes)
{
    for (size_t i = 0; i < COUNT(percentiles); i++) {
        double late_share = percentiles[i].late_share;
        char name[16] = "longest";
        if (late_share > 0)
            snprintf(name, sizeof name, "p%g", 100 - 100 * late_share);
        printf("%-14s %-7s", i ? "" : title, name);
        for (size_t way = 0; way < WAYS; way++) {
            const struct waits *waits = of_wakes ? &outcomes[way].wakes : &outcomes[way].requests;
            int64_t wait = waits_percentile(waits, late_share);
            printf(" %16s", !waits->count ? "-" : wait ? duration_text(wait) : "0");
        }
        putchar('\n');
    }
}

static void print_row(const char *title, int decimals, double gpudoze, double dedicated, double keep_warm)
{
    printf("%-22s %16.*f %16.*f %16.*f\n", title, decimals, gpudoze, decimals, dedicated, decimals, keep_warm);
}

static void print_table(const struct question *question, const struct trace *trace, const struct outcome *outcomes)
{
    const struct outcome *ours = &outcomes[GPUDOZE], *dedicated = &outcomes[DEDICATED], *timer = &outcomes[KEEP_WARM];
    double hours[] = {gpu_hours(trace, ours), gpu_hours(trace, dedicated), gpu_hours(trace, timer)};
    printf("%-22s %16s %16s %16s\n", "", ways[0].title, ways[1].title, ways[2].title);
    print_row("GPUs", 0, (double)ours->gpus, (double)dedicated->gpus, (double)timer->gpus);
    print_row("GPU-hours", 1, hours[0], hours[1], hours[2]);
    if (question->rate < 0)
        printf("%-22s %16s %16s %16s\n", "cost (give --rate)", "unknown", "unknown", "unknown");
    else
        print_row("cost", 2, hours[0] * question->rate, hours[1] * question->rate, hours[2] * question->rate);
    print_row("wakes or cold starts", 0, (double)ours->wakes.count, 0, (double)timer->wakes.count);
    print_waits("a wake takes", outcomes, true);
    print_waits("requests wait", outcomes, false);
}

static void print_assumptions(const struct question *question, const struct trace *trace)
{
    const struct replay_settings *settings = &question->settings;
    printf("\nAssumed:\n");
    if (trace->drawn)
        printf("- Each ServeGen client is a service. Its arrivals are drawn from fitted curves, with seed %" PRIu64
               ".\n",
               question->trace.seed);
    if (trace->unnamed)
        printf("- A log without a column called service or model is one service.\n");
    printf("- A service needs %s of a card of %s, which holds %zu at a time. Every GPU is `dedicated`.\n",
           size_text(settings->memory), size_text(settings->card), replay_tenants(settings));
    printf("- A request takes %s%s, however many run at once.\n",
           trace->timed ? "as long as the log says, or else " : "", duration_text(question->trace.request));
    printf("- A wake takes %s once there is room. An eviction takes %s, and a release %s more.\n",
           duration_text(settings->wake), duration_text(settings->evict), duration_text(settings->release));
    printf("- The timer keeps a service warm for %s, and a cold start takes %s.\n", duration_text(settings->keep_warm),
           duration_text(settings->cold_start));
}

static void print_as_text(const struct question *question, const struct trace *trace, const struct outcome *outcomes)
{
    const struct outcome *ours = &outcomes[GPUDOZE];
    const struct objective *objective = &question->settings.objective;
    printf("Simulated: %" PRIu64 " request%s to %zu service%s over %s.\n\n", trace->requests,
           trace->requests == 1 ? "" : "s", trace->service_count, trace->service_count == 1 ? "" : "s",
           duration_text(trace->span));
    print_table(question, trace, outcomes);
    printf("\nOn %zu GPU%s", ours->gpus, ours->gpus == 1 ? "" : "s");
    if (fewer(outcomes, DEDICATED) > 1)
        printf(", %.2f times fewer than dedicated", fewer(outcomes, DEDICATED));
    printf(", %.2f%% of wakes end within %s, which %s the objective of %g%%.\n", floor(100 * in_time_pct(ours)) / 100,
           duration_text(objective->limit), outcome_meets(ours, &question->settings) ? "meets" : "misses",
           100 - 100 * objective->late_share);
    printf("Services changed GPU %" PRIu64 " times, and requests were paused %" PRIu64 " times.\n", ours->moves,
           ours->paused);
    printf("If the timer's GPUs were rented only while warm, they would come to %.1f GPU-hours.\n",
           outcomes[KEEP_WARM].warm_hours);
    print_assumptions(question, trace);
}

int simulate_requests(const struct invocation *invocation, uint64_t seed)
{
    struct question question = {.trace.seed = seed, .settings.progress = show_progress};
    struct error err;
    if (read_question(invocation, &question, &err) < 0)
        return complain(EXIT_USAGE, &err);
    progress_begin();
    AUTO(trace_free) struct trace *trace = NULL;
    if (trace_read(invocation->operands, question.trace, &trace, &err) < 0)
        return complain(EXIT_FAILURE, &err);
    AUTO(memory_free) struct outcome *outcomes = must_calloc(WAYS, sizeof *outcomes);
    int result = question.gpus ? replay_policy(trace, &question.settings, question.gpus, &outcomes[GPUDOZE], &err)
                               : replay_fewest(trace, &question.settings, &outcomes[GPUDOZE], &err);
    progress_end();
    if (result < 0)
        return complain(EXIT_FAILURE, &err);
    replay_dedicated(trace, &outcomes[DEDICATED]);
    replay_keep_warm(trace, &question.settings, &outcomes[KEEP_WARM]);
    (flag(invocation, "json") ? print_as_json : print_as_text)(&question, trace, outcomes);
    return EXIT_SUCCESS;
}
