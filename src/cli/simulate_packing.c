#include "analysis/packing.h"
#include "cli/simulate.h"

#include <errno.h>

static double gpus_of(uint64_t amount)
{
    return (double)amount / CLUSTER_WHOLE_GPU;
}

static double percent_of(const struct arrivals *arrivals, uint64_t amount)
{
    return 100 * (double)amount / (double)arrivals->capacity;
}

static json_t *packing_json(const struct arrivals *arrivals, const struct packing *packing)
{
    return json_pack("{sf sf sf sf sf sI sI sI}", "allocated_pct", percent_of(arrivals, packing->allocated),
                     "allocated_at_100_pct", percent_of(arrivals, packing->allocated_at_full), "gpus_allocated",
                     gpus_of(packing->allocated), "gpus_left_in_pieces", gpus_of(packing->in_pieces), "gpus_left_whole",
                     gpus_of(packing->whole), "pods_placed", (json_int_t)packing->placed, "pods_refused",
                     (json_int_t)(arrivals->pod_count - packing->placed), "moves", (json_int_t)packing->moves);
}

static void print_row(const char *name, const struct arrivals *arrivals, const struct packing *packing)
{
    printf("%-9s %8.2f%% %10.1f %15.1f %11.0f %12zu %6zu\n", name, percent_of(arrivals, packing->allocated),
           gpus_of(packing->allocated), gpus_of(packing->in_pieces), gpus_of(packing->whole), packing->placed,
           packing->moves);
}

static void report(const struct invocation *invocation, const struct cluster *cluster, const struct arrivals *arrivals,
                   uint64_t seed)
{
    struct packing ours, best_fit;
    packing_run(arrivals, PACK_KEEP_USABLE, flag(invocation, "moves"), &ours);
    packing_run(arrivals, PACK_BEST_FIT, false, &best_fit);
    size_t misfits = packing_misfits(cluster);
    if (flag(invocation, "json")) {
        json_auto_t *json = json_pack("{sb sI sI sI sI sf sI}", "simulated", true, "seed", (json_int_t)seed, "nodes",
                                      (json_int_t)arrivals->node_count, "gpus", (json_int_t)gpus_of(arrivals->capacity),
                                      "pods_offered", (json_int_t)arrivals->pod_count, "offered_pct",
                                      percent_of(arrivals, arrivals->demand), "listed_pods_unfit", (json_int_t)misfits);
        json_object_update_new(json, packing_json(arrivals, &ours));
        json_object_set_new(json, "best_fit", packing_json(arrivals, &best_fit));
        print_json(json);
        return;
    }
    printf("Simulated, with seed %llu: %zu pods ask for %.0f%% of the %.0f GPUs on %zu nodes.\n\n",
           (unsigned long long)seed, arrivals->pod_count, percent_of(arrivals, arrivals->demand),
           gpus_of(arrivals->capacity), arrivals->node_count);
    printf("POLICY    ALLOCATED  GPUS USED  LEFT IN PIECES  LEFT WHOLE  PODS PLACED  MOVES\n");
    print_row("gpudoze", arrivals, &ours);
    print_row("best fit", arrivals, &best_fit);
    if (misfits)
        printf("\n%zu of the %zu listed pods would not fit even an empty node: check their sizes and gpu_spec.\n",
               misfits, cluster->pod_count);
}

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
    report(invocation, &cluster, &arrivals, seed);
    return EXIT_SUCCESS;
}
