/*
 * What each exported symbol does. For every entry of CUDA_FUNCTIONS there is one line here:
 *
 *     #define CALL_symbol  the CUDA version that brought it, its rules, an expression over its parameters
 *
 * entry.c explains the rules and makes the functions.
 */
#pragma once

// clang-format off
#define MOVES(amount) ((amount) ? IN_CONTEXT : QUICK | NEEDS_CONTEXT)
#define XYZ(name) ((struct dimensions){name##_x, name##_y, name##_z})

/* The driver and its devices */
#define CALL_cuInit 2000, ANYTIME, driver_init(flags)
#define CALL_cuDriverGetVersion 2020, ANYTIME, driver_version(version)
#define CALL_cuGetErrorName 6000, ANYTIME, error_name(error, name)
#define CALL_cuGetErrorString 6000, ANYTIME, error_text(error, text)
#define CALL_cuGetProcAddress 11030, ANYTIME, look_up(name, function, version, flags, NULL)
#define CALL_cuGetProcAddress_v2 12000, ANYTIME, look_up(name, function, version, flags, status)
#define CALL_cuGetExportTable 3000, ANYTIME, CUDA_ERROR_NOT_SUPPORTED
#define CALL_cuDeviceGet 2000, QUICK, device_get(device, ordinal)
#define CALL_cuDeviceGetCount 2000, QUICK, device_count(count)
#define CALL_cuDeviceGetName 2000, QUICK, device_name(name, size, device)
#define CALL_cuDeviceGetUuid 9020, QUICK, device_uuid(uuid, device, false)
#define CALL_cuDeviceGetUuid_v2 11040, QUICK, device_uuid(uuid, device, true)
#define CALL_cuDeviceTotalMem_v2 3020, QUICK, device_size(size, device)
#define CALL_cuDeviceGetAttribute 2000, QUICK, device_attribute(value, attribute, device)
#define CALL_cuDeviceCanAccessPeer 4000, QUICK, device_can_access(can, device, peer)

/* Contexts */
#define CALL_cuDevicePrimaryCtxRetain 7000, LOCKED, primary_retain(context, device)
#define CALL_cuDevicePrimaryCtxRelease 7000, LOCKED, primary_release(device)
#define CALL_cuDevicePrimaryCtxRelease_v2 11000, LOCKED, primary_release(device)
#define CALL_cuDevicePrimaryCtxReset 7000, LOCKED, primary_reset(device)
#define CALL_cuDevicePrimaryCtxReset_v2 11000, LOCKED, primary_reset(device)
#define CALL_cuDevicePrimaryCtxSetFlags_v2 11000, LOCKED, primary_set_flags(device, flags)
#define CALL_cuDevicePrimaryCtxGetState 7000, LOCKED, primary_get_state(device, flags, active)
#define CALL_cuCtxCreate_v2 3020, LOCKED, context_create(context, flags, device)
#define CALL_cuCtxCreate_v3 11040, LOCKED, count ? CUDA_ERROR_NOT_SUPPORTED : context_create(context, flags, device)
#define CALL_cuCtxCreate_v4 12050, LOCKED, context_create(context, flags, device)
#define CALL_cuCtxDestroy_v2 4000, LOCKED, context_destroy(context)
#define CALL_cuCtxSetCurrent 4000, QUICK, context_set_current(context)
#define CALL_cuCtxGetCurrent 4000, QUICK, context_get_current(context)
#define CALL_cuCtxPushCurrent_v2 4000, QUICK, context_push(context)
#define CALL_cuCtxPopCurrent_v2 4000, QUICK, context_pop(context)
#define CALL_cuCtxGetDevice 2000, QUICK, context_get_device(device, NULL)
#define CALL_cuCtxGetDevice_v2 13000, QUICK, context_get_device(device, context)
#define CALL_cuCtxSynchronize 2000, LOCKED, context_synchronize(NULL)
#define CALL_cuCtxSynchronize_v2 13000, LOCKED, context_synchronize(context)
#define CALL_cuCtxEnablePeerAccess 4000, IN_CONTEXT, context_enable_peer(peer, flags)
#define CALL_cuCtxDisablePeerAccess 4000, IN_CONTEXT, context_disable_peer(peer)

