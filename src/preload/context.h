/* The process's CUDA contexts: which exist, waiting for them, and what ends with them. */
#pragma once

#include "nvidia/cuda.h"
#include "preload/self.h"

/*
 * The device of the thread's current context, which is left in thread.context. NULL if there is none, or if it is not a
 * context that we would hear the end of. For a thread inside the gate, without the lock.
 */
struct device *context_current_device(void);

/*
 * Waits until the devices in the mask have done all their work. Refuses with CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
 * while a capture is open, which it would break. Needs the lock, and lets go of it meanwhile.
 */
CUresult context_drain(unsigned devices);

/* Waits, under the lock, until no drain can still be on its way into the driver. */
void context_await_drains_begun(void);

/* Zeroes new memory, so that what the program never touches is never copied. Lets go of the lock while it waits. */
void context_zero(struct device *device, CUdeviceptr address, uint64_t size);

/* Some context on the device, or NULL. Needs the lock. */
CUcontext context_on(const struct device *device);

/* A context's device, from our own records. Without the lock. */
CUresult context_device_ordinal(CUcontext handle, CUdevice *ordinal);
