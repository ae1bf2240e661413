/* Workloads as they were measured. What was not read is taken at its worst: always busy, and a whole card. */
#pragma once

#include "analysis/plan/demand.h"
#include "base/input.h"

/* From what `ps --json` prints. `origin` is for messages. */
int measured_read_status(const char *origin, const json_t *status, struct demands *demands, struct error *err);

/* Each GPU in a log of any known format is a workload, whose name begins with `prefix`. */
int measured_read_log(struct input *input, const char *prefix, struct demands *demands, struct error *err);
