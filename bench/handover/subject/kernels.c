/* Every word of the subject's memory is a function of a seed and its place, so checking needs no second copy. */
#include <device.h>

#include "kernels.h"

#define INLINE static inline __attribute__((always_inline))

/* One value in 4096 is far outside the bell, as in trained models. */
#define WORDS_PER_OUTLIER 1024
#define OUTLIER_FACTOR 20.0f

union number {
    uint32_t bits;
    float value;
};

/* SplitMix64. */
INLINE uint64_t mix(uint64_t x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

/* Rounds to the nearest, and a tie to even. */
INLINE uint64_t bf16_of(float value)
{
    uint32_t bits = (union number){.value = value}.bits;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE uint64_t word_at(uint64_t index, uint32_t content, uint64_t seed, uint32_t scale, GLOBAL const float *quantiles)
{
    if (content == CONTENT_ZERO)
        return 0;
    uint64_t noise = mix(mix(seed) + index * 0x9e3779b97f4a7c15);
    if (content == CONTENT_RANDOM)
        return noise;

    float deviation = (union number){.bits = scale}.value;
    uint64_t word = 0, outlier = mix(noise) % (4 * WORDS_PER_OUTLIER);
    for (unsigned i = 0; i < 4; i++, noise /= QUANTILES)
        word |= bf16_of(quantiles[noise % QUANTILES] * (i == outlier ? deviation * OUTLIER_FACTOR : deviation))
                << (16 * i);
    return word;
}

INLINE uint64_t first_index(void)
{
    return (uint64_t)block_index() * BLOCK_WORDS + thread_index();
}

INLINE uint64_t end_index(uint64_t count)
{
    uint64_t end = ((uint64_t)block_index() + 1) * BLOCK_WORDS;
    return end < count ? end : count;
}

KERNEL void fill(GLOBAL uint64_t *words, uint64_t count, uint32_t content, uint64_t seed, uint32_t scale,
                 GLOBAL const float *quantiles)
{
    for (uint64_t i = first_index(), end = end_index(count); i < end; i += THREADS)
        words[i] = word_at(i, content, seed, scale, quantiles);
}

KERNEL void check(GLOBAL const uint64_t *words, uint64_t count, uint32_t content, uint64_t seed, uint32_t scale,
                  GLOBAL const float *quantiles, GLOBAL uint64_t *wrong)
{
    uint64_t found = 0;
    for (uint64_t i = first_index(), end = end_index(count); i < end; i += THREADS)
        found += words[i] != word_at(i, content, seed, scale, quantiles);
    if (found)
        atomic_add_u64(wrong, found);
}
