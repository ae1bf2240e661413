/* What the gateway answers itself on the port that serves all. */
#pragma once

#include "gateway/request.h"

/* Returns whether it has answered, which it does for any request without a key. */
bool endpoints_answer(struct request *request);

/* 404, with the names that there are. */
void endpoints_refuse_name(struct request *request, struct span name);
