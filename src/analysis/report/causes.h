/* The causes, and the words for each way in which one shows: its evidence, and what to do. */
#pragma once

#include "analysis/report/claim.h"

enum cause {
    CAUSE_NONE, /* a doubt, whose `title` is its topic */
    CAUSE_UNUSED,
    CAUSE_DEMAND_IDLE,
    CAUSE_STARVED,
    CAUSE_SMALL_KERNELS,
    CAUSE_OVERSIZED,
    CAUSE_OVERLOADED,
    CAUSE_HUNG,
    CAUSE_HOARDED,
    CAUSE_THROTTLED,
    CAUSE_HEADROOM,
    CAUSE_COUNT,
};

extern const struct cause_facts {
    const char *name;
    const char *waste;  /* what the time was wasted on; NULL if it is no waste */
    double least_share; /* of a GPU's time; below it, this is the ordinary give and take of a healthy one */
} cause_facts[CAUSE_COUNT];

/* Its texts are for wording_json(). */
extern const struct reason_facts {
    enum cause cause;
    const char *title, *evidence, *fix, *command, *waits_for;
} reason_facts[REASON_COUNT];

#define SMI_LOG                                                                                                        \
    "nvidia-smi --query-gpu=timestamp,uuid,index,name,utilization.gpu,utilization.memory,memory.used,memory.total,"    \
    "power.draw,power.limit,clocks.sm,clocks.max.sm,temperature.gpu,clocks_throttle_reasons.active --format=csv -l 5 " \
    "> gpu.csv"
#define DCGM_LOG "dcgmi dmon -e 203,1001,1002,1004,1005,155,252 -d 1000 > dcgm.log"
#define LIVE_LOG "gpudoze daemon &\ngpudoze run -- COMMAND\ngpudoze report"
