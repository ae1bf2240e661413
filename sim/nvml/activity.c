/* Utilisation, power and the profiling counters, all from when kernels have really run and how many blocks they had. */
#include "calls.h"

#include <stdlib.h>

#define CODEC_PERIOD_US 167000
#define RATE_PERIODS 2
#define IDLE_MILLIWATTS 50000
#define MOST_MILLIWATTS 300000
#define IDLE_MHZ 300
#define TOP_MHZ 1500
#define SHORTEST_GPM_INTERVAL (100 * MILLISECOND)

struct nvmlGpmSample_st {
    uint64_t time, busy, sm_busy, link_bytes[2];
};

static struct history card_history(unsigned card, uint64_t now)
{
    size_t count;
    struct history copy = board->cards[card].all;
    struct usage *usage = board_usage(card, &count);
    board_complete(&copy, usage, count, 0, now);
    free(usage);
    return copy;
}

static unsigned percent(uint64_t busy, uint64_t of)
{
    return (busy * 100 + of / 2) / of;
}

static unsigned recent_percent(unsigned card)
{
    uint64_t now = time_now(), busy = 0;
    struct history history = card_history(card, now);
    for (unsigned back = 0; back < RATE_PERIODS; back++)
        busy += history_busy(&history, now / HISTORY_PERIOD - back);
    return percent(busy, (RATE_PERIODS - 1) * HISTORY_PERIOD + now % HISTORY_PERIOD);
}

static nvmlReturn_t admit_utilization(const char *symbol, bool valid_arguments)
{
    return admit(symbol, valid_arguments) ?: settings.mode == MODE_MIG ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization)
{
    nvmlReturn_t result = admit_utilization(__func__, is_device(device) && utilization);
    if (!result)
        utilization->gpu = utilization->memory = recent_percent(device->card);
    return result;
}

static nvmlReturn_t idle_codec(const char *symbol, nvmlDevice_t device, unsigned *share, unsigned *period_us)
{
    nvmlReturn_t result = admit_utilization(symbol, is_device(device) && share && period_us);
    if (!result) {
        *share = 0;
        *period_us = CODEC_PERIOD_US;
    }
    return result;
}

nvmlReturn_t nvmlDeviceGetEncoderUtilization(nvmlDevice_t device, unsigned *percent, unsigned *period_us)
{
    return idle_codec(__func__, device, percent, period_us);
}

nvmlReturn_t nvmlDeviceGetDecoderUtilization(nvmlDevice_t device, unsigned *percent, unsigned *period_us)
{
    return idle_codec(__func__, device, percent, period_us);
}

/* A sample is stamped with the end of its period, in microseconds. */
static uint64_t stamp(uint64_t period)
{
    return (period + 1) * (HISTORY_PERIOD / 1000);
}

/* The first period that is still kept and has a later stamp. */
static uint64_t first_after(unsigned long long after_us, uint64_t now)
{
    uint64_t current = now / HISTORY_PERIOD;
    return MAX(after_us / (HISTORY_PERIOD / 1000), current - MIN(current, HISTORY_PERIODS - 1));
}

nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, nvmlSamplingType_t type, unsigned long long after_us,
                                  nvmlValueType_t *value_type, unsigned *count, nvmlSample_t *samples)
{
    nvmlReturn_t result = admit_utilization(__func__, is_device(device) && value_type && count && (!samples || *count));
    if (result || type != NVML_GPU_UTILIZATION_SAMPLES)
        return result ?: NVML_ERROR_NOT_SUPPORTED;
    *value_type = NVML_VALUE_TYPE_UNSIGNED_INT;
    if (!samples) {
        *count = HISTORY_PERIODS;
        return NVML_SUCCESS;
    }
    uint64_t now = time_now();
    struct history history = card_history(device->card, now);
    unsigned found = 0;
    for (uint64_t period = first_after(after_us, now); period < now / HISTORY_PERIOD && found < *count; period++)
        samples[found++] =
            (nvmlSample_t){stamp(period), {.uiVal = percent(history_busy(&history, period), HISTORY_PERIOD)}};
    *count = found;
    return found ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long after_us)
{
    nvmlReturn_t result = admit_utilization(__func__, is_device(device) && count);
    if (result)
        return result;
    size_t users;
    struct usage *usage = board_usage(device->card, &users);
    uint64_t now = time_now(), first = first_after(after_us, now), end = now / HISTORY_PERIOD;
    unsigned found = 0;
    for (size_t slot = 0; slot < MAX_CONTEXTS && first < end; slot++) {
        if (!board->cards[device->card].by_slot[slot].pid)
            continue;
        struct history history = board->cards[device->card].by_slot[slot];
        board_complete(&history, usage, users, history.pid, now);
        uint64_t busy = 0;
        for (uint64_t period = first; period < end; period++)
            busy += history_busy(&history, period);
        unsigned share = percent(busy, (end - first) * HISTORY_PERIOD);
        if (share && samples && found < *count)
            samples[found] =
                (nvmlProcessUtilizationSample_t){shown_pid(history.pid), stamp(end - 1), share, share, 0, 0};
        found += share > 0;
    }
    free(usage);
    result = !found ? NVML_ERROR_NOT_FOUND : !samples || found > *count ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
    *count = found;
    return result;
}

