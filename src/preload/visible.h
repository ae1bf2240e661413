/* Has the driver see the GPUs that the workload is on now, which need not be those that it was started with. */
#pragma once

/*
 * Around the driver's cuInit, which reads the environment. Afterwards the environment is as it was, so that whatever
 * the program derives from it for its children is still in the terms of the workload's start.
 */
void visible_begin(void);
void visible_end(void);
