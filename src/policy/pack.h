/* Packing pods onto nodes. No I/O. Amounts are in any units, so long as pods and nodes agree. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PACK_MOST_GPUS 64 /* of one node */
#define PACK_MOST_MODELS 64
#define PACK_ANY_MODEL UINT64_MAX

struct pack_pod {
    uint64_t cpu, memory;
    uint64_t models; /* a bit for each model that it may run on */
    uint32_t gpus;
    uint32_t share; /* what it takes of each of them */
};

struct pack_node {
    uint64_t cpu, memory;
    uint32_t model;
    uint32_t gpus;
    uint32_t size; /* of each */
};
