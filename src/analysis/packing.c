#include "analysis/packing.h"

void packing_run(const struct arrivals *arrivals, enum pack_rule rule, bool moves, struct packing *out)
{
    AUTO(pack_destroy) struct pack *pack = pack_create(arrivals->nodes, arrivals->node_count, rule);
    struct packing packing = {0};
    uint64_t arrived = 0;
    for (size_t i = 0; i < arrivals->pod_count; i++) {
        const struct pack_pod *pod = &arrivals->pods[i];
        struct pack_plan plan = {0};
        pack_learn(pack, pod);
        if (pack_choose(pack, pod, &plan.spot) || (moves && pack_plan_moves(pack, pod, &plan))) {
            pack_admit(pack, pod, &plan);
            packing.allocated += pack_demand(pod);
            packing.placed++;
            packing.moves += plan.move_count;
        }
        arrived += pack_demand(pod);
        if (arrived <= arrivals->capacity)
            packing.allocated_at_full = packing.allocated;
    }
    for (size_t node = 0; node < arrivals->node_count; node++)
        packing.whole += (uint64_t)pack_whole_gpus(pack, node) * arrivals->nodes[node].size;
    packing.in_pieces = arrivals->capacity - packing.allocated - packing.whole;
    *out = packing;
}

size_t packing_misfits(const struct cluster *cluster)
{
    AUTO(pack_destroy) struct pack *pack = pack_create(cluster->nodes, cluster->node_count, PACK_BEST_FIT);
    size_t misfits = 0;
    for (size_t i = 0; i < cluster->pod_count; i++)
        misfits += !pack_choose(pack, &cluster->pods[i], &(struct pack_spot){0});
    return misfits;
}