/* Memory whose address the driver chooses */
#define CALL_cuMemGetInfo_v2 3020, IN_CONTEXT, memory_get_info(available, total)
#define CALL_cuMemAlloc_v2 3020, IN_CONTEXT | UNSAFE, memory_allocate(ptr, size)
#define CALL_cuMemAllocPitch_v2 \
    3020, IN_CONTEXT | UNSAFE, memory_allocate_pitch(ptr, pitch, width, height, element_size)
#define CALL_cuMemAllocManaged 6000, IN_CONTEXT | UNSAFE, managed_allocate(ptr, size, flags)
#define CALL_cuMemFree_v2 3020, IN_CONTEXT | UNSAFE, memory_free(ptr)
#define CALL_cuMemAllocAsync 11020, LOCKED, pool_allocate(ptr, size, stream)
#define CALL_cuMemAllocAsync_ptsz 11020, LOCKED, pool_allocate(ptr, size, or_per_thread(stream))
#define CALL_cuMemAllocFromPoolAsync 11020, LOCKED, pool_allocate_from(ptr, size, pool, stream)
#define CALL_cuMemAllocFromPoolAsync_ptsz 11020, LOCKED, pool_allocate_from(ptr, size, pool, or_per_thread(stream))
#define CALL_cuMemFreeAsync 11020, LOCKED, memory_free_async(ptr, stream)
#define CALL_cuMemFreeAsync_ptsz 11020, LOCKED, memory_free_async(ptr, or_per_thread(stream))
#define CALL_cuDeviceGetDefaultMemPool 11020, LOCKED, pool_get_default(pool, device)
#define CALL_cuDeviceGetMemPool 11020, LOCKED, pool_get_current(pool, device)
#define CALL_cuDeviceSetMemPool 11020, LOCKED, pool_set_current(device, pool)
#define CALL_cuMemPoolCreate 11020, LOCKED, pool_create(pool, props)
#define CALL_cuMemPoolDestroy 11020, LOCKED, pool_destroy(pool)
#define CALL_cuMemPoolGetAttribute 11020, LOCKED, pool_get_attribute(pool, attribute, value)
#define CALL_cuMemPoolSetAttribute 11020, LOCKED, pool_set_attribute(pool, attribute, value)
#define CALL_cuMemPoolSetAccess 11020, LOCKED, pool_set_access(pool, access, count)
#define CALL_cuDeviceGraphMemTrim 11040, LOCKED, graphmem_trim(device)
#define CALL_cuMemPoolTrimTo 11020, LOCKED, pool_trim_to(pool, keep)
#define CALL_cuMemAllocHost_v2 3020, IN_CONTEXT | UNSAFE, host_allocate(host, size, 0)
#define CALL_cuMemHostAlloc 2020, IN_CONTEXT | UNSAFE, host_allocate(host, size, flags)
#define CALL_cuMemFreeHost 2000, IN_CONTEXT | UNSAFE, host_free(host)
#define CALL_cuMemHostRegister_v2 6050, IN_CONTEXT | UNSAFE, host_register(host, size, flags)
#define CALL_cuMemHostUnregister 4000, IN_CONTEXT | UNSAFE, host_unregister(host)
#define CALL_cuMemHostGetDevicePointer_v2 3020, IN_CONTEXT, host_device_pointer(ptr, host, flags)

/* Virtual memory */
#define CALL_cuMemAddressReserve 10020, LOCKED, vmm_reserve(ptr, size, alignment, hint, flags)
#define CALL_cuMemAddressFree 10020, LOCKED, vmm_unreserve(ptr, size)
#define CALL_cuMemCreate 10020, LOCKED, vmm_create(handle, size, prop, flags)
#define CALL_cuMemRelease 10020, LOCKED, vmm_release(handle)
#define CALL_cuMemMap 10020, LOCKED, vmm_map(ptr, size, offset, handle, flags)
#define CALL_cuMemUnmap 10020, LOCKED, vmm_unmap(ptr, size)
#define CALL_cuMemSetAccess 10020, LOCKED, vmm_set_access(ptr, size, access, count)
#define CALL_cuMemGetAccess 10020, LOCKED, vmm_get_access(flags, location, ptr)
#define CALL_cuMemExportToShareableHandle 10020, LOCKED, vmm_export(shareable, handle, type, flags)
#define CALL_cuMemImportFromShareableHandle 10020, LOCKED, vmm_import(handle, shareable, type)
#define CALL_cuMemRetainAllocationHandle 11000, LOCKED, vmm_retain(handle, address)
#define CALL_cuMemGetAllocationGranularity 10020, QUICK, vmm_granularity(granularity, prop, option)
#define CALL_cuMemGetAllocationPropertiesFromHandle 10020, LOCKED, vmm_properties(prop, handle)
#define CALL_cuMulticastBindMem 12010, QUICK, CUDA_ERROR_NOT_SUPPORTED
#define CALL_cuMulticastBindAddr 12010, QUICK, CUDA_ERROR_NOT_SUPPORTED

