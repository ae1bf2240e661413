/* The driver's own checkpoint of another process. These calls can take long or hang, and no deadline ends them. */
#pragma once

#include "base/error.h"
#include "wire/mover.h"

/* Takes one step, and sets `state` to where that has left the process, whether or not it worked. */
int checkpoint_step(const struct job *job, int channel, enum driver_state *state, struct error *err);
