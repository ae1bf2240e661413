/* Regular expressions as shell patterns, for those that are a finite choice of such. */
#pragma once

#include "base/words.h"

/* Adds patterns that match what the expression does. If there are none, or too many, it adds nothing. */
bool patterns_from_regex(const char *regex, struct arena *arena, struct words *patterns);