/* Asking about an address, and sharing it */
#define CALL_cuMemGetAddressRange_v2 3020, IN_CONTEXT, pointer_get_range(base, size, ptr)
#define CALL_cuPointerGetAttribute 4000, LOCKED, pointer_get_attribute(value, attribute, ptr)
#define CALL_cuPointerGetAttributes 7000, LOCKED, pointer_get_attributes(count, attributes, values, ptr)
#define CALL_cuPointerSetAttribute 6000, LOCKED, pointer_set_attribute(value, attribute, ptr)
#define CALL_cuIpcGetMemHandle 4010, IN_CONTEXT, ipc_export(handle, ptr)
#define CALL_cuIpcOpenMemHandle 4010, IN_CONTEXT | UNSAFE, ipc_open(ptr, &handle, flags)
#define CALL_cuIpcOpenMemHandle_v2 11000, IN_CONTEXT | UNSAFE, ipc_open(ptr, &handle, flags)
#define CALL_cuIpcCloseMemHandle 4010, IN_CONTEXT | UNSAFE, ipc_close(ptr)
#define CALL_cuMemGetHandleForAddressRange 11070, IN_CONTEXT, dma_buf_export(handle, ptr, size, type, flags)

/* Copies and fills */
#define CALL_cuMemcpy 4000, MOVES(size), copy_sync(ANY_TO_ANY, to, from, size, CU_STREAM_LEGACY)
#define CALL_cuMemcpy_ptds 7000, MOVES(size), copy_sync(ANY_TO_ANY, to, from, size, CU_STREAM_PER_THREAD)
#define CALL_cuMemcpyHtoD_v2 3020, MOVES(size), copy_sync(HOST_TO_DEVICE, to, (uintptr_t)from, size, CU_STREAM_LEGACY)
#define CALL_cuMemcpyHtoD_v2_ptds \
    7000, MOVES(size), copy_sync(HOST_TO_DEVICE, to, (uintptr_t)from, size, CU_STREAM_PER_THREAD)
#define CALL_cuMemcpyDtoH_v2 3020, MOVES(size), copy_sync(DEVICE_TO_HOST, (uintptr_t)to, from, size, CU_STREAM_LEGACY)
#define CALL_cuMemcpyDtoH_v2_ptds \
    7000, MOVES(size), copy_sync(DEVICE_TO_HOST, (uintptr_t)to, from, size, CU_STREAM_PER_THREAD)
#define CALL_cuMemcpyDtoD_v2 3020, MOVES(size), copy_sync(DEVICE_TO_DEVICE, to, from, size, CU_STREAM_LEGACY)
#define CALL_cuMemcpyDtoD_v2_ptds 7000, MOVES(size), copy_sync(DEVICE_TO_DEVICE, to, from, size, CU_STREAM_PER_THREAD)
#define PEERS(copy) (to_context && from_context ? (copy) : CUDA_ERROR_INVALID_CONTEXT)
#define CALL_cuMemcpyPeer 4000, MOVES(size), PEERS(copy_sync(PEER_TO_PEER, to, from, size, CU_STREAM_LEGACY))
#define CALL_cuMemcpyPeer_ptds 7000, MOVES(size), PEERS(copy_sync(PEER_TO_PEER, to, from, size, CU_STREAM_PER_THREAD))
#define CALL_cuMemcpyPeerAsync 4000, MOVES(size), PEERS(copy_async(PEER_TO_PEER, to, from, size, stream))
#define CALL_cuMemcpyPeerAsync_ptsz \
    7000, MOVES(size), PEERS(copy_async(PEER_TO_PEER, to, from, size, or_per_thread(stream)))
