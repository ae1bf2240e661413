/* Tells which kind of file a plan is given, and reads it. */
#pragma once

#include "analysis/plan/demand.h"

/* With `several` files, the GPUs of a log are named after it. */
int input_read(const char *path, bool several, struct demands *demands, struct error *err);
