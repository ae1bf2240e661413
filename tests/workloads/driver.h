/* The driver's functions, reached by any of the routes that real programs take. */
#pragma once

#include "nvidia/cuda.h"
#include "outcome.h"

/* X(name, suffix of the symbol, CUDA version with that signature, suffix of the per-thread-stream variant) */
#define DRIVER_FUNCTIONS(X)                      \
    X(cuInit, , 2000, )                          \
    X(cuDeviceGet, , 2000, )                     \
    X(cuDeviceGetCount, , 2000, )                \
    X(cuDeviceGetAttribute, , 2000, )            \
    X(cuDeviceTotalMem, _v2, 3020, )             \
    X(cuDevicePrimaryCtxRetain, , 7000, )        \
    X(cuDevicePrimaryCtxReset, _v2, 11000, )     \
    X(cuCtxCreate, _v2, 3020, )                  \
    X(cuCtxDestroy, _v2, 4000, )                 \
    X(cuCtxSetCurrent, , 4000, )                 \
    X(cuCtxGetCurrent, , 4000, )                 \
    X(cuCtxGetDevice, , 2000, )                  \
    X(cuCtxSynchronize, , 2000, )                \
    X(cuCtxEnablePeerAccess, , 4000, )           \
    X(cuCtxDisablePeerAccess, , 4000, )          \
    X(cuModuleLoadData, , 2000, )                \
    X(cuModuleGetFunction, , 2000, )             \
    X(cuLaunchKernel, , 4000, _ptsz)             \
    X(cuStreamCreate, , 2000, )                  \
    X(cuStreamDestroy, _v2, 4000, )              \
    X(cuStreamQuery, , 2000, _ptsz)              \
    X(cuStreamSynchronize, , 2000, _ptsz)        \
    X(cuStreamBeginCapture, _v2, 10010, _ptsz)   \
    X(cuStreamEndCapture, , 10000, _ptsz)        \
    X(cuGraphInstantiateWithFlags, , 11040, )    \
    X(cuGraphLaunch, , 10000, _ptsz)             \
    X(cuGraphDestroy, , 10000, )                 \
    X(cuEventCreate, , 2000, )                   \
    X(cuEventRecord, , 2000, _ptsz)              \
    X(cuEventQuery, , 2000, )                    \
    X(cuMemGetInfo, _v2, 3020, )                 \
    X(cuMemAlloc, _v2, 3020, )                   \
    X(cuMemAllocPitch, _v2, 3020, )              \
    X(cuMemAllocManaged, , 6000, )               \
    X(cuMemFree, _v2, 3020, )                    \
    X(cuMemAllocAsync, , 11020, _ptsz)           \
    X(cuMemFreeAsync, , 11020, _ptsz)            \
    X(cuMemAllocFromPoolAsync, , 11020, _ptsz)   \
    X(cuDeviceGetDefaultMemPool, , 11020, )      \
    X(cuMemPoolCreate, , 11020, )                \
    X(cuMemPoolDestroy, , 11020, )               \
    X(cuMemPoolGetAttribute, , 11020, )          \
    X(cuMemPoolSetAttribute, , 11020, )          \
    X(cuMemPoolSetAccess, , 11020, )             \
    X(cuMemPoolTrimTo, , 11020, )                \
    X(cuMemHostAlloc, , 2020, )                  \
    X(cuMemHostGetDevicePointer, _v2, 3020, )    \
    X(cuMemcpy, , 4000, _ptds)                   \
    X(cuMemcpyAsync, , 4000, _ptsz)              \
    X(cuMemcpyDtoD, _v2, 3020, _ptds)            \
    X(cuMemcpyDtoDAsync, _v2, 3020, _ptsz)       \
    X(cuMemcpyHtoD, _v2, 3020, _ptds)            \
    X(cuMemcpyDtoH, _v2, 3020, _ptds)            \
    X(cuMemcpyDtoHAsync, _v2, 3020, _ptsz)       \
    X(cuMemsetD8Async, , 3020, _ptsz)            \
    X(cuMemsetD32Async, , 3020, _ptsz)           \
    X(cuMemGetAddressRange, _v2, 3020, )         \
    X(cuPointerGetAttribute, , 4000, )           \
    X(cuMemGetAllocationGranularity, , 10020, )  \
    X(cuMemAddressReserve, , 10020, )            \
    X(cuMemAddressFree, , 10020, )               \
    X(cuMemCreate, , 10020, )                    \
    X(cuMemRelease, , 10020, )                   \
    X(cuMemMap, , 10020, )                       \
    X(cuMemUnmap, , 10020, )                     \
    X(cuMemSetAccess, , 10020, )                 \
    X(cuMemRetainAllocationHandle, , 11000, )    \
    X(cuMemExportToShareableHandle, , 10020, )   \
    X(cuMemImportFromShareableHandle, , 10020, ) \
    X(cuMemGetHandleForAddressRange, , 11070, )  \
    X(cuIpcGetMemHandle, , 4010, )               \
    X(cuIpcOpenMemHandle, _v2, 11000, )          \
    X(cuIpcCloseMemHandle, , 4010, )

#define DRIVER_MEMBER(name, suffix, version, variant) __typeof__(name##suffix) *name;
extern struct driver {
    DRIVER_FUNCTIONS(DRIVER_MEMBER)
    bool per_thread; /* the null stream means the calling thread's own */
} driver;

#define CU(name, ...) driver_succeeded(driver.name(__VA_ARGS__), #name)

/* What the routes other than "link" start from. A benchmark replaces it to reach the driver past any preload. */
extern void *(*driver_dlsym)(void *library, const char *symbol);

/* Fills `driver`. The routes are "link", "dlsym", "proc" (cuGetProcAddress of CUDA 11) and "proc2" (of CUDA 12). */
bool driver_load(const char *route, bool per_thread);

/* Finds, by the same route, the function that the simulator has and no header declares. */
void *driver_future_function(void);
