/* Looks for ways to the GPU's memory that do not pass the gate. */
#pragma once

/* Returns the limits that they put on the process. Without the lock. */
unsigned hazards_find(void);
