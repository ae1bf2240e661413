/* Tells users why a workload stops short of a state. */
#pragma once

#include "policy/state.h"

#include <stdbool.h>

/* What among `limits` (wire/agent.h) rules out `state`, or NULL. */
const char *limit_against(unsigned limits, enum state state);

/* The gravest of them, or NULL. */
const char *limit_text(unsigned limits);
