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

typedef CUresult driver_attempt(const struct request *request);

/*
 * Both wait for room, inside the gate and without the lock. `owner` is the context that the memory ends with, or NULL.
 * The first returns CUDA_ERROR_NOT_FOUND if the heap has no place. `growth` is what the pool will take from the card.
 */
CUresult alloc_in_heap(struct device *device, CUcontext owner, size_t size, CUdeviceptr *address);
CUresult alloc_in_driver_pool(struct device *device, uint64_t growth, const struct request *request,
                              driver_attempt *attempt);

/* Frees one of the driver's allocations. Without the lock. */
CUresult alloc_free_in_driver(const struct request *request, driver_attempt *attempt);

/* The rest need the lock. */

/* Gives back freed heap memory once the GPU is done with it, unless a capture is open. Inside the gate. */
CUresult alloc_reap(void);

void alloc_context_ended(CUcontext context);
