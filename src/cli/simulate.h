/* The kinds of `simulate`, each in a file of its own. They return the exit status. */
#pragma once

#include "cli/command.h"

int simulate_packing(const struct invocation *invocation, uint64_t seed);
