/* The latest sample, as `ps` shows it. Each is null until there is one. */
#pragma once

#include "daemon/sampling/sample.h"

void latest_set(const struct sample *sample);

json_t *latest_of_gpu(size_t gpu, uid_t caller);
json_t *latest_of_workload(const struct workload *workload);
