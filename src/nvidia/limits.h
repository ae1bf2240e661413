/* What a device's attributes rule out. Header only, since the preload library asks too, through its own bindings. */
#pragma once

#include "nvidia/cuda.h"
#include "wire/transfer.h"

static inline bool device_attribute_is(__typeof__(cuDeviceGetAttribute) *get, CUdevice_attribute attribute,
                                       CUdevice device, int wanted)
{
    int value;
    return get(&value, attribute, device) == CUDA_SUCCESS && value == wanted;
}

static inline unsigned device_limits(CUdevice device, __typeof__(cuDeviceGetAttribute) *get,
                                     __typeof__(cuMemGetAllocationGranularity) *get_granularity)
{
    CUmemAllocationProp prop = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
    size_t granularity = 0;
    bool virtual_memory =
        device_attribute_is(get, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device, 1) &&
        device_attribute_is(get, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, device, 1) &&
        get_granularity(&granularity, &prop, CU_MEM_ALLOC_GRANULARITY_MINIMUM) == CUDA_SUCCESS && granularity &&
        CHUNK_SIZE % granularity == 0;
    /* There the mover could not have a context beside the workload's. */
    bool exclusive =
        device_attribute_is(get, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device, CU_COMPUTEMODE_EXCLUSIVE_PROCESS);
    return (virtual_memory ? 0 : LIMIT_NO_VIRTUAL_MEMORY) | (exclusive ? LIMIT_EXCLUSIVE_MODE : 0) |
           (device_attribute_is(get, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, device, 1) ? LIMIT_MPS : 0);
}
