#include <device.h>

#include "pattern.h"

struct share {
    uint64_t first, end;
};

static inline struct share my_share(uint64_t count)
{
    uint64_t first = ((uint64_t)block_index() * block_size() + thread_index()) * WORDS_PER_THREAD;
    uint64_t end = first + WORDS_PER_THREAD;
    return (struct share){first, end < count ? end : count};
}

KERNEL void workload_fill(GLOBAL uint64_t *words, uint64_t count, uint64_t seed)
{
    struct share share = my_share(count);
    for (uint64_t i = share.first; i < share.end; i++)
        words[i] = pattern_word(seed, i);
}

static inline void fill_weights(GLOBAL uint64_t *words, uint64_t count, uint64_t seed, int fp16)
{
    struct share share = my_share(count);
    for (uint64_t i = share.first; i < share.end; i++)
        words[i] = weights_word(seed, i, fp16);
}

KERNEL void workload_fill_bf16(GLOBAL uint64_t *words, uint64_t count, uint64_t seed)
{
    fill_weights(words, count, seed, 0);
}

KERNEL void workload_fill_fp16(GLOBAL uint64_t *words, uint64_t count, uint64_t seed)
{
    fill_weights(words, count, seed, 1);
}

KERNEL void workload_add(GLOBAL uint64_t *words, uint64_t count, uint64_t amount)
{
    struct share share = my_share(count);
    for (uint64_t i = share.first; i < share.end; i++)
        words[i] += amount;
}

/* Runs until the host says so, which lets a test have a long kernel without guessing how long is enough. */
KERNEL void workload_wait(GLOBAL const volatile uint64_t *words, uint64_t count, uint64_t awaited)
{
    struct share share = my_share(count);
    for (uint64_t i = share.first; i < share.end; i++)
        while (words[i] != awaited)
            continue;
}
