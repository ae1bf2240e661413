/*
 * Which GPU is best for a workload. Unlike the queue, this goes by the books: it matters who belongs on a card and who
 * is about to fill it, which no reading shows. A wrong guess costs only time, since the queue decides who gets memory.
 */
#include "policy/pack.h"
#include "policy/round.h"

/* Whether it has yet to show what it needs. A slice may grow to its size at any time. */
static bool is_growing(const struct round *round, const struct policy_workload *workload)
{
    if (workload->slice || workload->terms.exclusive)
        return true;
    if (workload_is_service(workload))
        return !workload->traffic.ready_at;
    return !workload->first_grant || round->now < workload->first_grant + round->policy->settings.turn;
}

static uint64_t shown_need(const struct policy_workload *workload, size_t gpu)
{
    const struct policy_use *use = &workload->report.use[gpu];
    return use->movable + use->fixed + use->restore + use->asked + use->granted;
}

static uint64_t expected_need(const struct round *round, const struct policy_workload *workload, size_t gpu)
{
    bool guess = workload->placed & gpu_bit(gpu) && is_growing(round, workload);
    return greater(shown_need(workload, gpu), guess ? workload->expected : 0);
}

/* What the others claim of a GPU, each sum a part of the one before. */
struct tenancy {
    uint64_t all;
    uint64_t present;
    uint64_t working;
    uint64_t firm;  /* of those that the workload does not outrank */
    uint64_t above; /* of those that outrank it */
    uint64_t stuck; /* that cannot leave */

    uint64_t after_parking; /* of those that are at work, and the contexts of the rest */
    bool owned;
    unsigned kin;
    int64_t last_used;
};

static uint64_t stuck_part(const struct policy *policy, const struct policy_workload *other, size_t gpu)
{
    const struct policy_use *use = &other->report.use[gpu];
    return excess(use->resident + use->fixed, evict_parkable(other, gpu) + evict_releasable(policy, other, gpu));
}

static void count_tenant(struct round *round, const struct policy_workload *seeker,
                         const struct policy_workload *tenant, size_t gpu, bool home, struct tenancy *sum)
{
    size_t source = tenant->moving ? tenant->destination[gpu] : gpu;
    uint64_t claim =
        tenant->stopping ? 0 : lesser(expected_need(round, tenant, source), round->policy->gpus[gpu].total);
    if (!claim)
        return;
    const struct policy_use *use = &tenant->report.use[gpu];
    /* At home it keeps its place in line. Elsewhere it would be in the way of all that wait. */
    bool behind = home && workload_queued(tenant) && tenant->report.closed && tenant->line > seeker->line;
    bool working = !behind && (!policy_leaving(tenant) || tenant->moving) && turn_at_work(round, tenant, seeker);
    uint64_t stuck = lesser(claim, tenant->moving ? 0 : stuck_part(round->policy, tenant, gpu));
    sum->all += claim;
    sum->present += working ? claim : use->resident + use->fixed;
    sum->working += working ? claim : stuck;
    sum->firm += working && !policy_outranks(seeker, tenant) ? claim : stuck;
    sum->above += working && policy_outranks(tenant, seeker) ? claim : stuck;
    sum->stuck += stuck;
    sum->after_parking += working ? claim : use->fixed;
    sum->owned |= tenant->owns & gpu_bit(gpu) || (working && tenant->terms.exclusive && !tenant->waiting);
    sum->kin += seeker->kin && tenant->kin == seeker->kin;
    if (!working && use->resident)
        sum->last_used =
            later(sum->last_used, later(tenant->served_at, later(tenant->traffic.idle_since,
                                                                 earlier(tenant->report.quiet_since, round->now))));
}

/* Fills in the tenancy of each of `gpus`, in one walk. */
static void survey(struct round *round, const struct policy_workload *workload, size_t from, uint64_t gpus,
                   struct tenancy *sums)
{
    GPUS_EACH (gpu, gpus)
        sums[gpu] = (struct tenancy){0};
    WORKLOADS_ON (other, round, gpus)
        GPUS_EACH (gpu, other == workload ? 0 : other->moving ? gpus : gpus & workload_gpus(other))
            count_tenant(round, workload, other, gpu, from == gpu && workload_queued(workload), &sums[gpu]);
}

