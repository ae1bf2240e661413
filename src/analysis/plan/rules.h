/*
 * Which workloads can share one card, in which mode, and why. docs/plan.md states the rules.
 *
 * Whatever fits a card still fits it when one workload leaves. The search and its proofs rest on that.
 */
#pragma once

#include "analysis/plan/demand.h"

/* As many clients as an MPS server takes. */
#define MOST_TENANTS 48

/* vLLM's --gpu-memory-utilization, unless it is told otherwise. */
#define VLLM_SHARE 0.9

/* In order of preference, which is that of how much must be set up. */
enum mode { MODE_DEDICATED, MODE_TIME_SLICING, MODE_MPS, MODE_MIG, MODE_SUSPENSION, MODE_COUNT };

#define ALL_MODES ((1u << MODE_COUNT) - 1)

extern const char *const mode_names[MODE_COUNT];

struct rules {
    struct hardware hardware;
    unsigned modes; /* a bit for each that may be used; a card of its own is always allowed */
    double load;    /* the share of its time for which a shared card may be booked */
};

struct tenants {
    size_t count;
    const struct demand *items[MOST_TENANTS];
};

/* The most memory that one workload can have on a card. */
uint64_t rules_largest(const struct hardware *hardware);

/* Whether it can share a card with nothing at all. */
bool rules_alone(const struct demand *demand);

/* `why` may be NULL. It gets what makes them fit, or the first thing that does not. */
bool rules_allow(const struct rules *rules, enum mode mode, const struct tenants *tenants, struct buffer *why);

/* The first mode in which they fit, or MODE_COUNT. */
enum mode rules_choose(const struct rules *rules, const struct tenants *tenants);

/* The smallest MIG profile that will do, or `profile_count`. */
unsigned rules_profile(const struct rules *rules, const struct demand *demand);

/* How long it takes to come back to a card. */
int64_t rules_wake(const struct hardware *hardware, const struct demand *demand);

/*
 * What a workload takes of a shared card in one mode, at the least. Neither share adds up to more than 1 among those
 * that the mode allows together. Both are CLOSED if it allows this one with nobody.
 */
struct weight {
    float memory, time;
};

#define CLOSED 2

struct weight rules_weight(const struct rules *rules, enum mode mode, const struct demand *demand);
