#include "daemon/sampling/sensors.h"

#define ANSWERS(function, ...) (nvml.function && nvml.function(__VA_ARGS__) == NVML_SUCCESS)

/* GPM needs its samples more than 100 ms apart. */
#define SHORTEST_GPM_INTERVAL (110 * MILLISECOND)
#define GPM_ROOM 1024

#define HOT                                                                                  \
    (nvmlClocksThrottleReasonSwThermalSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown | \
     nvmlClocksThrottleReasonHwPowerBrakeSlowdown | nvmlClocksThrottleReasonHwSlowdown)

static const struct {
    nvmlGpmMetricId_t id;
    enum gauge gauge;
    double unit;
} metrics[] = {
    {NVML_GPM_METRIC_GRAPHICS_UTIL, GAUGE_ENGINE, 0.01},    {NVML_GPM_METRIC_SM_UTIL, GAUGE_SM, 0.01},
    {NVML_GPM_METRIC_ANY_TENSOR_UTIL, GAUGE_TENSOR, 0.01},  {NVML_GPM_METRIC_PCIE_RX_PER_SEC, GAUGE_LINK_IN, MIB},
    {NVML_GPM_METRIC_PCIE_TX_PER_SEC, GAUGE_LINK_OUT, MIB},
};

static struct sensor {
    bool opened, profiles;
    nvmlDevice_t board;
    unsigned instance;
    double share, top_clock;
    unsigned long long busy_seen, uses_seen; /* NVML's time stamps */
    nvmlGpmSample_t profile[2];              /* the last, and room for the next */
    int64_t profiled_at;                     /* 0 if there is no last */
    double profiled[COUNT(metrics)];
} sensors[MAX_CARDS];

static void sensor_open(struct sensor *sensor, const struct card *card)
{
    *sensor = (struct sensor){.opened = true, .board = card->handle};
    if (card->mig && !(ANSWERS(nvmlDeviceGetDeviceHandleFromMigDeviceHandle, card->handle, &sensor->board) &&
                       ANSWERS(nvmlDeviceGetGpuInstanceId, card->handle, &sensor->instance)))
        return;
    /* The board's memory needs privileges under MIG. */
    nvmlMemory_t whole;
    if (card->mig && ANSWERS(nvmlDeviceGetMemoryInfo, sensor->board, &whole))
        sensor->share = share_of((double)card->total, (double)whole.total);
    unsigned mhz;
    if (ANSWERS(nvmlDeviceGetMaxClockInfo, card->handle, NVML_CLOCK_SM, &mhz))
        sensor->top_clock = mhz;
    nvmlGpmSupport_t support = {.version = NVML_GPM_SUPPORT_VERSION};
    sensor->profiles = ANSWERS(nvmlGpmQueryDeviceSupport, sensor->board, &support) && support.isSupportedDevice &&
                       ANSWERS(nvmlGpmSampleAlloc, &sensor->profile[0]) &&
                       ANSWERS(nvmlGpmSampleAlloc, &sensor->profile[1]);
}

static void profile(struct sensor *sensor, const struct card *card)
{
    static nvmlGpmMetricsGet_t *request;
    if (!request)
        request = must_calloc(1, sizeof *request + GPM_ROOM * sizeof(nvmlGpmMetric_t));
    *request =
        (nvmlGpmMetricsGet_t){NVML_GPM_METRICS_GET_VERSION, COUNT(metrics), sensor->profile[0], sensor->profile[1]};
    for (size_t i = 0; i < COUNT(metrics); i++)
        request->metrics[i] = (nvmlGpmMetric_t){.metricId = metrics[i].id};
    bool taken = card->mig ? ANSWERS(nvmlGpmMigSampleGet, sensor->board, sensor->instance, request->sample2)
                           : ANSWERS(nvmlGpmSampleGet, sensor->board, request->sample2);
    sensor->profile[0] = request->sample2;
    sensor->profile[1] = request->sample1;
    bool known = taken && sensor->profiled_at && ANSWERS(nvmlGpmMetricsGet, request);
    for (size_t i = 0; i < COUNT(metrics); i++)
        sensor->profiled[i] = known && !request->metrics[i].nvmlReturn ? request->metrics[i].value : NAN;
    sensor->profiled_at = taken ? clock_now() : 0;
}

