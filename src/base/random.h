/* Random numbers that a seed reproduces on any machine. Not for secrets. */
#pragma once

#include <stdint.h>

/* SplitMix64. */
static inline uint64_t random_next(uint64_t *seed)
{
    uint64_t bits = *seed += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* Both ends included. */
static inline uint64_t random_in(uint64_t *seed, uint64_t least, uint64_t most)
{
    uint64_t bits = random_next(seed), count = most - least + 1;
    return count ? least + bits % count : bits;
}
