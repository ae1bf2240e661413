#include "targets.h"

#include "base/units.h"
#include "contenders.h"
#include "swap.h"

#include <math.h>

/* The link, in bytes a second, for which the targets' times are stated. */
#define REFERENCE_LINK 55e9

enum measure {
    TIMES_AS_FAST, /* as the peer, out and in; at least */
    SLOWER_WAY,    /* seconds; under */
    CALL_TO_CALL,  /* seconds; under */
    SHARE_OUT,     /* of the bytes that are not zero; at most */
    SHARE_IN,
};

struct target {
    enum scale scale;
    enum kind kind;
    const char *const *variants; /* two names: after idleness, and with none */
    enum measure measure;
    double bound;
    enum contender peer;
};

static const struct target targets[] = {
    {SCALE_LARGE, KIND_WEIGHTS, &contender_names[PARKED_IDLE], TIMES_AS_FAST, 2.5, COPIER},
    {SCALE_MEDIUM, KIND_WEIGHTS, &contender_names[PARKED_IDLE], TIMES_AS_FAST, 2, COPIER},
    {SCALE_LARGE, KIND_CACHE, &contender_names[RELEASED_IDLE], TIMES_AS_FAST, 20, DRIVER},
    {SCALE_LARGE, KIND_CACHE, &contender_names[RELEASED_IDLE], SLOWER_WAY, .bound = 1},
    {SCALE_LARGE, KIND_RANDOM, &contender_names[RELEASED_IDLE], TIMES_AS_FAST, 5, DRIVER},
    {SCALE_MEDIUM, KIND_WEIGHTS, swap_names, CALL_TO_CALL, .bound = 0.4},
    {SCALE_LARGE, KIND_WEIGHTS, &contender_names[PARKED_IDLE], SHARE_OUT, .bound = 0.1},
    {SCALE_LARGE, KIND_WEIGHTS, &contender_names[PARKED_IDLE], SHARE_IN, .bound = 0.75},
    {SCALE_LARGE, KIND_CACHE, &contender_names[PARKED_IDLE], SHARE_IN, .bound = 0.75},
};

static const json_t *repeat_of(const struct target *target, const char *contender)
{
    return record_find(json_pack("{ss ss sI ss}", "contender", contender, "kind", kind_names[target->kind], "size",
                                 (json_int_t)bench.sizes[target->scale], "cycle", "repeat"));
}

/* NAN if this run has not measured it. */
static double value_of(const struct target *target, const char *contender)
{
    const json_t *ours = repeat_of(target, contender), *peer = repeat_of(target, contender_names[target->peer]);
    if (!ours)
        return NAN;
    double out = json_figure(ours, "out"), in = json_figure(ours, "in");
    switch (target->measure) {
    case TIMES_AS_FAST:
        return peer ? json_figure(peer, "seconds") / json_figure(ours, "seconds") : NAN;
    case SLOWER_WAY:
        return out > in ? out : in;
    case CALL_TO_CALL:
        return json_figure(ours, "seconds");
    case SHARE_OUT:
    case SHARE_IN:
        break;
    }
    return json_figure(ours, target->measure == SHARE_OUT ? "bytes_out" : "bytes_in") / json_figure(ours, "written");
}

static bool is_in_seconds(const struct target *target)
{
    return target->measure == SLOWER_WAY || target->measure == CALL_TO_CALL;
}

/* A ratio needs no scaling, since its two sides share the link. */
static double bound_of(const struct target *target)
{
    double link = 2 / (1 / bench.link_out + 1 / bench.link_in);
    return is_in_seconds(target) ? target->bound * REFERENCE_LINK / link : target->bound;
}

static const char *goal_text(const struct target *target, char text[static 80])
{
    double bound = bound_of(target);
    if (target->measure == TIMES_AS_FAST)
        snprintf(text, 80, "%gx the %s", bound, contender_names[target->peer]);
    else if (is_in_seconds(target))
        snprintf(text, 80, "%s under %s", target->measure == SLOWER_WAY ? "each way" : "call to call",
                 seconds_text(bound));
    else
        snprintf(text, 80, "at most %g of its data %s", bound, target->measure == SHARE_OUT ? "out" : "in");
    return text;
}

static const char *value_text(const struct target *target, double value, char text[static 32])
{
    if (is_in_seconds(target))
        return duration_format(text, (int64_t)(value * SECOND));
    snprintf(text, 32, target->measure == TIMES_AS_FAST ? "%.2fx" : "%.3f", value);
    return text;
}

/* Returns whether it was missed. */
static bool target_report(const struct target *target, const char *contender, double value)
{
    double bound = bound_of(target);
    bool met = target->measure == TIMES_AS_FAST ? value >= bound : value <= bound;
    bool judged = !bench.simulated || target->measure == SHARE_OUT || target->measure == SHARE_IN;
    const char *verdict = !judged ? "not judged" : met ? "met" : "MISSED", *goal = goal_text(target, (char[80]){0});
    uint64_t size = bench.sizes[target->scale];
    report("target",
           json_pack("{ss ss sI ss sf sf so}", "contender", contender, "kind", kind_names[target->kind], "size",
                     (json_int_t)size, "goal", goal, "bound", bound, "value", value, "met",
                     judged ? json_boolean(met) : json_null()),
           "  %8s of %-8s %-14s %-30s %9s  %s", size_text(size), kind_names[target->kind], contender, goal,
           value_text(target, value, (char[32]){0}), verdict);
    return judged && !met;
}

unsigned targets_judge(void)
{
    unsigned missed = 0, unmeasured = 0;
    report_heading("Targets, for a repeat cycle, with times scaled from a link of %g GB/s", REFERENCE_LINK / 1e9);
    for (const struct target *target = targets; target < targets + COUNT(targets); target++) {
        for (const char *const *variant = target->variants; variant < target->variants + 2; variant++) {
            double value = value_of(target, *variant);
            if (isnan(value))
                unmeasured++;
            else
                missed += target_report(target, *variant, value);
        }
    }
    report("summary", json_pack("{si si si}", "missed", missed, "unmeasured", unmeasured, "failed", bench.failures),
           "\nTargets missed: %u; not measured in this run: %u. %s", missed, unmeasured,
           bench.failures ? "Some measurements FAILED." : "Every byte was intact after every cycle.");
    return missed;
}