#define CALL_cuMemcpyAsync 4000, MOVES(size), copy_async(ANY_TO_ANY, to, from, size, stream)
#define CALL_cuMemcpyAsync_ptsz 7000, MOVES(size), copy_async(ANY_TO_ANY, to, from, size, or_per_thread(stream))
#define CALL_cuMemcpyHtoDAsync_v2 3020, MOVES(size), copy_async(HOST_TO_DEVICE, to, (uintptr_t)from, size, stream)
#define CALL_cuMemcpyHtoDAsync_v2_ptsz \
    7000, MOVES(size), copy_async(HOST_TO_DEVICE, to, (uintptr_t)from, size, or_per_thread(stream))
#define CALL_cuMemcpyDtoHAsync_v2 3020, MOVES(size), copy_async(DEVICE_TO_HOST, (uintptr_t)to, from, size, stream)
#define CALL_cuMemcpyDtoHAsync_v2_ptsz \
    7000, MOVES(size), copy_async(DEVICE_TO_HOST, (uintptr_t)to, from, size, or_per_thread(stream))
#define CALL_cuMemcpyDtoDAsync_v2 3020, MOVES(size), copy_async(DEVICE_TO_DEVICE, to, from, size, stream)
#define CALL_cuMemcpyDtoDAsync_v2_ptsz \
    7000, MOVES(size), copy_async(DEVICE_TO_DEVICE, to, from, size, or_per_thread(stream))
#define CALL_cuMemsetD8_v2 3020, MOVES(count), fill_sync(to, value, 1, count, CU_STREAM_LEGACY)
#define CALL_cuMemsetD8_v2_ptds 7000, MOVES(count), fill_sync(to, value, 1, count, CU_STREAM_PER_THREAD)
#define CALL_cuMemsetD32_v2 3020, MOVES(count), fill_sync(to, value, 4, count, CU_STREAM_LEGACY)
#define CALL_cuMemsetD32_v2_ptds 7000, MOVES(count), fill_sync(to, value, 4, count, CU_STREAM_PER_THREAD)
#define CALL_cuMemsetD8Async 3020, MOVES(count), fill_async(to, value, 1, count, stream)
#define CALL_cuMemsetD8Async_ptsz 7000, MOVES(count), fill_async(to, value, 1, count, or_per_thread(stream))
#define CALL_cuMemsetD32Async 3020, MOVES(count), fill_async(to, value, 4, count, stream)
#define CALL_cuMemsetD32Async_ptsz 7000, MOVES(count), fill_async(to, value, 4, count, or_per_thread(stream))

/* Streams and events */
#define CALL_cuStreamCreate 2000, IN_CONTEXT, stream_create(stream, flags)
#define CALL_cuStreamDestroy_v2 4000, LOCKED, stream_destroy(stream)
#define CALL_cuStreamGetCtx 9020, LOCKED, stream_get_context(stream, context, NULL)
#define CALL_cuStreamGetCtx_ptsz 9020, LOCKED, stream_get_context(or_per_thread(stream), context, NULL)
#define CALL_cuStreamGetCtx_v2 12050, LOCKED, stream_get_context(stream, context, green)
#define CALL_cuStreamGetCtx_v2_ptsz 12050, LOCKED, stream_get_context(or_per_thread(stream), context, green)
#define CALL_cuStreamQuery 2000, LOCKED | UNSAFE, stream_query(stream)
#define CALL_cuStreamQuery_ptsz 7000, LOCKED | UNSAFE, stream_query(or_per_thread(stream))
#define CALL_cuStreamSynchronize 2000, LOCKED | UNSAFE, stream_synchronize(stream)
#define CALL_cuStreamSynchronize_ptsz 7000, LOCKED | UNSAFE, stream_synchronize(or_per_thread(stream))
#define CALL_cuStreamWaitEvent 3020, LOCKED, event_hold_stream(stream, event, flags)
#define CALL_cuStreamWaitEvent_ptsz 7000, LOCKED, event_hold_stream(or_per_thread(stream), event, flags)
#define CALL_cuLaunchHostFunc 10000, LOCKED, stream_call_host(stream, function, data)
#define CALL_cuLaunchHostFunc_ptsz 10000, LOCKED, stream_call_host(or_per_thread(stream), function, data)
#define CALL_cuEventCreate 2000, IN_CONTEXT, event_create(event, flags)
#define CALL_cuEventDestroy_v2 4000, LOCKED, event_destroy(event)
#define CALL_cuEventRecord 2000, LOCKED, event_record(event, stream)
#define CALL_cuEventRecord_ptsz 7000, LOCKED, event_record(event, or_per_thread(stream))
#define CALL_cuEventQuery 2000, LOCKED | UNSAFE, event_query(event)
#define CALL_cuEventSynchronize 2000, LOCKED | UNSAFE, event_synchronize(event)
#define CALL_cuEventElapsedTime 2000, LOCKED, event_elapsed(milliseconds, start, end)

