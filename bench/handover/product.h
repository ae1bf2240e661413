/* gpudoze as a user meets it: its daemon, and the control socket that its commands use. */
#pragma once

#include "child.h"

#include <stdbool.h>

/* Each measurement has a daemon of its own, so that its first cycle finds nothing pinned or started. */
int product_start(pid_t *daemon, struct error *err);

/* Returns once its movers are gone too, and with them the images. */
void product_stop(pid_t *daemon);

/* Starts a subject as a workload and makes its context. One that `idles` is saved soon after it falls silent. */
int product_run(struct child *child, const char *name, bool idles, struct error *err);

/* Suspends a workload to a state, or resumes it if that is NULL. The reply is that of the command's --json. */
int product_move(const char *name, const char *state, json_t **reply, struct error *err);

/* Waits for a workload to be in a state. `entry`, unless NULL, gets what `ps` says of it then. */
int product_await(const char *name, const char *state, json_t **entry, struct error *err);

/* Waits for the save of a workload that idles and has just worked. */
int product_await_saved(const char *name, struct error *err);
