/*
 * Commands that wait for jobs. Every answer about a job is given here, after the policy's next step, so it says how the
 * job stands once all its consequences have been drawn and stored.
 */
#pragma once

#include "daemon/control.h"
#include "daemon/job/job.h"

enum wait_for {
    WAIT_FOR_NOTHING,
    WAIT_FOR_VERDICT, /* its next one, unless it is at rest and up to date */
    WAIT_FOR_END,
};

/* Answers with that job alone. */
void wait_begin(struct client *client, const struct user_job *job, enum wait_for what);

void waits_review(void);

/* When the first of them times out. */
int64_t waits_deadline(void);
