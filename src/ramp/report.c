#include "ramp/report.h"

#include "base/units.h"

#define ROW "%-10s  %-18.18s%9s%9s%9s  %9s%9s%9s  %8s %6s  %s\n"

static const struct {
    const char *name;
    double late_share;
} percentiles[] = {{"p50", 0.5}, {"p95", 0.05}, {"p99", 0.01}};

static const char *const verdicts[] = {"holds", "displaced", "misses", "ended"};
static const char *const moments[] = {"first_byte", "whole"};

static double objective_percentile(const struct ramp_plan *plan)
{
    return 100 * (1 - plan->servers->objective.late_share);
}

static bool has_enough(const struct ramp_plan *plan, double late_share)
{
    return plan->requests >= requests_needed(late_share);
}

void report_heading(const struct ramp_plan *plan, bool simulated)
{
    printf("%s: %g requests a second, %zu a step. Objective: p%g of the %s within %s.\n", plan->servers->name,
           plan->rate, plan->requests, objective_percentile(plan),
           plan->judged == MOMENT_WHOLE ? "whole answers" : "first bytes",
           duration_text(plan->servers->objective.limit));
    for (size_t i = 0; i < COUNT(percentiles); i++)
        if (!has_enough(plan, percentiles[i].late_share))
            printf("That is too few requests for %s, which needs %zu: raise --step or --rate.\n", percentiles[i].name,
                   requests_needed(percentiles[i].late_share));
    if (simulated)
        puts("The GPU is simulated: these times are this CPU's, not a GPU's.");
    printf("\n%57s%29s\n", "------- first byte ------", "------ whole answer -----");
    printf(ROW, "CO-TENANTS", "ADDED", "P50", "P95", "P99", "P50", "P95", "P99", "OK/S", "ERRORS", "VERDICT");
}

static void print_row(const char *count, const char *name, const struct figures *figures, const char *verdict)
{
    char times[2][COUNT(percentiles)][32], throughput[32] = "-", errors[32] = "-";
    for (enum moment moment = 0; moment < COUNT(times); moment++)
        for (size_t i = 0; i < COUNT(percentiles); i++) {
            int64_t time = figures ? figures_percentile(figures, moment, percentiles[i].late_share) : TOO_FEW;
            snprintf(times[moment][i], sizeof times[moment][i], "%s",
                     time == TOO_FEW ? "-"
                     : time == NEVER ? "failed"
                                     : duration_text(time));
        }
    if (figures) {
        snprintf(throughput, sizeof throughput, "%.1f", figures->throughput);
        snprintf(errors, sizeof errors, "%zu", figures->errors);
    }
    printf(ROW, count, name, times[0][0], times[0][1], times[0][2], times[1][0], times[1][1], times[1][2], throughput,
           errors, verdict);
}

void report_step(const struct ramp_plan *plan, const struct step *step)
{
    char count[16];
    snprintf(count, sizeof count, "%u", step->co_tenants);
    print_row(count, step->added ? step->added : "(baseline)", step->figures, verdicts[step->verdict]);
    for (size_t i = 1; i < step->figure_count; i++)
        print_row("   beside:", plan->servers[i].name, &step->figures[i], "");
    for (size_t i = 0; i < step->notes.count; i++)
        printf("%12s%s\n", "", step->notes.items[i]);
}

static const char *plural(int count)
{
    return count == 1 ? "" : "s";
}

static void print_leaving(const struct ramp_plan *plan, const char *name, double late_share, int co_tenants)
{
    const char *limit = duration_text(plan->servers->objective.limit);
    if (!has_enough(plan, late_share))
        printf("%s is unknown: too few requests.\n", name);
    else if (co_tenants < 0)
        printf("%s stayed within %s in every step that was measured.\n", name, limit);
    else
        printf("%s goes above %s with %d co-tenant%s.\n", name, limit, co_tenants, plural(co_tenants));
}

void report_conclusion(const struct ramp_plan *plan, const struct ramp_result *result, bool simulated)
{
    static const char *const endings[] = {
        [VERDICT_HOLDS] = "No more were tried.",
        [VERDICT_DISPLACED] =
            "With more, not all of them ran on the GPU throughout, so that step's times prove nothing.",
        [VERDICT_MISSES] = "With more, it is missed.",
        [VERDICT_ENDED] = "With more, one of them ended."};
    putchar('\n');
    print_leaving(plan, "p95", 0.05, result->p95_leaves);
    print_leaving(plan, "p99", 0.01, result->p99_leaves);
    if (result->most < 0)
        printf("The objective does not hold even with no co-tenant%s.\n", simulated ? " (simulated)" : "");
    else
        printf("The objective holds with %d co-tenant%s on %sGPU %d. %s\n", result->most, plural(result->most),
               simulated ? "simulated " : "", result->gpu, endings[result->first_failure]);
}

static json_t *time_json(int64_t time)
{
    return time == TOO_FEW || time == NEVER ? json_null() : json_real(clock_seconds(time));
}

static json_t *figures_json(const struct figures *figures)
{
    json_t *json =
        json_pack("{sI sI so sf}", "requests", (json_int_t)figures->requests, "errors", (json_int_t)figures->errors,
                  "first_error", figures->errors ? text_json(span_of(figures->failure)) : json_null(), "throughput",
                  figures->throughput);
    for (enum moment moment = 0; moment < COUNT(moments); moment++) {
        json_t *times = json_object();
        for (size_t i = 0; i < COUNT(percentiles); i++)
            json_object_set_new(times, percentiles[i].name,
                                time_json(figures_percentile(figures, moment, percentiles[i].late_share)));
        json_object_set_new(json, moments[moment], times);
    }
    return json;
}

json_t *report_step_json(const struct ramp_plan *plan, const struct step *step)
{
    json_t *notes = json_array(), *beside = json_object();
    for (size_t i = 0; i < step->notes.count; i++)
        json_array_append_new(notes, text_json(span_of(step->notes.items[i])));
    for (size_t i = 1; i < step->figure_count; i++)
        json_object_set_new(beside, plan->servers[i].name, figures_json(&step->figures[i]));
    return json_pack("{si ss? ss so so so}", "co_tenants", (int)step->co_tenants, "added", step->added, "verdict",
                     verdicts[step->verdict], "notes", notes, "target",
                     step->figures ? figures_json(step->figures) : json_null(), "beside", beside);
}

static json_t *count_or_null(int count)
{
    return count < 0 ? json_null() : json_integer(count);
}

json_t *report_json(const struct ramp_plan *plan, const struct ramp_result *result, json_t *steps, bool simulated)
{
    json_t *too_few = json_array();
    for (size_t i = 0; i < COUNT(percentiles); i++)
        if (!has_enough(plan, percentiles[i].late_share))
            json_array_append_new(too_few, json_string(percentiles[i].name));
    return json_pack("{sb so so sf s{sf sf ss} so sO s{so so} so}",                                         //
                     "simulated", simulated,                                                                //
                     "target", text_json(span_of(plan->servers->name)),                                     //
                     "gpu", count_or_null(result->gpu),                                                     //
                     "rate", plan->rate,                                                                    //
                     "objective", "percentile", objective_percentile(plan),                                 //
                     "seconds", clock_seconds(plan->servers->objective.limit), "on", moments[plan->judged], //
                     "too_few", too_few,                                                                    //
                     "steps", steps,                                                                        //
                     "leaves", "p95", count_or_null(result->p95_leaves), "p99", count_or_null(result->p99_leaves),
                     "most_co_tenants", count_or_null(result->most));
}