static struct prospect judge(struct round *round, const struct policy_workload *workload, size_t from, size_t gpu,
                             struct tenancy sum)
{
    const struct policy_gpu *card = &round->policy->gpus[gpu];
    struct prospect prospect = {.gpu = gpu, .kin = sum.kin, .last_used = sum.last_used};

    /* One whose size is only a guess makes do with what there is, down to a third of the card. */
    bool is_new = from == POLICY_MAX_GPUS;
    uint64_t least = greater(workload->slice, is_new ? greater(lesser(workload->expected, card->total / 3), 1)
                                                     : shown_need(workload, from));
    uint64_t usable = excess(card->total, card->unavailable), most = excess(usable, sum.stuck);
    prospect.size = greater(least, lesser(is_new ? workload->expected : expected_need(round, workload, from), most));
    prospect.left = (int64_t)usable - (int64_t)sum.all;
    prospect.load = sum.working;
    prospect.needs_release = prospect.size + sum.after_parking > usable;
    prospect.vacant = !sum.all;
    const uint64_t beside[] = {sum.all, sum.present, sum.working, sum.firm, sum.above, sum.stuck};
    while (prospect.tier < COUNT(beside) && prospect.size + beside[prospect.tier] > usable)
        prospect.tier++;

    if (card->drained || workload->slice > card->total)
        prospect.tier = TIER_CLOSED;
    else if (least > most)
        prospect.tier = TIER_CRAMPED;
    else if (sum.owned || (workload->terms.exclusive && !solitude_may_own(round, workload, gpu_bit(gpu))))
        prospect.tier = TIER_OWNED;
    else if (solitude_guard(round, workload, gpu))
        prospect.tier = TIER_GUARDED;
    return prospect;
}

struct prospect place_prospect(struct round *round, const struct policy_workload *workload, size_t from, size_t gpu)
{
    struct tenancy sums[POLICY_MAX_GPUS];
    survey(round, workload, from, gpu_bit(gpu), sums);
    return judge(round, workload, from, gpu, sums[gpu]);
}

static bool is_packed(const struct policy_workload *workload, const struct prospect *prospect)
{
    return workload->slice && prospect->tier == TIER_FREE;
}

/* Below 0 if `one` is the better. */
static int64_t compare(const struct policy_workload *workload, const struct prospect *one, const struct prospect *other)
{
    if (one->tier != other->tier && (one->kin == other->kin || greater(one->tier, other->tier) > TIER_TURNS))
        return (int64_t)one->tier - other->tier;
    if (one->kin != other->kin)
        return (int64_t)one->kin - other->kin;
    if (one->tier == TIER_IDLE && one->needs_release != other->needs_release)
        return (int64_t)one->needs_release - other->needs_release;
    if (one->tier == TIER_IDLE && one->last_used != other->last_used)
        return one->last_used - other->last_used;
    if (one->tier > TIER_IDLE && one->load != other->load)
        return (int64_t)one->load - (int64_t)other->load;
    /* Slices open a card only if they must, which leaves whole ones for those that need them. */
    if (is_packed(workload, one))
        return (int64_t)one->vacant - other->vacant;
    return other->left - one->left;
}

/* On a tie it stays where it was placed. */
static bool is_better(const struct policy_workload *workload, const struct prospect *one, const struct prospect *other)
{
    int64_t order = compare(workload, one, other);
    return order ? order < 0 : workload->placed & gpu_bit(one->gpu) && !(workload->placed & gpu_bit(other->gpu));
}

static struct pack_pod pod_of(uint64_t bytes)
{
    return (struct pack_pod){
        .models = PACK_ANY_MODEL, .gpus = 1, .share = (uint32_t)lesser((bytes + MIB - 1) / MIB, UINT32_MAX)};
}

