/*
 * The virtual-memory calls: reservations, handles, mappings and access. None of them needs a context, and none waits
 * for queued work.
 */
#pragma once

#include "driver.h"

/* Pools take the same descriptions of memory and of access. */
CUresult properties_check(const CUmemAllocationProp *prop);
CUresult access_check(const CUmemAccessDesc *access, size_t count);

CUresult vmm_reserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags);
CUresult vmm_unreserve(CUdeviceptr ptr, size_t size);
CUresult vmm_granularity(size_t *granularity, const CUmemAllocationProp *prop, CUmemAllocationGranularity_flags option);

CUresult vmm_create(CUmemGenericAllocationHandle *id, size_t size, const CUmemAllocationProp *prop,
                    unsigned long long flags);
CUresult vmm_release(CUmemGenericAllocationHandle id);
CUresult vmm_retain(CUmemGenericAllocationHandle *id, void *address);
CUresult vmm_properties(CUmemAllocationProp *prop, CUmemGenericAllocationHandle id);
CUresult vmm_export(int *fd, CUmemGenericAllocationHandle id, CUmemAllocationHandleType type, unsigned long long flags);
CUresult vmm_import(CUmemGenericAllocationHandle *id, void *fd, CUmemAllocationHandleType type);

CUresult vmm_map(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle id,
                 unsigned long long flags);
CUresult vmm_unmap(CUdeviceptr ptr, size_t size);
CUresult vmm_set_access(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *access, size_t count);
CUresult vmm_get_access(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr ptr);

/* Whether an imported handle is still held or mapped. */
bool vmm_has_imports(void);
