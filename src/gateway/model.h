/* Routing by the `model` in a request's body or query, and the changes to the body that its route asks for. */
#pragma once

#include "gateway/names.h"
#include "gateway/request.h"

void model_begin(struct request *request);
void model_feed(struct request *request, struct span bytes);

/* Whether the request asks for events. One that is not routed by its model is read only now. */
bool model_streams(struct request *request);

/* NULL if it has answered the request. */
struct route *model_route(struct request *request);
