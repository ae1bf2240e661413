#include "analysis/arrivals.h"

#include "base/random.h"

#include <errno.h>

static void shuffle_into(void *to, const void *from, size_t count, size_t size, uint64_t *seed)
{
    for (size_t i = 0; i < count; i++) {
        char *place = (char *)to + random_in(seed, 0, i) * size;
        memmove((char *)to + i * size, place, size);
        memcpy(place, (const char *)from + i * size, size);
    }
}

int arrivals_draw(const struct cluster *cluster, uint64_t seed, struct arena *arena, struct arrivals *out,
                  struct error *err)
{
    struct arrivals arrivals = {.node_count = cluster->node_count};
    arrivals.nodes = arena_allocate(arena, cluster->node_count, sizeof *arrivals.nodes);
    shuffle_into(arrivals.nodes, cluster->nodes, cluster->node_count, sizeof *arrivals.nodes, &seed);
    for (size_t i = 0; i < cluster->node_count; i++)
        arrivals.capacity += (uint64_t)cluster->nodes[i].gpus * cluster->nodes[i].size;

    AUTO(memory_free) struct pack_pod *listed = must_calloc(cluster->pod_count, sizeof *listed);
    shuffle_into(listed, cluster->pods, cluster->pod_count, sizeof *listed, &seed);
    while (cluster->pod_count) {
        struct pack_pod pod = arrivals.pod_count < cluster->pod_count
                                  ? listed[arrivals.pod_count]
                                  : cluster->pods[random_in(&seed, 0, cluster->pod_count - 1)];
        if (arrivals.demand + pack_demand(&pod) > arrivals.capacity * ARRIVALS_DEMAND_PCT / 100)
            break;
        if (arrivals.pod_count == ARRIVALS_MOST)
            return error_set(err, E2BIG, "it would take over %d of these pods to fill the nodes; list fewer nodes",
                             ARRIVALS_MOST);
        arrivals.demand += pack_demand(&pod);
        arrivals.pods = arena_grow(arena, arrivals.pods, arrivals.pod_count, sizeof pod);
        arrivals.pods[arrivals.pod_count++] = pod;
    }
    *out = arrivals;
    return 0;
}
