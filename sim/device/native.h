/*
 * What the simulator finds in the native build of a kernel file, beside the kernels themselves.
 */
#pragma once

#include <stdint.h>

#define NATIVE_MAX_PARAMETERS 16

/* cmake/kernel-embed.cmake opens the PTX with this comment, followed by the name of the native build. */
#define NATIVE_MARK "// kernels: "

/* A native_run_fn, which runs every thread of one block. */
#define NATIVE_RUN "native_run"

typedef void native_run_fn(void *kernel, const uint64_t parameters[NATIVE_MAX_PARAMETERS], uint32_t block,
                           uint32_t grid_size, uint32_t block_size);

struct native_position {
    uint32_t thread, block, block_size, grid_size;
};

/* Initial-exec keeps a read down to one instruction. Each kernel file takes 16 bytes of the loader's spare room. */
#define NATIVE_TLS _Thread_local __attribute__((tls_model("initial-exec"), visibility("hidden")))
extern NATIVE_TLS struct native_position native_position;
