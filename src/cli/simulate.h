/* The kinds of `simulate`, each in a file of its own. They return the exit status. */
#pragma once

#include "cli/command.h"

int simulate_packing(const struct invocation *invocation, uint64_t seed);
int simulate_requests(const struct invocation *invocation, uint64_t seed);

/* For requests, as a user would type them. */
#define DEFAULT_REQUEST "2s"
#define DEFAULT_WAKE "500ms"
#define DEFAULT_EVICT "50ms"
#define DEFAULT_RELEASE "200ms"
#define DEFAULT_SLO "p99=1s"
#define DEFAULT_CARD "80G"
#define DEFAULT_KEEP_WARM "5m"
#define DEFAULT_COLD_START "30s"
