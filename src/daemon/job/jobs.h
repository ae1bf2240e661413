/* What the rest of the daemon asks of the jobs. */
#pragma once

#include "daemon/control.h"

/* Takes up the stored jobs. */
int jobs_recover(struct error *err);

/* Steps their policy, stores and starts what it has decided, and answers waits. Returns when to call it again. */
int64_t jobs_tend(void);

/* Whether any has not ended. */
bool jobs_live(void);

/* Adds `jobs` to what `ps` shows, and to its `workloads` those that are due and have no workload yet. */
void jobs_describe(json_t *status, uid_t caller);

int serve_submit(struct client *client, const json_t *request, struct error *err);
int serve_wait(struct client *client, const json_t *request, struct error *err);

/* Of a job, a workload or a service. */
int serve_stop(struct client *client, const json_t *request, struct error *err);

/* Takes NULL. */
void job_wait_free(struct job_wait *wait);
