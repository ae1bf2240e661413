/* The ways to take a program off the GPU and bring it back, each timed by the same loop. */
#pragma once

#include "bench.h"

enum contender {
    PARKED_IDLE,
    PARKED_NOW,
    RELEASED_IDLE,
    RELEASED_NOW,
    DRIVER,
    COPIER,
    COLD,
    CONTENDERS,
};

extern const char *const contender_names[CONTENDERS];

/* Reports the driver's checkpoint of a context that holds nothing. */
void empty_checkpoint_measure(void);

/* Reports the first and the repeat cycle of each contender whose bit is set. */
void contenders_measure(unsigned chosen, enum kind kind, uint64_t size);
