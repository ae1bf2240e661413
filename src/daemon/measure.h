/* What each workload has needed since this daemon has known it, for `ps` and so for `plan`. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct workload;

/* Unseen is time that says nothing of its needs: it waits for a GPU, is suspended by hand, or cannot be heard. */
enum activity { ACTIVITY_UNSEEN, ACTIVITY_IDLE, ACTIVITY_BUSY, ACTIVITY_COUNT };

struct measure {
    enum activity activity;
    int64_t since;
    int64_t spent[ACTIVITY_COUNT];
    uint64_t peak; /* on any one GPU */
    unsigned gpus; /* the most that it has been on at once */
};

/* After the policy has had its report. */
void measure_update(struct workload *workload);

/* What has not been seen is null. */
json_t *measure_json(const struct workload *workload);