/* Captures and graphs */
#define CALL_cuStreamBeginCapture 10000, LOCKED, capture_begin(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)
#define CALL_cuStreamBeginCapture_ptsz \
    10000, LOCKED, capture_begin(or_per_thread(stream), CU_STREAM_CAPTURE_MODE_GLOBAL)
#define CALL_cuStreamBeginCapture_v2 10010, LOCKED, capture_begin(stream, mode)
#define CALL_cuStreamBeginCapture_v2_ptsz 10010, LOCKED, capture_begin(or_per_thread(stream), mode)
#define CALL_cuStreamEndCapture 10000, LOCKED, capture_end(stream, graph)
#define CALL_cuStreamEndCapture_ptsz 10000, LOCKED, capture_end(or_per_thread(stream), graph)
#define CALL_cuStreamIsCapturing 10000, LOCKED, capture_status(stream, status)
#define CALL_cuStreamIsCapturing_ptsz 10000, LOCKED, capture_status(or_per_thread(stream), status)
#define CALL_cuThreadExchangeStreamCaptureMode 10010, QUICK, capture_exchange_mode(mode)
#define CALL_cuGraphInstantiateWithFlags 11040, IN_CONTEXT, graph_instantiate(exec, graph, flags)
#define CALL_cuGraphLaunch 10000, LOCKED, graph_launch(exec, stream)
#define CALL_cuGraphLaunch_ptsz 10000, LOCKED, graph_launch(exec, or_per_thread(stream))
#define CALL_cuGraphExecDestroy 10000, LOCKED, graph_destroy_exec(exec)
#define CALL_cuGraphDestroy 10000, LOCKED, graph_destroy(graph)

/* Kernels */
#define CALL_cuModuleLoadData 2000, IN_CONTEXT, module_load(module, image)
#define CALL_cuModuleUnload 2000, LOCKED, module_unload(module)
#define CALL_cuModuleGetFunction 2000, LOCKED, module_get_function(function, module, name)
#define CALL_cuLaunchKernel \
    4000, IN_CONTEXT, kernel_launch(function, XYZ(grid), XYZ(block), shared_bytes, stream, params, extra)
#define CALL_cuLaunchKernel_ptsz \
    7000, IN_CONTEXT, kernel_launch(function, XYZ(grid), XYZ(block), shared_bytes, or_per_thread(stream), params, extra)

/* Checkpoints */
#define CALL_cuCheckpointProcessGetRestoreThreadId 12080, CONTROL, control_get_thread(pid, tid)
#define CALL_cuCheckpointProcessGetState 12080, CONTROL, control_get_state(pid, state)
#define CALL_cuCheckpointProcessLock 12080, CONTROL, control_lock(pid, args)
#define CALL_cuCheckpointProcessCheckpoint 12080, CONTROL | DELAY_INSIDE, control_checkpoint(pid, args)
#define CALL_cuCheckpointProcessRestore 12080, CONTROL | DELAY_INSIDE, control_restore(pid, args)
#define CALL_cuCheckpointProcessUnlock 12080, CONTROL, control_unlock(pid, args)

/* Stands for a function that no interposer has heard of, so every driver version has it */
#define CALL_cuSimFutureFill 2000, IN_CONTEXT, future_fill(ptr, words, a + b + c + d + e + f + (unsigned)g)
// clang-format on
