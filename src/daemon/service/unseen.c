#include "daemon/service/unseen.h"

#include "daemon/service/replica.h"
#include "daemon/service/services.h"
#include "daemon/service/tend.h"

/* The driver frees a process's memory some time after its end. */
#define FREED_AFTER SECOND

void unseen_give_way(const struct policy_workload *waiter)
{
    static int64_t last_left_at;
    int64_t now = clock_now();
    struct replica *idlest = NULL;
    SERVICES_EACH (service) {
        REPLICAS_EACH (replica, service) {
            /* One that has been started since is not what it waits for, and would be stopped again and again. */
            if (replica->workload->member_count || replica->began > waiter->waiting_since)
                continue;
            if (!replica_live(replica))
                last_left_at = now;
            else if (services_may_stop(replica) && !replica->workload->policy.held &&
                     now - replica->ready_at >= service->settings->min_stay &&
                     (!idlest || replica_idle_since(replica) < replica_idle_since(idlest)))
                idlest = replica;
        }
    }
    if (!idlest || now - later(last_left_at, waiter->waiting_since) < FREED_AFTER)
        return;
    if (replica_idle_since(idlest) != NEVER || now - waiter->waiting_since > policy_patience(&node.policy, waiter))
        service_let_go(idlest, "to make room, in case it uses the GPU without gpudoze");
}
