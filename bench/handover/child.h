/* A running subject (subject/subject.h), as the benchmark sees it. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdint.h>
#include <sys/types.h>

struct child {
    pid_t pid;
    FILE *channel;
    json_t *reply; /* the latest */
};

/* Returns once it has initialised the driver. With a `name`, it runs under gpudoze and is idle after `idle`. */
int child_start(struct child *child, const char *name, const char *idle, struct error *err);

/* The same, and makes its context. */
int child_open(struct child *child, const char *name, const char *idle, struct error *err);

/* Returns once it is gone. Takes one that never started. */
void child_stop(struct child *child);

/* These take the arguments, which may be NULL. child_ask() is child_tell(), then child_hear(). */
void child_tell(struct child *child, const char *verb, json_t *arguments);
int child_hear(struct child *child, struct error *err);
int child_ask(struct child *child, const char *verb, json_t *arguments, struct error *err);

/* Of the latest reply: a number in it, when its request was done, and how long that took by the subject's clock. */
double child_number(const struct child *child, const char *key);
int64_t child_ended(const struct child *child);
double child_seconds(const struct child *child);
