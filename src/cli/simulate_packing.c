#include "analysis/arrivals.h"
#include "cli/simulate.h"

#include <errno.h>

int simulate_packing(const struct invocation *invocation, uint64_t seed)
{
    const char *nodes = flag(invocation, "nodes"), *pods = flag(invocation, "pods");
    struct error err;
    if (!nodes || !pods) {
        error_set(&err, EINVAL, "packing needs both --nodes CSV and --pods CSV");
        return complain(EXIT_USAGE, &err);
    }
    AUTO(arena_drop) struct arena *arena = arena_create();
    struct cluster cluster;
    struct arrivals arrivals;
    if (cluster_read(nodes, pods, arena, &cluster, &err) < 0 ||
        arrivals_draw(&cluster, seed, arena, &arrivals, &err) < 0)
        return complain(EXIT_FAILURE, &err);
    printf("Simulated: %zu pods offered to %zu nodes.\n", arrivals.pod_count, arrivals.node_count);
    return EXIT_SUCCESS;
}