/* Power and clocks are the board's, and an instance has none. */
static nvmlReturn_t admit_board(const char *symbol, nvmlDevice_t device, bool valid_arguments)
{
    return admit(symbol, is_device(device) && valid_arguments)
               ?: device->instance ? NVML_ERROR_NOT_SUPPORTED
                                   : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts)
{
    nvmlReturn_t result = admit_board(__func__, device, milliwatts);
    if (!result)
        *milliwatts = IDLE_MILLIWATTS + (MOST_MILLIWATTS - IDLE_MILLIWATTS) / 100 * recent_percent(device->card);
    return result;
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts)
{
    nvmlReturn_t result = admit_board(__func__, device, milliwatts);
    if (!result)
        *milliwatts = MOST_MILLIWATTS;
    return result;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *mhz)
{
    nvmlReturn_t result = admit_board(__func__, device, mhz && type == NVML_CLOCK_SM);
    if (!result)
        *mhz = recent_percent(device->card) ? TOP_MHZ : IDLE_MHZ;
    return result;
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *mhz)
{
    nvmlReturn_t result = admit_board(__func__, device, mhz && type == NVML_CLOCK_SM);
    if (!result)
        *mhz = TOP_MHZ;
    return result;
}

/* Nothing ever slows its kernels. */
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons)
{
    nvmlReturn_t result = admit_board(__func__, device, reasons);
    if (!result)
        *reasons = recent_percent(device->card) ? 0 : nvmlClocksThrottleReasonGpuIdle;
    return result;
}

/* The card has no such sensor. */
// NOLINTNEXTLINE(readability-non-const-parameter): the signature is NVIDIA's
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *celsius)
{
    return admit_board(__func__, device, celsius && sensor == NVML_TEMPERATURE_GPU) ?: NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support)
{
    nvmlReturn_t result = admit(__func__, is_device(device) && support);
    if (result || support->version != NVML_GPM_SUPPORT_VERSION)
        return result ?: NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    support->isSupportedDevice = settings.gpm;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample)
{
    nvmlReturn_t result = admit(__func__, sample);
    if (!result)
        *sample = must_allocate(sizeof(**sample));
    return result;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample)
{
    nvmlReturn_t result = admit(__func__, sample);
    if (!result)
        free(sample);
    return result;
}

static nvmlReturn_t take_sample(unsigned card, nvmlGpmSample_t sample)
{
    if (!settings.gpm)
        return NVML_ERROR_NOT_SUPPORTED;
    uint64_t now = time_now();
    struct history history = card_history(card, now);
    _Atomic uint64_t *link = board->cards[card].link_bytes;
    *sample = (struct nvmlGpmSample_st){now, history.busy, history.sm_busy, {link[0], link[1]}};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample)
{
    return admit(__func__, is_card(device) && sample) ?: take_sample(device->card, sample);
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned instance, nvmlGpmSample_t sample)
{
    return admit(__func__, is_card(device) && settings.mode == MODE_MIG && !instance && sample)
               ?: take_sample(device->card, sample);
}

/* The time of a kernel whose process is killed drops out of the totals. */
static double gain(uint64_t before, uint64_t after)
{
    return after > before ? (double)(after - before) : 0;
}

static nvmlReturn_t compute(nvmlGpmMetric_t *metric, nvmlGpmSample_t a, nvmlGpmSample_t b)
{
    double length = gain(a->time, b->time), busy = MAX(gain(a->busy, b->busy), length);
    switch (metric->metricId) {
    case NVML_GPM_METRIC_GRAPHICS_UTIL:
        metric->value = 100 * gain(a->busy, b->busy) / busy;
        return NVML_SUCCESS;
    case NVML_GPM_METRIC_SM_UTIL:
        metric->value = MIN(100 * gain(a->sm_busy, b->sm_busy) / SM_COUNT / busy, 100);
        return NVML_SUCCESS;
    case NVML_GPM_METRIC_ANY_TENSOR_UTIL:
        metric->value = 0; /* plain C uses no tensor core */
        return NVML_SUCCESS;
    case NVML_GPM_METRIC_PCIE_TX_PER_SEC:
    case NVML_GPM_METRIC_PCIE_RX_PER_SEC: {
        enum direction way = metric->metricId == NVML_GPM_METRIC_PCIE_TX_PER_SEC ? TO_HOST : TO_DEVICE;
        metric->value = gain(a->link_bytes[way], b->link_bytes[way]) / 0x1p20 * SECOND / length;
        return NVML_SUCCESS;
    }
    default:
        return NVML_ERROR_NOT_SUPPORTED;
    }
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request)
{
    nvmlReturn_t result = admit(__func__, request && request->sample1 && request->sample2 && request->sample1->time &&
                                              request->sample2->time > request->sample1->time + SHORTEST_GPM_INTERVAL);
    if (result || request->version != NVML_GPM_METRICS_GET_VERSION)
        return result ?: NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    for (unsigned i = 0; i < request->numMetrics; i++)
        request->metrics[i].nvmlReturn = compute(&request->metrics[i], request->sample1, request->sample2);
    return NVML_SUCCESS;
}
