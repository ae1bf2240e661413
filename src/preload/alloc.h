/* The program's allocations and frees. Large ones go to the heap; the rest stay the driver's, and are only counted. */
#pragma once

#include "nvidia/cuda.h"
#include "preload/self.h"

struct request {
    CUdeviceptr *address;
    size_t size;
    CUmemoryPool pool;
    CUstream stream;
};

/*
 * Both wait for room. They are called inside the gate, without the lock. `owner` is the context that the memory ends
 * with, or NULL. The first returns CUDA_ERROR_NOT_FOUND if the heap has no place; the second takes a NULL device.
 */
CUresult alloc_in_heap(struct device *device, CUcontext owner, size_t size, CUdeviceptr *address);
CUresult alloc_in_driver(struct device *device, CUcontext owner, const struct request *request,
                         CUresult (*attempt)(const struct request *));

/* The rest need the lock. */

/* Stops counting one of the driver's allocations. Call it first: the driver may hand the address out again at once. */
void alloc_forget(CUdeviceptr address);

/* Gives back freed heap memory once the GPU is done with it, unless a capture is open. Inside the gate. */
CUresult alloc_reap(void);

void alloc_context_ended(CUcontext context);
