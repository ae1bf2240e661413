/* The program's allocations and frees. Large ones go to the heap; the rest stay the driver's, and are only counted. */
#pragma once

#include "nvidia/cuda.h"

/* Gives back freed heap memory once the GPU is done with it, unless a capture is open. Inside the gate, with the lock.
 */
CUresult alloc_reap(void);

void alloc_context_ended(CUcontext context);
