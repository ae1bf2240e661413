/* When kernels have run: in all, and lately period by period. Zeros are an empty one, and processes may share it. */
#pragma once

#include "settings.h"

#include <stdatomic.h>

#define HISTORY_PERIOD (100 * MILLISECOND)
#define HISTORY_PERIODS 100

struct history {
    atomic_int pid;
    _Atomic uint64_t busy, sm_busy; /* nanoseconds; the second is summed over the SMs, each of which takes a block */
    _Atomic uint64_t periods[HISTORY_PERIODS]; /* a period's number, and below it the nanoseconds that it was busy */
};

void history_add(struct history *history, uint64_t start, uint64_t end, uint64_t blocks);

/* Nanoseconds of the period that begins at number * HISTORY_PERIOD. Processes that overlap count as taking turns. */
uint64_t history_busy(const struct history *history, uint64_t number);
