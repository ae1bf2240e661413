/* The terms on which each workload shares the GPUs. */
#pragma once

#include "daemon/workload.h"

/* Refuses what can never be met, and a team that is not the user's. Gives a user who names no team the first of theirs.
 */
int terms_check(struct terms *terms, uint64_t memory, uid_t user, struct error *err);

void terms_apply(struct workload *workload, const struct terms *terms);

/* After the teams have changed. */
void terms_refresh(void);

/* A workload whose first process ends before another uses CUDA is forgotten in between, and must keep its terms. */
void terms_remember(const struct workload *workload);
void terms_recall(struct workload *workload);

/* For `ps`. */
json_t *teams_json(void);
