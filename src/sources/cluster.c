#include "sources/cluster.h"

#include "base/csv.h"

#include <errno.h>

#define MOST_AMOUNT UINT32_MAX

/* Both files begin with the same columns. */
enum { NAME, CPU, MEMORY, GPUS, MODEL, SHARE };

static const struct csv_column node_columns[] = {
    [NAME] = {"sn|name", true},   [CPU] = {"cpu_milli", false}, [MEMORY] = {"memory_mib", false},
    [GPUS] = {"gpu|gpus", false}, [MODEL] = {"model", true},
};

static const struct csv_column pod_columns[] = {
    [NAME] = {"name", true},     [CPU] = {"cpu_milli", false}, [MEMORY] = {"memory_mib", false},
    [GPUS] = {"num_gpu", false}, [MODEL] = {"gpu_spec", true}, [SHARE] = {"gpu_milli", false},
};

static int read_amounts(const struct csv *csv, uint64_t *cpu, uint64_t *memory, uint32_t *gpus, struct error *err)
{
    uint64_t count;
    if (csv_whole(csv, CPU, MOST_AMOUNT, cpu, err) < 0 || csv_whole(csv, MEMORY, MOST_AMOUNT, memory, err) < 0 ||
        csv_whole(csv, GPUS, PACK_MOST_GPUS, &count, err) < 0)
        return -1;
    *gpus = (uint32_t)count;
    return 0;
}

/* The count of models, if it is none of them. */
static uint32_t find_model(const struct cluster *cluster, struct span name)
{
    uint32_t model = 0;
    while (model < cluster->models.count && !span_is_like(name, cluster->models.items[model]))
        model++;
    return model;
}

/* This and add_pod() return the row's count of GPUs. */
static int add_node(const struct csv *csv, struct arena *arena, struct cluster *cluster, struct error *err)
{
    struct pack_node node = {.model = find_model(cluster, csv_text(csv, MODEL)), .size = CLUSTER_WHOLE_GPU};
    if (read_amounts(csv, &node.cpu, &node.memory, &node.gpus, err) < 0)
        return -1;
    if (node.model == PACK_MOST_MODELS || cluster->node_count == CLUSTER_MOST_NODES) {
        error_set(err, E2BIG, "the limit is %d nodes, of %d models", CLUSTER_MOST_NODES, PACK_MOST_MODELS);
        return csv_blame(csv, err);
    }
    if (node.model == cluster->models.count)
        words_add(&cluster->models, arena, csv_text(csv, MODEL));
    cluster->nodes = arena_grow(arena, cluster->nodes, cluster->node_count, sizeof node);
    cluster->nodes[cluster->node_count++] = node;
    return (int)node.gpus;
}

/* A model that no node has adds nothing, so a pod that names only such models fits nowhere. */
static uint64_t allowed_models(const struct cluster *cluster, struct span names)
{
    uint64_t models = names.size ? 0 : PACK_ANY_MODEL;
    while (names.size) {
        uint32_t model = find_model(cluster, span_trim(span_take(&names, '|')));
        models |= model < cluster->models.count ? UINT64_C(1) << model : 0;
    }
    return models;
}

static int add_pod(const struct csv *csv, struct arena *arena, struct cluster *cluster, struct error *err)
{
    struct pack_pod pod = {.models = allowed_models(cluster, csv_text(csv, MODEL))};
    uint64_t share;
    if (read_amounts(csv, &pod.cpu, &pod.memory, &pod.gpus, err) < 0 ||
        csv_whole(csv, SHARE, CLUSTER_WHOLE_GPU, &share, err) < 0)
        return -1;
    if (!pod.gpus != !share) {
        error_set(err, EINVAL, "num_gpu and gpu_milli must both be 0, or neither; a whole GPU is 1 and 1000");
        return csv_blame(csv, err);
    }
    if (cluster->pod_count == CLUSTER_MOST_PODS) {
        error_set(err, E2BIG, "the limit is %d pods", CLUSTER_MOST_PODS);
        return csv_blame(csv, err);
    }
    pod.share = (uint32_t)share;
    cluster->pods = arena_grow(arena, cluster->pods, cluster->pod_count, sizeof pod);
    cluster->pods[cluster->pod_count++] = pod;
    return (int)pod.gpus;
}

static int read_rows(const char *path, const struct csv_column *columns, size_t count,
                     int (*add)(const struct csv *, struct arena *, struct cluster *, struct error *),
                     struct arena *arena, struct cluster *cluster, struct error *err)
{
    AUTO(csv_close) struct csv *csv = NULL;
    if (csv_open(path, &csv, err) < 0 || csv_header(csv, columns, count, err) < 0)
        return -1;
    bool any_gpu = false;
    for (int more; (more = csv_next(csv, err)) != 0;) {
        if (more > 0 && span_is_like(csv_text(csv, NAME), "total"))
            continue;
        int gpus = more < 0 ? -1 : add(csv, arena, cluster, err);
        if (gpus < 0)
            return -1;
        any_gpu |= gpus > 0;
    }
    return any_gpu ? 0 : error_set(err, ENODATA, "no row of %s has a GPU, so there is nothing to pack", csv_name(csv));
}

int cluster_read(const char *nodes, const char *pods, struct arena *arena, struct cluster *out, struct error *err)
{
    struct cluster cluster = {0};
    if (read_rows(nodes, node_columns, COUNT(node_columns), add_node, arena, &cluster, err) < 0 ||
        read_rows(pods, pod_columns, COUNT(pod_columns), add_pod, arena, &cluster, err) < 0)
        return -1;
    *out = cluster;
    return 0;
}
