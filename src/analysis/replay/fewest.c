/* Each try is a whole replay, so this starts from a guess, strides outward and then bisects. */
#include "analysis/replay/replay.h"

#include <errno.h>

static int too_many(size_t needed, struct error *err)
{
    return error_set(err, E2BIG,
                     "the trace needs about %zu GPUs, and one daemon manages at most %d; split its services between "
                     "nodes and simulate each, or see what fewer would do with --gpus",
                     needed, POLICY_MAX_GPUS);
}

int replay_fewest(const struct trace *trace, const struct replay_settings *settings, struct outcome *out,
                  struct error *err)
{
    size_t gpus = replay_estimate(trace, settings), most = lesser(trace->service_count, POLICY_MAX_GPUS);
    if (gpus > POLICY_MAX_GPUS + POLICY_MAX_GPUS / 8)
        return too_many(gpus, err);
    AUTO(memory_free) struct outcome *tried = must_calloc(1, sizeof *tried);
    size_t lacking = 0, enough = most + 1;
    gpus = lesser(gpus, most);
    for (size_t tries = 0; lacking + 1 < enough; tries++) {
        if (replay_policy(trace, settings, gpus, tried, err) < 0)
            return -1;
        bool met = outcome_meets(tried, settings);
        *(met ? &enough : &lacking) = gpus;
        if (met || gpus == most)
            *out = *tried;
        size_t stride = greater(lesser((size_t)1 << lesser(excess(tries, 1), 6), (enough - lacking) / 2), 1);
        gpus = met ? gpus - stride : gpus + stride;
    }
    if (enough > most && most < trace->service_count)
        return error_set(err, E2BIG,
                         "%d GPUs, the most that one daemon manages, do not meet the objective; split the services "
                         "between nodes and simulate each, or see the waits with --gpus %d",
                         POLICY_MAX_GPUS, POLICY_MAX_GPUS);
    return 0;
}
