/* What the gateway answers itself on the port that serves all. */
#pragma once

#include "gateway/request.h"

#define PAGE_PATH "/top"

/* Returns whether it has answered, which it does for any request without a key. */
bool endpoints_answer(struct request *request);

/* An array of all, as their owner describes them. */
json_t *endpoints_services(void);

/* 404, with the names that there are. */
void endpoints_refuse_name(struct request *request, struct span name);
