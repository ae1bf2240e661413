/*
 * Waiting for memory in place of failing for want of it. A thread inside the gate, and not holding the lock, writes:
 *
 *     CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
 *     while (room_wait(&room, result))
 *         result = allocate();
 *
 * It leaves the gate while it waits, so the workload can be evicted meanwhile. If the loop ends in success, `charge`
 * has been added to the device's account.
 */
#pragma once

#include "nvidia/cuda.h"
#include "preload/self.h"

struct room {
    struct device *device;
    uint64_t bytes;  /* what the allocation takes from the card; with 0, the first attempt asks nobody */
    uint64_t charge; /* what it takes from the shown size */
    bool guessing;   /* the size is unknown, so each failure doubles it */

    bool attempted;
    bool asking;
    bool last;
    unsigned failures;
};

/* For a call whose needs only the driver knows, on the current context's device. */
struct room room_guess(void);

bool room_wait(struct room *room, CUresult result);

/* Whether a thread waits for memory with no daemon to ask. Needs the lock. */
bool room_stranded(void);

/* In a forked child. */
void room_forsake(void);
