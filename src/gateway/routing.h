/* Finds a request's route. The first two return false if they have answered it. */
#pragma once

#include "gateway/request.h"

bool routing_begin(struct request *request);
bool routing_add_body(struct request *request, struct span bytes);
void routing_end(struct request *request);
