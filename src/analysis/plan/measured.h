/* Workloads as they were measured. What was not read is taken at its worst: always busy, and a whole card. */
#pragma once

#include "analysis/plan/demand.h"
#include "base/csv.h"

/* From what `ps --json` prints. `origin` is for messages. */
int measured_read_status(const char *origin, const json_t *status, struct demands *demands, struct error *err);

/* Each GPU in nvidia-smi's log is a workload, whose name begins with `prefix`. Fails as smi_csv_begin() does. */
int measured_read_log(struct csv *csv, const char *prefix, struct demands *demands, struct error *err);
