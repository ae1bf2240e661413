/* Probes and scrapes, which must neither wake a service nor keep it awake. */
#pragma once

#include "gateway/request.h"
#include "gateway/route.h"

/* If the request is one of them, forwards or answers it, and returns true. */
bool passive_answer(struct request *request, struct route *route);
