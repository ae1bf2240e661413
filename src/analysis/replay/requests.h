/* One service's requests as they arrive, queue, run side by side, are paused and end. It is moved on in long strides.
 */
#pragma once

#include "analysis/replay/waits.h"
#include "sources/trace.h"

struct requests {
    const struct burst *burst, *end; /* the first that has not all been let in */
    uint64_t taken;                  /* of that one */
    int64_t busy_until;              /* when those that have been let in end, unless they are paused */
    struct buffer flight;
    struct waits *waits; /* each is counted when it has ended */
};

void requests_init(struct requests *requests, const struct trace_service *service, struct waits *waits);
void requests_free(struct requests *requests);

/* When the first that has not been let in arrives, or NEVER. */
static inline int64_t requests_next(const struct requests *requests)
{
    return requests->burst < requests->end ? burst_arrival(requests->burst, requests->taken) : NEVER;
}

/* Lets in all that arrive by `until`, none before `opened`. */
void requests_admit(struct requests *requests, int64_t opened, int64_t until);

/* Counts those that have ended. */
void requests_retire(struct requests *requests, int64_t now);

/* Those in flight have stood still for `pause`. Returns how many they are. */
uint64_t requests_delay(struct requests *requests, int64_t pause);

/* A time up to which it stays busy if all are let in: the end of its busy spell, unless that is far off. */
int64_t requests_horizon(const struct requests *requests);
