/* Workloads as they were measured. What was not read is taken at its worst: always busy, and a whole card. */
#pragma once

#include "analysis/plan/demand.h"
#include "usage/usage.h"

/* From what `ps --json` prints. `origin` is for messages. */
int measured_read_status(const char *origin, const json_t *status, struct demands *demands, struct error *err);

/* Each GPU in the logs, of which there must be one at least, is a workload. */
int measured_read_logs(const struct usage *logs, struct demands *demands, struct error *err);
