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

/* A sum of four uniform numbers, which is close to Gaussian, as the bits of a float with a deviation of 0.018. */
static inline unsigned gaussian_bits(unsigned long long seed, unsigned long long index)
{
    unsigned long long noise = pattern_word(seed, index) * 0xbf58476d1ce4e5b9ULL;
    noise ^= noise >> 32;
    unsigned long long pairs = (noise & 0xffff0000ffffULL) + (noise >> 16 & 0xffff0000ffffULL);
    /* Every step is exact, so the host and any GPU agree. */
    union {
        float value;
        unsigned bits;
    } number = {(float)((int)(pairs + (pairs >> 32)) - 2 * 0xffff) * 0x1p-21F};
    return number.bits;
}

static inline unsigned fp16_of(unsigned bits)
{
    unsigned exponent = bits >> 23 & 0xff, sign = bits >> 16 & 0x8000;
    if (exponent > 112)
        return sign | (exponent - 112) << 10 | (bits >> 13 & 0x3ff);
    return exponent > 102 ? sign | ((bits & 0x7fffff) | 0x800000) >> (126 - exponent) : sign;
}

/* Four 16-bit floats that look like a trained model's weights. */
static inline unsigned long long weights_word(unsigned long long seed, unsigned long long index, int fp16)
{
    unsigned long long word = 0;
    for (unsigned i = 0; i < 4; i++) {
        unsigned bits = gaussian_bits(seed, 4 * index + i);
        word = word << 16 | (fp16 ? fp16_of(bits) : bits >> 16);
    }
    return word;
}
