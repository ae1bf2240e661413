/* What a trace of requests would need, and how long they would wait, under gpudoze and under the usual alternatives. */
#pragma once

#include "analysis/replay/waits.h"
#include "policy/terms.h"
#include "sources/trace.h"

struct replay_settings {
    uint64_t card, memory;      /* of each GPU; and what each service allocates */
    int64_t wake;               /* from having room to answering */
    int64_t evict;              /* saving, and parking */
    int64_t release;            /* the driver's checkpoint, on top of that */
    struct objective objective; /* for wakes */
    int64_t keep_warm, cold_start;
    void (*progress)(size_t gpus, double done); /* or NULL */
};

struct outcome {
    size_t gpus;
    struct waits requests; /* time spent queued or paused */
    struct waits wakes;    /* from the first request that finds its service asleep until it answers */
    uint64_t late_wakes;
    uint64_t paused, moves;
    double warm_hours; /* for the timer: GPU-hours if cards were rented only while they are warm */
};

static inline void outcome_note_wake(struct outcome *outcome, const struct replay_settings *settings, int64_t took)
{
    waits_add(&outcome->wakes, took, 1);
    outcome->late_wakes += took > settings->objective.limit;
}

static inline bool outcome_meets(const struct outcome *outcome, const struct replay_settings *settings)
{
    return (double)outcome->late_wakes <= (double)outcome->wakes.count * settings->objective.late_share + 1e-6;
}

/* world.c: the real policy on that many GPUs. It fails only if the policy overbooks a card or strands a request. */
int replay_policy(const struct trace *trace, const struct replay_settings *settings, size_t gpus, struct outcome *out,
                  struct error *err);

/* How many services a card holds at once. */
size_t replay_tenants(const struct replay_settings *settings);

/* fewest.c: on the fewest GPUs that meet the objective. If none do, on as many as could help. */
int replay_fewest(const struct trace *trace, const struct replay_settings *settings, struct outcome *out,
                  struct error *err);

/* baselines.c: a card for each service; and as many cards as keep each service warm for a time after its requests. */
void replay_dedicated(const struct trace *trace, struct outcome *out);
void replay_keep_warm(const struct trace *trace, const struct replay_settings *settings, struct outcome *out);

/* A first guess at the fewest: enough that a service which becomes busy seldom finds all of them at work. */
size_t replay_estimate(const struct trace *trace, const struct replay_settings *settings);

/* The index of the earliest. */
static inline size_t replay_soonest(const int64_t *times, size_t count)
{
    size_t soonest = 0;
    int64_t time = NEVER;
    for (size_t i = 0; i < count; i++) {
        soonest = times[i] < time ? i : soonest;
        time = earlier(time, times[i]);
    }
    return soonest;
}
