#include "daemon/service/placement.h"

#include "base/engine.h"
#include "base/environment.h"
#include "base/units.h"
#include "daemon/movers.h"

#define SWAPS_WITHIN (10 * MINUTE)

static uint64_t claim_of(const struct workload *workload, size_t gpu)
{
    const struct policy_use *use = &workload->policy.report.use[gpu];
    return use->movable + use->fixed + use->restore;
}

/* A program that looks at every GPU may leave a context on each, and no more. */
static bool works_on(const struct workload *workload, size_t gpu)
{
    const struct policy_use *use = &workload->policy.report.use[gpu];
    return use->movable > 0 || use->fixed + use->restore > context_estimate(node.cards.items[gpu].total);
}

void placement_learn(struct service *service)
{
    REPLICAS_EACH (replica, service) {
        unsigned used = 0;
        for (size_t gpu = 0; replica->fingerprint == service->settings->fingerprint && gpu < node.cards.count; gpu++) {
            service->need = greater(service->need, claim_of(replica->workload, gpu));
            used += replica->ready_at && works_on(replica->workload, gpu);
        }
        service->gpus_used = (unsigned)greater(service->gpus_used, used);
    }
}

/* What must stay free if the policy is to evict nobody. */
static uint64_t margin(size_t gpu)
{
    return node.cards.items[gpu].total / 64;
}

static bool belongs_to(const struct workload *workload, const struct service *service)
{
    return workload->replica && workload->replica->service == service;
}

static bool is_busy(const struct workload *workload)
{
    const struct policy_workload *policy = &workload->policy;
    return !policy->report.closed && (policy->traffic.in_flight || policy->report.quiet_since == NEVER);
}

/* What it has on a GPU that is not to be had by parking it. */
static uint64_t kept_by(const struct workload *workload, size_t gpu, bool stays)
{
    const struct policy_report *report = &workload->policy.report;
    return report->use[gpu].fixed +
           (stays || !report->can_park || workload->policy.owns ? report->use[gpu].resident : 0);
}

/* What its replicas can have of a GPU, with all others parked. */
static uint64_t room_for(const struct service *service, size_t gpu)
{
    uint64_t room = placing_capacity(gpu);
    WORKLOADS_EACH (workload)
        if (!belongs_to(workload, service))
            room = excess(room, kept_by(workload, gpu, false));
    return room;
}

/* What the service, or else the daemon's own environment, has set. */
static const char *pinned(const struct service_settings *settings)
{
    const char *name = "CUDA_VISIBLE_DEVICES", *own = settings_value(&settings->cmd, name);
    own = own ? own : settings_value(&settings->env, name);
    return own ? own : environment_inherited(name);
}

static bool ours_to_choose(const struct service_settings *settings)
{
    return placing_possible(settings->terms.gpus) && !engine_prefix(&settings->cmd) && !pinned(settings);
}

int placement_choose(const struct service *service, struct workload *workload, struct buffer *visible,
                     struct error *err)
{
    /* Until a replica has finished starting, `need` is only what it has loaded so far. */
    uint64_t guess = service->gpus_used ? 0 : node.cards.items[0].total / 3;
    struct placing_request request = {pinned(service->settings), true, service->gpus_used,
                                      greater(service->need, guess)};
    /* A setting in the command would override ours, or be overridden by it. */
    return settings_value(&service->settings->cmd, "CUDA_VISIBLE_DEVICES")
               ? 0
               : placing_begin(workload, &request, visible, err);
}

unsigned placement_most_replicas(const struct service *service)
{
    if (!service->gpus_used || service->settings->scale.max == 1)
        return MOST_REPLICAS;
    bool anywhere = ours_to_choose(service->settings);
    uint64_t places = 0;
    for (size_t gpu = 0; gpu < node.cards.count; gpu++) {
        bool used = false;
        REPLICAS_EACH (replica, service)
            used |= works_on(replica->workload, gpu);
        uint64_t room = anywhere || used ? room_for(service, gpu) : 0;
        uint64_t fitting = greater(excess(room, margin(gpu)) / service->need, used || room >= service->need);
        places += service->settings->terms.exclusive ? lesser(fitting, 1) : fitting;
    }
    return (unsigned)lesser(places / service->gpus_used, MOST_REPLICAS);
}

bool placement_obstructed(const struct replica *replica)
{
    for (size_t gpu = 0; gpu < node.cards.count; gpu++) {
        if (!works_on(replica->workload, gpu))
            continue;
        uint64_t room = placing_capacity(gpu);
        WORKLOADS_EACH (other)
            if (other != replica->workload)
                room = excess(room, kept_by(other, gpu, is_busy(other)));
        if (room < claim_of(replica->workload, gpu))
            return true;
    }
    return false;
}

static bool is_greedy(const struct workload *workload, size_t gpu)
{
    return workload->replica && !workload->spec.memory &&
           workload->policy.report.use[gpu].movable >= spec_shown(&workload->spec, node.cards.items[gpu].total) / 4 * 3;
}

/* What each greedy replica could have if all on the GPU were to stay there, in a figure that is easy to type. */
static uint64_t fair_share(size_t gpu, unsigned *greedy)
{
    uint64_t left = excess(placing_capacity(gpu), margin(gpu));
    WORKLOADS_EACH (workload) {
        *greedy += is_greedy(workload, gpu);
        left = excess(left, claim_of(workload, gpu) -
                                (is_greedy(workload, gpu) ? workload->policy.report.use[gpu].movable : 0));
    }
    uint64_t share = left / greater(*greedy, 1), step = share >= 8 * GIB ? GIB : share >= GIB ? 256 * MIB : 2 * MIB;
    return share / step * step;
}

uint64_t placement_advice(const struct service *service, struct buffer *text)
{
    const struct replica *replica = TAILQ_FIRST(&service->replicas);
    int64_t third_swap = service->swapped_at[SWAPS_NOTED - 1];
    if (!replica || !third_swap || clock_now() - third_swap > SWAPS_WITHIN)
        return 0;
    for (size_t gpu = 0; gpu < node.cards.count; gpu++) {
        unsigned greedy = 0;
        uint64_t share = is_greedy(replica->workload, gpu) ? fair_share(gpu, &greedy) : 0, written = 0;
        if (!share)
            continue;
        MEMBERS_EACH (member, replica->workload)
            written += member->footprints[gpu].written;
        buffer_printf(text, "it keeps swapping, and takes %s, most of GPU %zu",
                      size_text(replica->workload->policy.report.use[gpu].movable), gpu);
        if (written && written < share)
            buffer_printf(text, ", of which it has written to %s", size_text(written));
        buffer_printf(text, "; if it sizes itself by the card, set 'memory: %ju%c'",
                      (uintmax_t)(share / (share % GIB ? MIB : GIB)), share % GIB ? 'M' : 'G');
        if (greedy > 1)
            buffer_printf(text, " on each of the %u that do", greedy);
        buffer_text(text, ", and all stay on the GPU");
        return share;
    }
    return 0;
}
