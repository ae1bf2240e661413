#include "native.h"

NATIVE_TLS struct native_position native_position;

/*
 * On x86-64 and AArch64 Linux every integer or pointer argument takes one 64-bit register or stack slot, and surplus
 * arguments are harmless. So one call shape serves every kernel.
 */
typedef void kernel_fn(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                       uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

__attribute__((visibility("default"))) native_run_fn native_run;

void native_run(void *kernel, const uint64_t p[NATIVE_MAX_PARAMETERS], uint32_t block, uint32_t grid_size,
                uint32_t block_size)
{
    native_position = (struct native_position){.block = block, .block_size = block_size, .grid_size = grid_size};
    for (uint32_t thread = 0; thread < block_size; thread++) {
        native_position.thread = thread;
        ((kernel_fn *)kernel)(p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9], p[10], p[11], p[12], p[13],
                              p[14], p[15]);
    }
}
