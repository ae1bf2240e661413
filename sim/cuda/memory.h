/*
 * Device memory whose address the driver chooses: cuMemAlloc, and the frees that take any kind of it.
 */
#pragma once

#include "driver.h"

CUresult memory_get_info(size_t *available, size_t *total);
CUresult memory_allocate(CUdeviceptr *ptr, size_t size);
CUresult memory_allocate_pitch(CUdeviceptr *ptr, size_t *pitch, size_t width, size_t height, unsigned element_size);
CUresult memory_free(CUdeviceptr ptr);
CUresult memory_free_async(CUdeviceptr ptr, CUstream handle);
