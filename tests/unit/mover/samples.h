/* Chunks that look like what programs keep on a GPU. */
#pragma once

#include "mover/fixture.h"

#define VALUES (CHUNK_SIZE / 2)

float gaussian(uint64_t *seed);

/* Rounds toward zero. */
uint16_t half_from(float value, enum format format);

void fill_gaussian(uint64_t *seed, uint16_t *chunk, enum format format, float scale);
