/* A context on each GPU that the program uses, with the kernels loaded. */
#pragma once

#include "driver.h"

enum kernel { KERNEL_FILL, KERNEL_FILL_BF16, KERNEL_FILL_FP16, KERNEL_ADD, KERNEL_WAIT, KERNEL_COUNT };

struct gpu {
    CUdevice device;
    CUcontext context; /* null until used */
    bool created;      /* by cuCtxCreate, as opposed to the primary context */
    CUfunction kernels[KERNEL_COUNT];
    CUstream stream, other_stream;
    CUevent event;
    CUmemoryPool pool; /* null for the default one */
};

/* The GPU that commands act on. */
extern struct gpu *gpu;

/* Chooses a GPU, and how its context is to be made, without touching the driver. */
bool gpu_choose(uint64_t index, bool created);

/* Makes the chosen GPU's context, if it has none, and makes it current in this thread. */
bool gpu_enter(void);

/* Destroys or resets the chosen GPU's context. */
bool gpu_reset(void);

/* Lets the chosen GPU's kernels reach memory on another one, or stops that. */
bool gpu_set_peer(uint64_t index, bool enabled);

/* Makes the chosen GPU's other stream the one that commands use. */
bool gpu_switch_stream(void);

/* Gives a stream for this thread alone. */
bool stream_open(CUstream *stream);
bool stream_close(CUstream stream);

/* Queues a kernel over `bytes` of memory. */
bool kernel_launch(enum kernel kernel, CUstream stream, CUdeviceptr address, uint64_t bytes, uint64_t value);
