#include "usage/gauge.h"

/* A desktop, or a program that polls, keeps an idle GPU at a percent or two. */
#define SHARE(name) {name, 1, 0.025}

/* Below DCGM's marks for a missing value. */
#define COUNTER(name) {name, 1e14, 0}

const struct gauge_facts gauge_facts[GAUGE_COUNT] = {
    [GAUGE_ALLOCATED] = SHARE("allocated"),
    [GAUGE_BUSY] = SHARE("busy"),
    [GAUGE_MEMORY] = {"memory", 1e13, 0},
    [GAUGE_ENGINE] = SHARE("engine"),
    [GAUGE_SM] = SHARE("sm"),
    [GAUGE_TENSOR] = SHARE("tensor"),
    [GAUGE_BANDWIDTH] = SHARE("bandwidth"),
    [GAUGE_VIDEO] = SHARE("video"),
    [GAUGE_POWER] = {"power", 5000, 0},
    [GAUGE_CLOCK] = {"clock", 10000, 0},
    [GAUGE_TEMPERATURE] = {"temperature", 150, 0},
    [GAUGE_POWER_CAPPED] = SHARE("power_capped"),
    [GAUGE_OVERHEATED] = SHARE("overheated"),
    [GAUGE_LINK_IN] = {"link_in", 2e12, 0},
    [GAUGE_LINK_OUT] = {"link_out", 2e12, 0},
    [GAUGE_ON_CPU] = SHARE("on_cpu"),
    [GAUGE_ON_STORAGE] = SHARE("on_storage"),
    [GAUGE_ON_NETWORK] = SHARE("on_network"),
    [GAUGE_ON_COPIES] = SHARE("on_copies"),
    [GAUGE_ON_SYNC] = SHARE("on_sync"),
    [GAUGE_WAITING] = SHARE("waiting"),
    [GAUGE_ASLEEP] = SHARE("asleep"),
    [GAUGE_QUEUED] = {"queued", 1e8, 0},
    [GAUGE_RUNNING] = {"running", 1e8, 0},
    [GAUGE_CACHE] = {"cache", 1, 0},
    [GAUGE_LAUNCHES] = COUNTER("launches"),
    [GAUGE_SUCCESSES] = COUNTER("successes"),
    [GAUGE_FAILURES] = COUNTER("failures"),
    [GAUGE_TOKENS_IN] = COUNTER("tokens_in"),
    [GAUGE_TOKENS_OUT] = COUNTER("tokens_out"),
    [GAUGE_BATCHES] = COUNTER("batches"),
    [GAUGE_ITEMS] = COUNTER("items"),
    [GAUGE_LATENCY_SECONDS] = COUNTER("latency_seconds"),
    [GAUGE_LATENCY] = COUNTER("latency"),
    [GAUGE_FIRST_BYTE] = COUNTER("first_byte"),
};
