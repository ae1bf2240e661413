/* A copy of the user's command, as a workload under a keeper, which ends its whole tree when we ask or when we die. */
#pragma once

#include "base/words.h"

#include <sys/types.h>

struct copy {
    pid_t keeper; /* 0 if there is none */
    int log;
};

/* `words` follow `gpudoze run --name NAME`. In them, ${COPY} stands for `number`. */
int copy_start(struct copy *copy, const char *name, unsigned number, const struct words *words, const char *gpu_uuid,
               struct error *err);

/* If it has, appends how, and its last words. */
bool copy_ended(struct copy *copy, struct buffer *how);

/* The first only asks, so that several can end side by side. */
void copy_dismiss(const struct copy *copy);
void copy_await_end(struct copy *copy);
