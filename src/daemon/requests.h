/* What commands ask of the daemon. */
#pragma once

#include "daemon/control.h"

/* Replies, now or later, unless it fails. */
int request_serve(struct client *client, const json_t *request, struct error *err);

/* Returns -1. */
int request_not_understood(struct error *err);

/* Of a command that is to start something: that it means our GPUs, and which process it is. */
int request_check_caller(const struct client *client, const json_t *request, struct process_info *caller,
                         struct error *err);

/* Replies to the suspends and resumes of this workload that have come to an end. */
void requests_review(struct workload *workload, bool over);
