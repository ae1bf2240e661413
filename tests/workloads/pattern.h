/* What the kernels and the host's model of their work must agree on. */
#pragma once

enum {
    /* Each thread takes this many adjacent words: slower on a GPU than interleaving, much faster on the simulator. */
    WORDS_PER_THREAD = 512,
    THREADS_PER_BLOCK = 16,
};

/* Depends on the position, so that data put back in the wrong place is noticed, and does not compress. */
static inline unsigned long long pattern_word(unsigned long long seed, unsigned long long index)
{
    unsigned long long word = (index + (seed << 40) + 1) * 0x9e3779b97f4a7c15ULL;
    return word ^ word >> 29;
}
