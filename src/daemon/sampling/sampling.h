/*
 * Live sampling. Each period the loop takes a census, one thread reads the GPUs and /proc for it, and now and then
 * another stores what has gathered. Either may hang without harm to the loop, and the second without harm to the first.
 */
#pragma once

#include "daemon/control.h"

/* At the start, and after each change of the configuration. */
void sampling_configure(void);

/* Stores what is left, if that can be done soon. */
void sampling_finish(void);

/* Answers once all that has happened so far is stored: with the ledger's path, or for other users with an extract. */
int serve_ledger(struct client *client, const json_t *request, struct error *err);
