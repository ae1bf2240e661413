/*
 * What a kernel written in plain C may use, as compiled for a real GPU. sim/device/device.h gives the same names to
 * the simulator, and cmake/kernel.cmake builds each kernel file against both.
 *
 * Grids and blocks have one dimension. Parameters are integers and pointers. There are no barriers and no shared
 * memory, so the threads of a launch may run in any order.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* In C, clang 14 has no way to declare an entry point. cmake/kernel-entries.cmake looks for this mark. */
#define KERNEL __attribute__((section("kernel")))
#define GLOBAL __attribute__((address_space(1)))

static inline uint32_t thread_index(void)
{
    return __nvvm_read_ptx_sreg_tid_x();
}

static inline uint32_t block_index(void)
{
    return __nvvm_read_ptx_sreg_ctaid_x();
}

/* Threads in a block. */
static inline uint32_t block_size(void)
{
    return __nvvm_read_ptx_sreg_ntid_x();
}

/* Blocks in the grid. */
static inline uint32_t grid_size(void)
{
    return __nvvm_read_ptx_sreg_nctaid_x();
}

/* Both return the old value. They are assembly because clang 14 turns the builtin into a library call. */
static inline uint64_t atomic_add_u64(GLOBAL uint64_t *target, uint64_t value)
{
    uint64_t old;
    __asm__ volatile("atom.global.add.u64 %0, [%1], %2;" : "=l"(old) : "l"(target), "l"(value) : "memory");
    return old;
}

static inline uint32_t atomic_add_u32(GLOBAL uint32_t *target, uint32_t value)
{
    uint32_t old;
    __asm__ volatile("atom.global.add.u32 %0, [%1], %2;" : "=r"(old) : "l"(target), "r"(value) : "memory");
    return old;
}
