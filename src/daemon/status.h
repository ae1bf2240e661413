/* What `ps` shows. */
#pragma once

#include "daemon/workload.h"

#include <jansson.h>

json_t *status_json(uid_t caller);

json_t *status_gpus(const struct workload *workload);
json_t *status_phases(const struct passage *passage);
enum state status_state(const struct workload *workload);
uint64_t status_bytes_total(const struct workload *workload);

/* What it is waiting for, or NULL. The viewer is NO_USER if the gateway may tell its clients. */
const char *status_wait_text(const struct workload *workload, uid_t viewer, char text[static REASON_SIZE]);
