#include "daemon/release.h"

#include "base/hostmem.h"
#include "base/units.h"
#include "daemon/limit.h"
#include "daemon/movers.h"
#include "daemon/summary.h"
#include "wire/transfer.h"

#include <errno.h>

static bool listed_anywhere(const struct member *member)
{
    struct card_users users;
    uint64_t bytes;
    for (size_t gpu = 0; gpu < node.cards.count; gpu++)
        if (card_users(&node.cards.items[gpu], &users) && card_user_bytes(&users, member->process.pid, &bytes))
            return true;
    return false;
}

/* All that is in use on the card and is not known to be anyone's movable memory. */
static uint64_t upper_bound(size_t gpu)
{
    uint64_t free = 0;
    card_free(&node.cards.items[gpu], &free);
    uint64_t bound = excess(node.cards.items[gpu].total, free);
    WORKLOADS_EACH (workload)
        bound = excess(bound, workload->policy.report.use[gpu].resident);
    return bound;
}

bool release_measure(struct workload *workload)
{
    bool guessed = false;
    struct card_users users;
    for (size_t gpu = 0; gpu < node.cards.count; gpu++) {
        card_users(&node.cards.items[gpu], &users);
        MEMBERS_EACH (member, workload) {
            struct footprint *footprint = &member->footprints[gpu];
            if (member_checkpointed(member))
                continue;
            bool present = member->preloaded ? member_fixed(member, gpu) > 0 : !listed_anywhere(member);
            footprint->restore = 0;
            footprint->guessed = !card_user_bytes(&users, member->process.pid, &footprint->restore) && present;
            if (footprint->guessed)
                footprint->restore = greater(greater(upper_bound(gpu), CHUNK_SIZE), member_fixed(member, gpu));
            guessed |= footprint->guessed;
        }
    }
    return guessed;
}

void release_narrow(struct workload *workload, const uint64_t free_before[static MAX_CARDS])
{
    for (size_t gpu = 0; gpu < node.cards.count; gpu++) {
        uint64_t free, count = 0;
        MEMBERS_EACH (member, workload)
            count += member->footprints[gpu].guessed;
        if (!count || !card_free(&node.cards.items[gpu], &free))
            continue;
        /* They are restored together, so only the sum matters. */
        uint64_t share = round_up(excess(free, free_before[gpu]), count) / count;
        MEMBERS_EACH (member, workload) {
            struct footprint *footprint = &member->footprints[gpu];
            if (footprint->guessed)
                footprint->restore = greater(share, member_fixed(member, gpu));
            footprint->guessed = false;
        }
    }
}

int release_check(struct workload *workload, struct error *err)
{
    const char *limit = limit_against(workload->limits, STATE_RELEASED);
    if (limit)
        return error_set(err, ENOTSUP, "%s", limit);
    uint64_t needed = 0, spare = UINT64_MAX;
    MEMBERS_EACH (member, workload) {
        if (member_checkpointed(member))
            continue;
        spare = lesser(spare, hostmem_read(member->process.pid).spare);
        for (size_t gpu = 0; gpu < node.cards.count; gpu++)
            needed += member->preloaded                 ? member_fixed(member, gpu)
                      : member->footprints[gpu].guessed ? 0
                                                        : member->footprints[gpu].restore;
    }
    if (needed > spare)
        return error_set(err, ENOSPC,
                         "no room in host RAM for the driver's checkpoint: it needs %s and %s can be spared",
                         size_text(needed), size_text(spare));
    return 0;
}

void release_settle(struct workload *workload)
{
    bool unmeasured = false;
    MEMBERS_EACH (member, workload) {
        if (member->preloaded && !member->in_driver)
            continue;
        if (member->driver == DRIVER_UNKNOWN && !member->querying && !member->awaited_jobs[CHECKPOINTER])
            member->querying = mover_send(CHECKPOINTER, member, (struct job){.kind = JOB_QUERY}, false);
        if (member->querying)
            member_thaw(member);
        else if (!workload->transition)
            member_refreeze(member);
        unmeasured |= member->driver == DRIVER_RUNNING && !member->in_driver && !member_present_anywhere(member);
        /* One that some other tool has locked or checkpointed is that tool's to bring back. */
        if (!member->link &&
            (member->driver == DRIVER_NO_CUDA || (!member->in_driver && member->driver > DRIVER_RUNNING)))
            member_destroy(member);
    }
    if (unmeasured && !workload->preloaded && workload->policy.held) {
        release_measure(workload);
        workload_changed(workload);
    }
}
