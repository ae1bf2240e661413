/* What services need of the GPUs, as learnt from their replicas, and what follows from it. */
#pragma once

#include "daemon/service/service.h"

void placement_learn(struct service *service);

/* Appends a new replica's value for CUDA_VISIBLE_DEVICES, or nothing if the choice is not ours. */
int placement_choose(const struct service *service, struct workload *workload, struct buffer *visible,
                     struct error *err);

/* How many of its replicas can be on the GPUs at once. */
unsigned placement_most_replicas(const struct service *service);

/* Whether it could come back only by waiting for someone's turn to end, or for memory that cannot be moved. */
bool placement_obstructed(const struct replica *replica);

/* If it keeps swapping because it sizes itself by the card, returns the `memory` to set and appends why; or 0. */
uint64_t placement_advice(const struct service *service, struct buffer *text);
