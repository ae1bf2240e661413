#include "ramp/presence.h"

static bool says(const json_t *workload, const char *key, const char *text)
{
    return json_text(workload, key) && strcmp(json_text(workload, key), text) == 0;
}

struct presence presence_read(const json_t *status, const char *name, bool is_service)
{
    struct presence presence = {0};
    size_t i, j;
    const json_t *workload, *gpu;
    json_array_foreach (json_object_get(status, "workloads"), i, workload) {
        if (!says(workload, is_service ? "service" : "name", name))
            continue;
        if (json_array_size(json_object_get(workload, "pids")))
            json_array_foreach (json_object_get(workload, "gpus"), j, gpu)
                presence.gpus |= UINT64_C(1) << (json_integer_value(gpu) & 63);
        presence.bytes += json_count(workload, "bytes_total");
        presence.suspends += json_count(workload, "suspends");
        presence.idle |= says(workload, "state", "saved");
        presence.off_gpu |= json_is_true(json_object_get(workload, "held")) ||
                            (!says(workload, "state", "running") && !says(workload, "state", "saved"));
        presence.waiting = presence.waiting ? presence.waiting : json_text(workload, "waiting");
    }
    return presence;
}

bool presence_displaced(const struct presence *now, const struct presence *before, uint64_t gpus, struct buffer *how)
{
    size_t size = how->size;
    if (now->waiting)
        buffer_printf(how, "was kept waiting: %s", now->waiting);
    else if (now->off_gpu || (now->gpus && now->suspends != before->suspends))
        buffer_text(how, "was suspended");
    else if (gpus & ~now->gpus)
        buffer_printf(how, "was not on GPU %d", __builtin_ctzll(gpus & ~now->gpus));
    else if (now->gpus & ~before->gpus)
        buffer_printf(how, "spread to GPU %d", __builtin_ctzll(now->gpus & ~before->gpus));
    return how->size > size;
}
