/* Who may use the gateway: API keys, and the origins of web pages. */
#pragma once

#include "gateway/request.h"

/* Sets `admitted`. Returns false if it has answered: a preflight, or a page that may not call us. */
bool access_check(struct request *request);

void access_refuse(struct request *request);

/* The fields that let a page read the answer. */
void access_write_fields(const struct request *request, struct buffer *out);
