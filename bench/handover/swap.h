/* Two models that take turns on a card with room for one, with nobody telling gpudoze what to do. */
#pragma once

#include <stdint.h>

/* In one variant the resident model has been idle and is saved; in the other it has only just worked. */
enum swap { SWAP_IDLE, SWAP_NOW, SWAPS };

extern const char *const swap_names[SWAPS];

void swaps_measure(uint64_t size);
