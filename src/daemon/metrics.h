/* The daemon's part of /metrics. It names no workload, job or user, so it tells no secret and does not grow. */
#pragma once

#include "base/buffer.h"

void daemon_write_metrics(struct buffer *out);
