/* What commands ask of the daemon. */
#pragma once

#include "daemon/control.h"

/* Replies, now or later, unless it fails. */
int request_serve(struct client *client, const json_t *request, struct error *err);

/* Replies to the suspends and resumes of this workload that have come to an end. */
void requests_review(struct workload *workload, bool over);
