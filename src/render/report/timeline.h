/* The usage model, summed over GPUs into a bounded number of stretches of time. */
#pragma once

#include "analysis/report/fleet.h"
#include "render/report/phrase.h"

#define MOST_STEPS 240

/* Equal steps, each of whole cells. Times are in seconds. */
struct timeline {
    double start, step;
    size_t count;
    double from, to; /* the period, which the first step and the last may overhang */
    uint32_t first_slot, slots_in_step;
};

/* In GPU-seconds. Each is a part of the next; `all` includes what was not observed. */
struct load {
    double busy, held, seen, all;
};

/* It has no steps for a snapshot. */
struct timeline timeline_cut(const struct sheet *sheet, const struct usage *usage, size_t most_steps);

/* Adds the GPU to a load for each step. Where nothing tells whether it was held, it counts as held. */
void timeline_add(const struct timeline *timeline, const struct fleet_gpu *gpu, struct load *loads);

/* A value for each step, or NAN: the mean of the GPUs, or the sum of the servers. False if none is known. */
bool timeline_gauge(const struct timeline *timeline, const struct fleet *fleet, enum subject_kind kind,
                    enum gauge gauge, double *values);

#define MOST_DAYS 16

/* By the hours of each day, in the process's time zone. Over MOST_DAYS, by the days of the week, from Monday. */
struct calendar {
    size_t count;
    bool weekly;
    struct day {
        double when; /* a moment of it */
        struct load hours[24];
    } days[MOST_DAYS];
};

/* Of the last 366 days at most. Fills in `busy` and `seen`. */
void calendar_fill(struct calendar *calendar, const struct sheet *sheet, const struct fleet *fleet);
