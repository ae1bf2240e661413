/*
 * Stream-ordered pools. Memory that is freed into a pool stays on the card until a trim, until the pool uses it again,
 * or until a synchronisation finds the pool above its release threshold.
 */
#pragma once

#include "region.h"
#include "stream.h"

CUresult pool_create(CUmemoryPool *handle, const CUmemPoolProps *props);
CUresult pool_destroy(CUmemoryPool handle);
CUresult pool_get_default(CUmemoryPool *handle, CUdevice device);
CUresult pool_get_current(CUmemoryPool *handle, CUdevice device);
CUresult pool_set_current(CUdevice device, CUmemoryPool handle);
CUresult pool_get_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value);
CUresult pool_set_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, const void *value);
CUresult pool_set_access(CUmemoryPool handle, const CUmemAccessDesc *access, size_t count);
CUresult pool_trim_to(CUmemoryPool handle, size_t keep);

CUresult pool_allocate(CUdeviceptr *ptr, size_t size, CUstream stream_handle);
CUresult pool_allocate_from(CUdeviceptr *ptr, size_t size, CUmemoryPool handle, CUstream stream_handle);

/* These take a region of kind REGION_POOL. */
CUresult pool_free(struct region *region, struct stream *stream);
CUresult pool_free_now(struct region *region);
CUmemoryPool pool_of(const struct region *region);
CUmemAccess_flags pool_access(const struct region *region, CUdevice device);

/* Brings each pool down to its release threshold, as every synchronisation does. */
void pools_trim(void);
