/* Carrying out one of the daemon's jobs. */
#pragma once

#include "base/error.h"
#include "wire/mover.h"

struct task {
    struct job job;
    int channel;         /* to the agent, or -1 */
    struct place *place; /* for a job on an image */
    uint64_t ticket;
};

/* Puts the task in line. Tasks must come here in the order in which the daemon sent them. */
void task_queue(struct task *task);

/* Answers the daemon, and the agent if there is one. */
void task_run(struct task *task);

/* Completes an answer with `result` and `err`, and sends it to the daemon. */
void answer_send(struct answer answer, int result, const struct error *err);
