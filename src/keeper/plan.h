/* What the daemon has told this keeper to do (wire/keeper.h). */
#pragma once

#include "base/words.h"
#include "wire/keeper.h"

extern struct words plan[128];

/* From standard input, and for a job from its file too. False if the daemon has not said to go ahead. */
bool plan_read(void);

/* The first with this tag, or NULL. */
const char *plan_value(enum plan_tag tag);

/* The same as a number, or 0. */
int64_t plan_number(enum plan_tag tag);

/* Opens one of the job's files. */
int plan_open(const char *ending, int flags);
