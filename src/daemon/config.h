/* The daemon's settings: defaults, and a YAML file that changes them. */
#pragma once

#include "base/error.h"
#include "nvidia/cards.h"
#include "policy/policy.h"

#include <limits.h>

#define NO_GROUP ((gid_t) - 1)

struct config {
    struct policy_settings policy;
    int64_t drain_timeout;
    uint64_t host_memory;
    char spill_dir[PATH_MAX]; /* empty for none */
    gid_t group;
    bool dedicated[MAX_CARDS];
};

/* `path` may be NULL, and so may `cards`, to leave GPUs out. `config` is untouched on failure. */
int config_read(const char *path, const struct cards *cards, struct config *config, struct error *err);
