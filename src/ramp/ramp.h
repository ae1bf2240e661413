/*
 * Measures a target alone, and then with one co-tenant more at each step, under a load that never lets up. A step holds
 * only if the objective is met while every co-tenant runs: gpudoze may meet it by pausing them, which proves nothing.
 */
#pragma once

#include "ramp/load.h"

#define RAMP_MOST_CO_TENANTS (LOAD_MOST_QUERIES - 1)

/* The target, or a service that joins it under the same load. */
struct server {
    const char *name;
    bool is_service;
    struct query query;
    struct objective objective;
};

struct ramp_plan {
    struct server servers[LOAD_MOST_QUERIES]; /* the target first */
    size_t server_count;
    struct words copied; /* what follows `gpudoze run`; empty for no copies */
    unsigned most;       /* co-tenants */
    int gpu;             /* -1 for the target's */
    enum moment judged;
    double rate;
    size_t requests; /* to each server in a step */
    int64_t warmup, timeout;
};

enum verdict { VERDICT_HOLDS, VERDICT_DISPLACED, VERDICT_MISSES, VERDICT_ENDED };

struct step {
    unsigned co_tenants;
    const char *added; /* NULL for the baseline */
    enum verdict verdict;
    struct words notes;
    size_t figure_count;     /* 0 if it was cut short */
    struct figures *figures; /* for each of the first servers, until the step has been reported */
};

struct ramp_result {
    int gpu;
    int most;                   /* co-tenants that hold; -1 if even the baseline does not */
    int p95_leaves, p99_leaves; /* the co-tenants with which it is first above the objective's time, or -1 */
    unsigned steps;
    enum verdict first_failure;
};

struct ramp_calls {
    int (*status)(json_t **status, struct error *err); /* as of `ps` */
    void (*progress)(const char *phase, const char *detail);
    void (*step)(const struct step *step, void *context);
    void *context;
    const volatile sig_atomic_t *interrupted;
};

/* The result covers the steps that were completed, even on failure. No copy is left when it returns. */
int ramp_run(const struct ramp_plan *plan, const struct ramp_calls *calls, struct ramp_result *result,
             struct error *err);
