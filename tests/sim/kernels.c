#include <device.h>

typedef uint32_t quad __attribute__((vector_size(16)));

struct __attribute__((aligned(16))) pair {
    uint64_t first, second;
};

static uint64_t position(void)
{
    return (uint64_t)block_index() * block_size() + thread_index();
}

KERNEL void add_position(GLOBAL uint32_t *words, uint64_t count)
{
    for (uint64_t i = position(); i < count; i += (uint64_t)grid_size() * block_size())
        words[i] += i;
}

KERNEL void count_threads(GLOBAL uint64_t *wide, GLOBAL uint32_t *narrow)
{
    atomic_add_u64(wide, UINT64_C(1) << 32);
    atomic_add_u32(narrow, 1);
}

KERNEL void mix(GLOBAL struct pair *pair, GLOBAL quad *quads, uint8_t a, uint16_t b, uint32_t c, uint64_t d, int32_t e,
                uint32_t f, uint64_t g)
{
    *pair = (struct pair){a + b + c + d, (int64_t)e * f + g};
    quads[0] += quads[1];
}

KERNEL void spin(GLOBAL const volatile uint32_t *stop)
{
    while (!*stop)
        ;
}
