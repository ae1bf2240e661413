/*
 * Takes samples in any order, and gives them back in order of time.
 *
 * One GPU's readings are spread over a series for each pod that has held it, and Prometheus gives one series after
 * another, so none can be weighed before all are there. They are packed into a few bytes each, and what exceeds a fixed
 * budget of memory goes to a temporary file. Times are in milliseconds.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Begins zeroed but for `group`, and stays where it is until the store is freed. */
struct strand {
    uint32_t group; /* those of one group are given back together */
    uint16_t size, capacity;
    unsigned char *bytes;
    int64_t first;
    struct trail {
        int64_t time, step;
        uint64_t bits;
    } trail;
};

struct store;

struct store *store_create(void);
void store_free(struct store **store);

int store_add(struct store *store, struct strand *strand, int64_t time, double value, struct error *err);

/* After the last store_add(). */
int store_sort(struct store *store, struct error *err);

typedef int sample_taker(void *context, struct strand *strand, int64_t time, double value, struct error *err);
int store_replay(struct store *store, uint32_t group, sample_taker *take, void *context, struct error *err);
