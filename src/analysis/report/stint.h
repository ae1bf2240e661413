/* The rules for a stint: a stretch in which someone has the GPU, taken as a whole. */
#pragma once

#include "analysis/report/claim.h"
#include "analysis/report/service.h"

/* What holds for all of one GPU's time. */
struct setting {
    const struct fleet_gpu *gpu;
    const struct objective *slo;
    bool assumes_slo;  /* the objective is meant for it, although no server is known to run on it */
    double period;     /* seconds between readings; 0 if unknown */
    double full_power; /* watts that it can draw at least; NAN if unknown */
    double top_clock;
};

struct stint {
    const struct setting *setting;
    uint32_t first, end;
    struct cell busy;         /* without the time in which nobody had the GPU */
    bool serves;              /* a server on it was observed */
    struct quality quality;   /* the worst of its servers' */
    double queueing, answers; /* the share of the time with requests waiting; requests and tokens completed */
    struct claim claim;       /* with its holder and figures, but no reason yet */
};

/* `vacant` is the seconds of it in which nobody had the GPU. */
struct stint stint_measure(const struct setting *setting, uint32_t first, uint32_t end, double vacant);

/* Gives its claim a reason and a stake. REASON_NONE if it is healthy. */
void stint_judge(struct stint *stint);

/* The same for one in which a kernel ran all the time. Returns false, and changes nothing, unless it is a hang. */
bool stint_judge_hang(struct stint *stint);

/* Whether its holder kept using the GPU, however little that shows in utilisation. */
bool stint_is_attended(const struct stint *stint);

/* What can be said of a server alone. */
struct claim server_judge(const struct subject *server, const struct objective *slo);