/* The rates are of one moment, and would miss a short run or keep step with a rhythm. The driver's samples do not. */
static void read_busy(struct sensor *sensor, nvmlDevice_t device, double *gauges)
{
    nvmlUtilization_t rates;
    if (!ANSWERS(nvmlDeviceGetUtilizationRates, device, &rates))
        return;
    gauges[GAUGE_BUSY] = rates.gpu / 100.0;
    gauges[GAUGE_BANDWIDTH] = rates.memory / 100.0;

    static nvmlSample_t samples[512];
    nvmlValueType_t type;
    unsigned count = COUNT(samples), taken = 0;
    if (!ANSWERS(nvmlDeviceGetSamples, device, NVML_GPU_UTILIZATION_SAMPLES, sensor->busy_seen, &type, &count,
                 samples) ||
        type != NVML_VALUE_TYPE_UNSIGNED_INT) {
        /* The stamps are a wall clock's, which may have been set back. */
        sensor->busy_seen = 0;
        return;
    }
    double sum = 0;
    unsigned long long seen = sensor->busy_seen;
    for (const nvmlSample_t *sample = samples; sample < samples + lesser(count, COUNT(samples)); sample++) {
        sensor->busy_seen = greater(sensor->busy_seen, sample->timeStamp);
        if (seen && sample->timeStamp > seen && sample->sampleValue.uiVal <= 100) {
            sum += sample->sampleValue.uiVal;
            taken++;
        }
    }
    if (taken)
        gauges[GAUGE_BUSY] = sum / taken / 100;
}

static void read_board(nvmlDevice_t device, struct gpu_sample *sample)
{
    double *gauges = sample->gauges;
    unsigned value, other, period;
    unsigned long long reasons;
    if (ANSWERS(nvmlDeviceGetEncoderUtilization, device, &value, &period) &&
        ANSWERS(nvmlDeviceGetDecoderUtilization, device, &other, &period))
        gauges[GAUGE_VIDEO] = (double)greater(value, other) / 100;
    if (ANSWERS(nvmlDeviceGetPowerUsage, device, &value))
        gauges[GAUGE_POWER] = value / 1000.0;
    if (ANSWERS(nvmlDeviceGetEnforcedPowerLimit, device, &value))
        sample->power_limit = value / 1000.0;
    if (ANSWERS(nvmlDeviceGetClockInfo, device, NVML_CLOCK_SM, &value))
        gauges[GAUGE_CLOCK] = value;
    if (ANSWERS(nvmlDeviceGetTemperature, device, NVML_TEMPERATURE_GPU, &value))
        gauges[GAUGE_TEMPERATURE] = value;
    if (ANSWERS(nvmlDeviceGetCurrentClocksThrottleReasons, device, &reasons)) {
        gauges[GAUGE_POWER_CAPPED] = (reasons & nvmlClocksThrottleReasonSwPowerCap) != 0;
        gauges[GAUGE_OVERHEATED] = (reasons & HOT) != 0;
    }
}

/* The older call counts what the driver reserves as used. */
static double read_memory(const struct card *card)
{
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    uint64_t free;
    return ANSWERS(nvmlDeviceGetMemoryInfo_v2, card->handle, &memory) ? (double)memory.used
           : card_free(card, &free)                                   ? (double)excess(card->total, free)
                                                                      : NAN;
}

/* `after` is the stamp that the GPU's own samples were read from, or 0. An idle GPU has nothing to share out. */
static void read_uses(struct sensor *sensor, nvmlDevice_t device, unsigned long long after, bool busy,
                      struct card_processes *processes)
{
    unsigned count = COUNT(processes->uses);
    processes->use_count = 0;
    after = after ? after : sensor->uses_seen;
    if (!busy || !ANSWERS(nvmlDeviceGetProcessUtilization, device, processes->uses, &count, after))
        count = 0;
    sensor->uses_seen = 0;
    for (size_t i = 0; i < lesser(count, COUNT(processes->uses)); i++) {
        sensor->uses_seen = greater(sensor->uses_seen, processes->uses[i].timeStamp);
        /* Some drivers add entries that are stale, or nonsense. */
        if (processes->uses[i].timeStamp > after && processes->uses[i].smUtil <= 100)
            processes->uses[processes->use_count++] = processes->uses[i];
    }
}

void sensors_read(size_t gpu, struct gpu_sample *sample, struct card_processes *processes)
{
    const struct card *card = &node.cards.items[gpu];
    struct sensor *sensor = &sensors[gpu];
    if (!sensor->opened)
        sensor_open(sensor, card);
    *sample = (struct gpu_sample){.share = sensor->share, .top_clock = sensor->top_clock};
    gauges_clear(sample->gauges);
    if (sensor->profiles && (!sensor->profiled_at || clock_now() - sensor->profiled_at > SHORTEST_GPM_INTERVAL))
        profile(sensor, card);
    for (size_t i = 0; sensor->profiles && i < COUNT(metrics); i++)
        sample->gauges[metrics[i].gauge] = sensor->profiled[i] * metrics[i].unit;
    unsigned long long after = sensor->busy_seen;
    read_busy(sensor, card->handle, sample->gauges);
    read_uses(sensor, card->handle, after, sample->gauges[GAUGE_BUSY] > 0, processes);
    processes->listed = card_users(card, &processes->users);
    read_board(card->handle, sample);
    sample->gauges[GAUGE_MEMORY] = read_memory(card);
    for (size_t i = 0; i < GAUGE_COUNT; i++)
        if (!(sample->gauges[i] >= 0 && sample->gauges[i] <= gauge_facts[i].most))
            sample->gauges[i] = NAN;
}
