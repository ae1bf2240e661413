/*
 * Which context is current. The runtime asks before nearly every call, so a poll can leave a released process alone
 * only if these are answered without the driver.
 */
#include "preload/context.h"
#include "preload/driver.h"
#include "preload/hooks.h"

static CUresult remember(CUresult result, CUcontext context)
{
    if (result == CUDA_SUCCESS)
        thread.context = context;
    return result;
}

CUresult hook_get_current(CUcontext *context)
{
    if (context && self.in_driver) {
        *context = thread.context;
        return CUDA_SUCCESS;
    }
    CUresult result = REAL(cuCtxGetCurrent)(context);
    return context && result == CUDA_SUCCESS ? remember(result, *context) : result;
}

CUresult hook_set_current(CUcontext context)
{
    if (context && context == thread.context && self.in_driver)
        return CUDA_SUCCESS;
    CUresult result = REAL(cuCtxSetCurrent)(context);
    /* Setting none pops the stack. */
    return context ? remember(result, context) : (driver.cuCtxGetCurrent(&thread.context), result);
}

CUresult hook_push_current(CUcontext context)
{
    return remember(REAL(cuCtxPushCurrent_v2)(context), context);
}

CUresult hook_pop_current(CUcontext *context)
{
    CUresult result = REAL(cuCtxPopCurrent_v2)(context);
    driver.cuCtxGetCurrent(&thread.context);
    return result;
}

CUresult hook_get_device(CUdevice *device)
{
    if (device && self.in_driver && context_device_ordinal(thread.context, device) == CUDA_SUCCESS)
        return CUDA_SUCCESS;
    return driver.cuCtxGetDevice(device);
}

CUresult hook_get_device_v2(CUdevice *device, CUcontext context)
{
    if (device && self.in_driver && context_device_ordinal(context ? context : thread.context, device) == CUDA_SUCCESS)
        return CUDA_SUCCESS;
    return REAL(cuCtxGetDevice_v2)(device, context);
}
