/*
 * What a workload was started with. It travels in the environment, so every process of the tree inherits it and can
 * tell it to any later daemon.
 */
#pragma once

#include "base/util.h"

#include <errno.h>
#include <stdbool.h>
#include <sys/random.h>

#define SPEC_VARIABLE "GPUDOZE_WORKLOAD"
#define PLACED_VARIABLE "GPUDOZE_PLACED" /* the CUDA_VISIBLE_DEVICES that it was started with, if that is ours */
#define SPEC_NAME_SIZE 64
#define SPEC_TEXT_SIZE 128

struct spec {
    uint64_t id;     /* random; with the owner's uid, it identifies the workload */
    int64_t idle;    /* nanoseconds */
    uint64_t memory; /* 0 for the default */
    char name[SPEC_NAME_SIZE];
};

static inline uint64_t spec_new_id(void)
{
    uint64_t id;
    /* So few bytes come whole, or the kernel is too old for us anyway. */
    if (TEMP_FAILURE_RETRY(getrandom(&id, sizeof id, 0)) < 0)
        abort();
    return id >> 1;
}

void spec_format(const struct spec *spec, char text[static SPEC_TEXT_SIZE]);
bool spec_parse(const char *text, struct spec *spec);
bool spec_name_valid(const char *name);

/* A valid name made from a command, such as "train.py" from "./train.py". */
void spec_name_from(const char *command, char name[static SPEC_NAME_SIZE]);

/* A real context takes some hundreds of MiB whatever the card, and a framework's kernels as much again. */
#define SMALLEST_REAL_CARD (3 * GIB)

/* The size that a workload is shown for a card. The rest is for contexts and the driver's own allocations. */
static inline uint64_t spec_shown(const struct spec *spec, uint64_t card)
{
    if (spec->memory)
        return lesser(spec->memory, card);
    uint64_t least = card < SMALLEST_REAL_CARD ? 16 * MIB : lesser(card / 5, 3 * GIB);
    return excess(card, greater(card / 16, least)) / (2 * MIB) * (2 * MIB);
}

/* What to reserve for a context that does not exist yet. */
static inline uint64_t context_estimate(uint64_t card)
{
    return round_up(greater(lesser(card / 50, GIB), card < SMALLEST_REAL_CARD ? 0 : 256 * MIB), 2 * MIB);
}

/* What to keep free for a mover that has yet to start. */
static inline uint64_t mover_estimate(uint64_t card)
{
    return context_estimate(card) + greater(card / 128, 6 * MIB);
}
