/*
 * The driver functions that we carry out ourselves: X(symbol, kind, version that introduced it, hook).
 * A version of 0 marks a hook that fits every version. A hook serves the per-thread-stream variant too, and reaches the
 * driver's function through REAL(). One whose kind is CALL_POLL enters the gate by itself if it has to.
 */
#pragma once

#include "preload/call.h"

// clang-format off
#define HOOKS(X) \
    X(cuInit, CALL_SETUP, 2000, hook_init) \
    X(cuGetProcAddress, CALL_SETUP, 11030, hook_get_proc_address) \
    X(cuGetProcAddress_v2, CALL_SETUP, 12000, hook_get_proc_address_v2) \
    X(cuDeviceTotalMem_v2, CALL_POLL, 3020, hook_total_memory) \
    X(cuDeviceGetCount, CALL_POLL, 2000, hook_device_count) \
    X(cuDeviceGet, CALL_POLL, 2000, hook_device_get) \
    X(cuDeviceGetAttribute, CALL_POLL, 2000, hook_device_attribute) \
    X(cuDevicePrimaryCtxGetState, CALL_POLL, 7000, hook_primary_state) \
    X(cuStreamIsCapturing, CALL_POLL, 10000, hook_is_capturing) \
    X(cuMemGetInfo_v2, CALL_POLL, 3020, hook_memory_info) \
    X(cuDevicePrimaryCtxRetain, CALL_WORK, 7000, hook_primary_retain) \
    X(cuDevicePrimaryCtxRelease, CALL_POLL, 0, hook_primary_release) \
    X(cuDevicePrimaryCtxReset, CALL_POLL, 0, hook_primary_reset) \
    X(cuCtxCreate_v2, CALL_WORK, 3020, hook_context_create_v2) \
    X(cuCtxCreate_v3, CALL_WORK, 11040, hook_context_create_v3) \
    X(cuCtxCreate_v4, CALL_WORK, 12050, hook_context_create_v4) \
    X(cuCtxDestroy_v2, CALL_POLL, 0, hook_context_destroy) \
    X(cuCtxGetCurrent, CALL_POLL, 4000, hook_get_current) \
    X(cuCtxSetCurrent, CALL_POLL, 4000, hook_set_current) \
    X(cuCtxPushCurrent_v2, CALL_POLL, 0, hook_push_current) \
    X(cuCtxPopCurrent_v2, CALL_POLL, 0, hook_pop_current) \
    X(cuCtxGetDevice, CALL_POLL, 2000, hook_get_device) \
    X(cuCtxGetDevice_v2, CALL_POLL, 13000, hook_get_device_v2) \
    X(cuCtxEnablePeerAccess, CALL_WORK, 4000, hook_peer_enable) \
    X(cuCtxDisablePeerAccess, CALL_WORK, 4000, hook_peer_disable) \
    X(cuMemcpy, CALL_COPY, 4000, hook_copy) \
    X(cuMemcpyDtoD_v2, CALL_WORK, 3020, hook_copy) \
    X(cuMemcpyAsync, CALL_COPY, 4000, hook_copy_async) \
    X(cuMemcpyDtoDAsync_v2, CALL_WORK, 3020, hook_copy_async) \
    X(cuMemAlloc_v2, CALL_WORK, 3020, hook_alloc) \
    X(cuMemAllocPitch_v2, CALL_WORK, 3020, hook_alloc_pitch) \
    X(cuMemAllocManaged, CALL_WORK, 6000, hook_alloc_managed) \
    X(cuMemAllocAsync, CALL_WORK, 11020, hook_alloc_async) \
    X(cuMemAllocFromPoolAsync, CALL_WORK, 11020, hook_alloc_from_pool) \
    X(cuMemFree_v2, CALL_POLL, 3020, hook_free) \
    X(cuMemFreeAsync, CALL_WORK, 11020, hook_free_async) \
    X(cuMemPoolCreate, CALL_WORK, 11020, hook_pool_create) \
    X(cuMemPoolDestroy, CALL_WORK, 11020, hook_pool_destroy) \
    X(cuMemPoolTrimTo, CALL_WORK, 11020, hook_pool_trim) \
    X(cuMemPoolSetAccess, CALL_WORK, 11020, hook_pool_set_access) \
    X(cuMemPoolGetAttribute, CALL_POLL, 11020, hook_pool_attribute) \
    X(cuMemPoolSetAttribute, CALL_WORK, 11020, hook_pool_set_attribute) \
    X(cuMemCreate, CALL_WORK, 10020, hook_create) \
    X(cuMemRelease, CALL_POLL, 10020, hook_release) \
    X(cuMemMap, CALL_GROWS, 10020, hook_map) \
    X(cuMemUnmap, CALL_POLL, 10020, hook_unmap) \
    X(cuMemSetAccess, CALL_GROWS, 10020, hook_set_access) \
    X(cuMemRetainAllocationHandle, CALL_WORK, 11000, hook_retain_handle) \
    X(cuMemGetAllocationPropertiesFromHandle, CALL_WORK, 10020, hook_handle_properties) \
    X(cuMemExportToShareableHandle, CALL_WORK, 10020, hook_export) \
    X(cuMulticastBindMem, CALL_WORK, 12010, hook_multicast_bind) \
    X(cuMulticastBindAddr, CALL_WORK, 12010, hook_multicast_bind_address) \
    X(cuMemGetAddressRange_v2, CALL_WORK, 3020, hook_address_range) \
    X(cuPointerGetAttribute, CALL_WORK, 4000, hook_pointer_attribute) \
    X(cuPointerGetAttributes, CALL_WORK, 7000, hook_pointer_attributes) \
    X(cuPointerSetAttribute, CALL_WORK, 6000, hook_pointer_set_attribute) \
    X(cuIpcGetMemHandle, CALL_WORK, 4010, hook_ipc_get) \
    X(cuIpcOpenMemHandle, CALL_WORK, 0, hook_ipc_open) \
    X(cuIpcCloseMemHandle, CALL_WORK, 4010, hook_ipc_close) \
    X(cuStreamEndCapture, CALL_WORK, 10000, hook_capture_end) \
    X(cuStreamDestroy_v2, CALL_POLL, 0, hook_stream_destroy)
// clang-format on

#define HOOK_DECLARE(symbol, kind, since, hook) __typeof__(symbol) hook;
HOOKS(HOOK_DECLARE)
#undef HOOK_DECLARE

/* Every way to begin a capture takes the stream first, and at most six integers and pointers. */
CUresult hook_capture_begin(CUstream stream, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e);
