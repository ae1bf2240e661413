/* A service's clients, and the gateway, which holds their requests back while the service is away or leaving. */
#include "policy/model.h"

void service_request(struct world *world, struct program *service)
{
    service->traffic.queued = service->changed = true;
    service->request_due = world->now + world_span(world, 1, service->request_gap_ms);
}

void service_admit(struct world *world, struct program *service)
{
    struct policy_traffic *traffic = &service->traffic;
    if (!traffic->queued || !traffic->ready_at || service->held || service->gate == GATE_CLOSED ||
        policy_leaving(&service->policy))
        return;
    if (!traffic->in_flight && service->ask.state == ASK_NONE)
        service->due = world->now;
    traffic->queued = false;
    traffic->in_flight = true;
    world->tally->requests++;
    world_tell(world, service, (struct event){.kind = EVENT_TRAFFIC, .traffic = traffic});
}

/* Works on for a while, or ends the requests in flight. The first answer is the end of its start. */
void service_answer(struct world *world, struct program *service)
{
    struct policy_traffic *traffic = &service->traffic;
    if (traffic->in_flight && random_chance(&world->random, 60)) {
        service->due = world->now + world_span(world, 10, 500);
        return;
    }
    bool disturbed = false;
    PROGRAMS_EACH (other, world)
        disturbed |= other != service && other->gpu_mask & service->gpu_mask && other->working && program_runs(other);
    *traffic = (struct policy_traffic){.queued = traffic->queued,
                                       .missing = service->sensitive && disturbed,
                                       .idle_since = world->now,
                                       .typical = 400 * MILLISECOND,
                                       .ready_at = traffic->ready_at ? traffic->ready_at : world->now};
    service->due = later(service->ends, world->now + MILLISECOND);
}
