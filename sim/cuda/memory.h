/*
 * Device memory whose address the driver chooses: cuMemAlloc and the stream-ordered pools.
 */
#pragma once

#include "driver.h"

CUresult memory_get_info(size_t *available, size_t *total);
CUresult memory_allocate(CUdeviceptr *ptr, size_t size);
CUresult memory_allocate_pitch(CUdeviceptr *ptr, size_t *pitch, size_t width, size_t height, unsigned element_size);
CUresult memory_free(CUdeviceptr ptr);

CUmemoryPool pool_of(CUdevice device);
CUresult pool_get_default(CUmemoryPool *pool, CUdevice device);
CUresult pool_allocate(CUdeviceptr *ptr, size_t size, CUstream handle);
CUresult pool_allocate_from(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream handle);
CUresult pool_free(CUdeviceptr ptr, CUstream handle);
CUresult pool_trim_to(CUmemoryPool pool, size_t keep);

/* Memory freed in stream order stays on the card until a trim, which every synchronisation does. */
void pools_trim(void);
