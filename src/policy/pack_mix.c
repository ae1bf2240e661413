#include "policy/pack_mix.h"

#include "base/util.h"

#include <math.h>

/* The one setting. docs/packing.md says what it was chosen on. */
#define IMPATIENCE 0.02 /* the chance, at each arrival, that a gap has seen its last */
#define THRIFT 0.8      /* a node that is short of CPU or memory is sent pods that need less than the mean */
#define CAUTION 2.5     /* the weight of the variance of those needs */
#define GANG_WEIGHT 0.02
#define MODEL_WEIGHT 0.25

#define FORECAST_GROWTH 1.5
#define MEMORY_PODS 32768 /* past this many, the old count for half, so that the mix can drift */
#define MOST_PASSES 4

void mix_init(struct mix *mix, const struct pack_node *nodes, size_t count)
{
    uint64_t largest = 1, total = 0;
    for (size_t i = 0; i < count; i++) {
        largest = greater(largest, nodes[i].size);
        total += (uint64_t)nodes[i].gpus * nodes[i].size;
    }
    for (size_t i = 0; total && i < count; i++)
        mix->capacity[nodes[i].model] += (double)nodes[i].gpus * nodes[i].size / (double)total;
    mix->unit = (uint32_t)((largest + MIX_LEVELS - 1) / MIX_LEVELS);
}

static void count_need(struct moments *sums, uint64_t need, uint32_t gpus)
{
    sums->mean += (double)need;
    sums->square += (double)need * (double)need / gpus;
}

static void count_pod(struct mix *mix, const struct pack_pod *pod)
{
    struct tally *tally = &mix->tally;
    double demand = (double)pack_demand(pod), allowed = 0;
    struct share_tally *share = &tally->shares[greater(pod->share / mix->unit, 1)];
    share->gpus += pod->gpus;
    count_need(&share->cpu, pod->cpu, pod->gpus);
    count_need(&share->memory, pod->memory, pod->gpus);
    tally->gpus += pod->gpus;
    tally->demand += demand;
    tally->gangs[pod->gpus] += demand;
    if (pod->models == PACK_ANY_MODEL)
        return;
    for (size_t model = 0; model < PACK_MOST_MODELS; model++)
        allowed += pod->models >> model & 1 ? mix->capacity[model] : 0;
    for (size_t model = 0; allowed > 0 && model < PACK_MOST_MODELS; model++)
        tally->tied[model] += pod->models >> model & 1 ? demand / allowed : 0;
}

/* Adds the needs of `count` pods, each followed by what fills the rest of the gap. */
static void add_needs(struct moments *sums, const struct moments *pods, double count, const struct moments *rest)
{
    sums->mean += pods->mean + count * rest->mean;
    sums->square += pods->square + 2 * pods->mean * rest->mean + count * (rest->square + rest->mean * rest->mean);
}

static struct moments mean_and_variance(struct moments sums, double count)
{
    double mean = sums.mean / count;
    return (struct moments){mean, sums.square / count - mean * mean};
}

/* If the gap takes the first pod with which it can expect to be used up to `least`. Needs the smaller gaps. */
static struct filling fill_gap(const struct mix *mix, size_t gap, const uint16_t *levels, double least)
{
    struct filling sums = {0};
    double chances = IMPATIENCE * mix->tally.gpus;
    for (; *levels <= gap; levels++) {
        const struct share_tally *share = &mix->tally.shares[*levels];
        const struct filling *rest = &mix->gaps[gap - *levels];
        double used = (double)*levels * mix->unit + rest->used;
        if (used < least)
            continue;
        chances += share->gpus;
        sums.used += share->gpus * used;
        add_needs(&sums.cpu, &share->cpu, share->gpus, &rest->cpu);
        add_needs(&sums.memory, &share->memory, share->gpus, &rest->memory);
    }
    return (struct filling){sums.used / chances, mean_and_variance(sums.cpu, chances),
                            mean_and_variance(sums.memory, chances)};
}

/* An optimal stopping problem: a gap should take a pod only if that beats waiting. Policy iteration solves it. */
static void forecast_gaps(struct mix *mix)
{
    uint16_t levels[MIX_LEVELS + 1], *end = levels;
    for (uint16_t level = 1; level <= MIX_LEVELS; level++)
        if (mix->tally.shares[level].gpus > 0)
            *end++ = level;
    *end = UINT16_MAX;
    for (size_t gap = 1; gap <= MIX_LEVELS; gap++) {
        double least = 0;
        for (int pass = 0; pass < MOST_PASSES; pass++) {
            mix->gaps[gap] = fill_gap(mix, gap, levels, least);
            if (mix->gaps[gap].used <= least)
                break;
            least = mix->gaps[gap].used;
        }
    }
}

static void forecast(struct mix *mix)
{
    const struct tally *tally = &mix->tally;
    forecast_gaps(mix);
    for (size_t whole = 0; whole <= PACK_MOST_GPUS; whole++) {
        mix->gang_worth[whole] = 0;
        for (size_t gang = 2; gang <= whole; gang++)
            mix->gang_worth[whole] += GANG_WEIGHT * tally->gangs[gang] / tally->demand * (double)(whole - whole % gang);
    }
    for (size_t model = 0; model < PACK_MOST_MODELS; model++)
        mix->model_worth[model] = MODEL_WEIGHT * tally->tied[model] / tally->demand;
}

static void halve(double *sums, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] /= 2;
}

static void forget(struct tally *tally)
{
    tally->pods /= 2;
    tally->gpus /= 2;
    tally->demand /= 2;
    for (struct share_tally *share = tally->shares; share <= &tally->shares[MIX_LEVELS]; share++)
        *share = (struct share_tally){share->gpus / 2,
                                      {share->cpu.mean / 2, share->cpu.square / 2},
                                      {share->memory.mean / 2, share->memory.square / 2}};
    halve(tally->gangs, COUNT(tally->gangs));
    halve(tally->tied, COUNT(tally->tied));
}

void mix_learn(struct mix *mix, const struct pack_pod *pod)
{
    if (!pack_demand(pod) || pod->gpus > PACK_MOST_GPUS || pod->share / mix->unit > MIX_LEVELS)
        return;
    count_pod(mix, pod);
    mix->tally.pods++;
}

bool mix_refresh(struct mix *mix)
{
    if (mix->tally.pods <= mix->forecast_pods * FORECAST_GROWTH)
        return false;
    forecast(mix);
    while (mix->tally.pods > MEMORY_PODS)
        forget(&mix->tally);
    mix->forecast_pods = mix->tally.pods;
    return true;
}

/* The part of the need that is expected to go unmet, after Scarf's bound on E[max(need - have, 0)]. */
static double shortage(struct moments need, double have)
{
    if (need.mean < 1e-6)
        return 0;
    double over = THRIFT * need.mean - have;
    return (over + sqrt(over * over + CAUTION * fabs(need.square))) / (2 * need.mean);
}

double mix_worth(const struct mix *mix, const struct pack_node *node, const struct leftover *left)
{
    double cpu = shortage(left->filling.cpu, left->cpu), memory = shortage(left->filling.memory, left->memory);
    double stranded = cpu > memory ? cpu : memory;
    return left->filling.used * ((stranded < 1 ? 1 - stranded : 0) + mix->model_worth[node->model]) +
           mix->gang_worth[left->whole] * node->size;
}
