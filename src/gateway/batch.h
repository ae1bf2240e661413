/*
 * Merges requests that map a list to a list. A batch waits in its route's queue as one request, and takes in others
 * until it is sent. Inputs and results are moved as the bytes that they are, so no number is rounded on the way.
 */
#pragma once

#include "gateway/request.h"
#include "gateway/route.h"

/* Returns whether the request has become a part of a batch. */
bool batch_offer(struct request *request);

/* Whether to send it to this backend now. If not, it has arranged for another look. */
bool batch_ripe(const struct batch *batch, const struct backend *backend);

/* Returns the request to send, which is the part itself if there is only one. */
struct request *batch_seal(struct batch *batch);

/* For its parts. */
void batch_set_stage(struct batch *batch, enum request_stage stage);

/* A batch ends with the last of its parts. */
void batch_leave(struct request *request);

struct request *batch_first(const struct batch *batch);
struct upstream *batch_upstream(const struct batch *batch);
