#include "analysis/report/collect.h"

#include "analysis/report/causes.h"
#include "analysis/report/figures.h"

#define SHORT_LOG 600 /* seconds */
#define SERVER_METRICS "gpudoze report http://PROMETHEUS:9090 --slo p99=500ms"

void collect_add(json_t *report, const char *topic, json_t *why, const char *command, json_t *gpus)
{
    json_array_append_new(json_object_get(report, "collect"), json_pack("{s:s, s:o, s:s, s:o}", "topic", topic, "why",
                                                                        why, "command", command, "gpus", gpus));
}

static bool lacks_utilisation(const struct fleet_gpu *gpu)
{
    return !gpu->busy;
}

static bool lacks_time(const struct fleet_gpu *gpu)
{
    return gpu->busy && !gpu_can_be_judged(gpu);
}

static bool lacks_length(const struct fleet_gpu *gpu)
{
    return gpu_can_be_judged(gpu) && fleet_busy(gpu, ALL_TIME).seen < SHORT_LOG;
}

static bool lacks_memory(const struct fleet_gpu *gpu)
{
    return gpu_can_be_judged(gpu) && !subject_track(gpu->subject, GAUGE_MEMORY);
}

static bool lacks_effort(const struct fleet_gpu *gpu)
{
    return gpu_can_be_judged(gpu) && cell_mean(fleet_busy(gpu, ALL_TIME)) >= 0.5 &&
           !subject_track(gpu->subject, GAUGE_SM) && !subject_track(gpu->subject, GAUGE_POWER);
}

static const struct {
    const char *topic;
    bool (*holds)(const struct fleet_gpu *gpu);
    const char *why, *command;
} lacks[] = {
    {"utilisation", lacks_utilisation,
     "There is no utilisation here, so busy and idle time are unknown. Log utilization.gpu. Under MIG, nvidia-smi has "
     "none, but DCGM has it for each instance.",
     SMI_LOG "\n" DCGM_LOG},
    {"time", lacks_time,
     "A snapshot, or under a minute or ten readings, cannot tell a pause from waste. Log for an hour at least, and "
     "better for a day.",
     SMI_LOG},
    {"length", lacks_length,
     "Under ten minutes may show only a start-up or a lull. Log for an hour at least before you act on it.", SMI_LOG},
    {"memory", lacks_memory,
     "Without the memory in use, a GPU that is held idle looks like one that nobody uses, and one that is too large "
     "like one that is starved.",
     SMI_LOG},
    {"effort", lacks_effort,
     "Utilisation says only that some kernel ran. Power, clocks and SM activity would show a hang, throttling or small "
     "kernels.",
     SMI_LOG "\n" DCGM_LOG},
};

/* The GPUs of the finding with that reason, or NULL. */
static json_t *found_on(const json_t *report, enum reason reason)
{
    size_t i;
    const json_t *finding;
    json_array_foreach (json_object_get(report, "findings"), i, finding)
        if (strcmp(json_text(finding, "title"), reason_facts[reason].title) == 0)
            return json_copy(json_object_get(finding, "gpus"));
    return NULL;
}

static void servers_check(json_t *report, const struct fleet *fleet)
{
    bool apart = false, untimed = false;
    size_t i;
    const json_t *server;
    json_array_foreach (json_object_get(report, "servers"), i, server) {
        apart |= !json_array_size(json_object_get(server, "gpus"));
        untimed |= json_is_true(json_object_get(server, "since_start"));
    }
    if (!fleet->count)
        collect_add(
            report, "gpus",
            json_string(
                "These inputs have no GPU readings. Log the GPUs over the same time, and give both to the report."),
            SMI_LOG, json_array());
    else if (apart)
        collect_add(report, "placement",
                    json_string("Some servers could not be matched to their GPUs. That takes the same pod, workload or "
                                "host in both inputs, as dcgm-exporter gives on Kubernetes."),
                    "dcgm-exporter --kubernetes", json_array());
    if (untimed)
        collect_add(
            report, "rates",
            json_string(
                "One scrape gives a server's totals since it started, but no rates. Have Prometheus scrape it."),
            SERVER_METRICS, json_array());
}

void collect_lacks(json_t *report, const struct fleet *fleet)
{
    for (size_t i = 0; i < COUNT(lacks); i++) {
        json_auto_t *gpus = json_array();
        for (const struct fleet_gpu *gpu = fleet->gpus; gpu < fleet->gpus + fleet->count; gpu++)
            if (lacks[i].holds(gpu))
                json_array_append_new(gpus, name_json(gpu->label));
        if (json_array_size(gpus))
            collect_add(report, lacks[i].topic, json_string(lacks[i].why), lacks[i].command, json_incref(gpus));
    }
    json_t *gpus = found_on(report, REASON_GAPS);
    if (gpus)
        collect_add(report, "waits",
                    json_string("A log cannot say what a starved GPU waits for. The daemon measures it: CPU, storage, "
                                "network, copies or synchronisation."),
                    LIVE_LOG, gpus);
    gpus = found_on(report, REASON_MAY_PROTECT);
    if (gpus)
        collect_add(
            report, "latency",
            json_string(
                "Whether the objective is met takes the server's latency histogram, with a bucket near the limit."),
            SERVER_METRICS, gpus);
    servers_check(report, fleet);
}
