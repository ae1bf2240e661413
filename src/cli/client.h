/* Asking the daemon. The installation must have been settled (base/install.h). */
#pragma once

#include "base/error.h"

#include <jansson.h>

enum daemon_need {
    DAEMON_IF_RUNNING,
    DAEMON_START,
    DAEMON_AWAIT, /* for as long as it takes, and through any number of restarts */
};

/* Takes the request. Fails with ECONNREFUSED if there is no daemon and none is to be started. */
int daemon_ask(json_t *request, enum daemon_need need, json_t **reply, struct error *err);

/* The same of one that is running, whose answer may come with a descriptor. */
int daemon_ask_for_file(json_t *request, json_t **reply, int *file, struct error *err);
