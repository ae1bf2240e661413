/* The demo service's kernels. */
#include <device.h>

/* Four bf16 values, bell-shaped around zero as trained weights are. */
static inline uint64_t weights_at(uint64_t seed, uint64_t index)
{
    uint64_t noise = (index + seed) * 0x9e3779b97f4a7c15, word = 0;
    noise = (noise ^ noise >> 30) * 0xbf58476d1ce4e5b9;
    noise = (noise ^ noise >> 27) * 0x94d049bb133111eb;
    for (int i = 0; i < 4; i++, noise >>= 16) {
        uint64_t exponent = 121 - (uint64_t)__builtin_ctz((uint32_t)(noise >> 8 & 0xff) | 0x100);
        word |= ((noise & 0x80) << 8 | exponent << 7 | (noise & 0x7f)) << (16 * i);
    }
    return word;
}

/* Each block takes one piece of `piece` words, and its threads take turns within it. */
KERNEL void make_weights(GLOBAL uint64_t *weights, uint32_t piece, uint64_t seed)
{
    for (uint64_t first = (uint64_t)block_index() * piece, i = first + thread_index(); i < first + piece;
         i += block_size())
        weights[i] = weights_at(seed, i);
}

/* The memory holds `weight_words` of weights, then `written` words of cache, then zeros. */
KERNEL void check(GLOBAL const uint64_t *memory, uint32_t piece, uint64_t seed, uint64_t weight_words, uint64_t written,
                  GLOBAL uint64_t *wrong)
{
    uint64_t count = 0;
    for (uint64_t first = (uint64_t)block_index() * piece, i = first + thread_index(); i < first + piece;
         i += block_size())
        count += memory[i] != (i < weight_words             ? weights_at(seed, i)
                               : i < weight_words + written ? weights_at(seed, i - weight_words)
                                                            : 0);
    if (count)
        atomic_add_u64(wrong, count);
}
