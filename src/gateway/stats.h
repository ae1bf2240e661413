/* What is counted for each route, and its form for Prometheus. */
#pragma once

#include "base/buffer.h"

#define HISTOGRAM_BOUNDS 16
#define STATUS_HUNG_UP 499

extern const int64_t histogram_bounds_ms[HISTOGRAM_BOUNDS];

struct histogram {
    uint64_t counts[HISTOGRAM_BOUNDS + 1], count;
    int64_t sum; /* in microseconds, which cannot overflow */
};

struct stats {
    uint64_t by_status[500]; /* from 100 */
    uint64_t requests, successes, input_tokens, output_tokens, batches, batched;
    uint64_t timed, late; /* answers, and those that missed the objective */
    struct histogram first_bytes, durations, wakes;
};

void histogram_add(struct histogram *histogram, int64_t duration);

struct request;

/* Counts a client's request at its end. */
void stats_count(const struct request *request, int status);

void metrics_write(struct buffer *out);

/* For the owner's own. `label` may be NULL. */
void metric_begin(struct buffer *out, const char *name, const char *type, const char *help);
void metric_write(struct buffer *out, const char *name, const char *service, const char *label, const char *text,
                  double value);

/* Names and their texts by turns, up to a NULL. */
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})
void metric_write_labelled(struct buffer *out, const char *name, const char *const *labels, double value);