/* To the packer each card is a node, and what will come is like what is here, or else needs all of the widest gap. */
static size_t pack_slice(const struct round *round, const struct policy_workload *workload,
                         const struct prospect *equals, size_t count)
{
    struct pack_node nodes[POLICY_MAX_GPUS];
    uint64_t widest = 0;
    for (size_t i = 0; i < count; i++) {
        nodes[i] = (struct pack_node){.gpus = 1, .size = (uint32_t)((uint64_t)equals[i].left / MIB)};
        widest = greater(widest, nodes[i].size * MIB);
    }
    AUTO(pack_destroy) struct pack *pack = pack_create(nodes, count, PACK_KEEP_USABLE);
    struct pack_pod pod = pod_of(equals[0].size), large = pod_of(widest);
    pack_learn(pack, &pod);
    pack_learn(pack, &large);
    const struct policy_workload *other;
    TAILQ_FOREACH (other, &round->policy->workloads, link)
        GPUS_EACH (gpu, other == workload ? 0 : other->placed) {
            struct pack_pod tenant = pod_of(expected_need(round, other, gpu));
            pack_learn(pack, &tenant);
        }
    struct pack_spot spot;
    return pack_choose(pack, &pod, &spot) ? spot.node : 0;
}

struct prospect place_best(struct round *round, const struct policy_workload *workload, size_t from, uint64_t gpus)
{
    struct prospect equals[POLICY_MAX_GPUS] = {{.gpu = POLICY_MAX_GPUS, .tier = TIER_CLOSED}};
    struct tenancy sums[POLICY_MAX_GPUS];
    survey(round, workload, from, gpus, sums);
    size_t count = 0;
    GPUS_EACH (gpu, gpus) {
        struct prospect prospect = judge(round, workload, from, gpu, sums[gpu]);
        if (!count || is_better(workload, &prospect, &equals[0]))
            count = 0;
        if (!count || !is_better(workload, &equals[0], &prospect))
            equals[count++] = prospect;
    }
    return equals[count > 1 && is_packed(workload, &equals[0]) ? pack_slice(round, workload, equals, count) : 0];
}

static uint64_t of_kind(const struct policy *policy, uint64_t gpus, unsigned kind)
{
    uint64_t alike = 0;
    GPUS_EACH (gpu, gpus)
        alike |= policy->gpus[gpu].kind == kind && !policy->gpus[gpu].drained ? gpu_bit(gpu) : 0;
    return alike;
}

/* Those of which there are `count` of one model, or all if there are none. */
static uint64_t in_sets_of(const struct policy *policy, uint64_t gpus, size_t count)
{
    uint64_t enough = 0;
    GPUS_EACH (gpu, gpus)
        if (gpus_count(of_kind(policy, gpus, policy->gpus[gpu].kind)) >= count)
            enough |= gpu_bit(gpu);
    return enough ? enough : gpus;
}

size_t policy_place(struct policy *policy, struct policy_workload *workload, uint64_t allowed, size_t count,
                    int64_t now, uint8_t order[static POLICY_MAX_GPUS])
{
    struct round round = round_open(policy, now);
    solitude_survey(&round);
    uint64_t share = workload->slice ? workload->slice * WHOLE_GPU / policy->gpus[0].total : WHOLE_GPU;
    workload->guaranteed =
        rank_within_guarantee(policy, workload, (unsigned)(count * greater(lesser(share, WHOLE_GPU), 1)));
    workload->waiting_since = now;

    size_t listed = 0;
    uint64_t placed = 0;
    for (uint64_t left = allowed; left; listed++) {
        uint64_t preferred =
            listed ? of_kind(policy, left, policy->gpus[order[0]].kind) : in_sets_of(policy, left, count);
        order[listed] =
            (uint8_t)place_best(&round, workload, POLICY_MAX_GPUS, preferred && listed < count ? preferred : left).gpu;
        left &= ~gpu_bit(order[listed]);
        placed |= listed < count ? gpu_bit(order[listed]) : 0;
    }
    workload->placed = placed;
    workload->placed_at = now;
    return listed;
}
