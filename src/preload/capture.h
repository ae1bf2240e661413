/* Open stream captures. Waiting for a context would break one, so nothing is drained while any is open. */
#pragma once

#include "nvidia/cuda.h"

#include <stdbool.h>

/* While set, new captures wait, so that a program which captures all the time can still be paused. Needs the lock. */
void capture_hold_back(bool hold);

void capture_context_ended(CUcontext context);
