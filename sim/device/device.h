/*
 * The names of src/nvidia/ptx/device.h, for a kernel compiled to run on the simulator's CPU threads.
 */
#pragma once

#include "native.h"

#include <stddef.h>
#include <stdint.h>

#define KERNEL __attribute__((visibility("protected")))
#define GLOBAL

static inline uint32_t thread_index(void)
{
    return native_position.thread;
}

static inline uint32_t block_index(void)
{
    return native_position.block;
}

static inline uint32_t block_size(void)
{
    return native_position.block_size;
}

static inline uint32_t grid_size(void)
{
    return native_position.grid_size;
}

static inline uint64_t atomic_add_u64(uint64_t *target, uint64_t value)
{
    return __atomic_fetch_add(target, value, __ATOMIC_RELAXED);
}

static inline uint32_t atomic_add_u32(uint32_t *target, uint32_t value)
{
    return __atomic_fetch_add(target, value, __ATOMIC_RELAXED);
}
