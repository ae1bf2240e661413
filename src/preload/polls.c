#include "preload/polls.h"

#include "preload/context.h"
#include "preload/driver.h"
#include "preload/hooks.h"

#define ATTRIBUTES 256

static struct memory {
    int attributes[ATTRIBUTES];
    CUresult results[ATTRIBUTES];
    unsigned primary_flags;
    int primary_active;
} memories[MAX_DEVICES];

void polls_remember(void)
{
    for (int i = 0; i < self.device_count; i++) {
        struct memory *memory = &memories[i];
        for (int attribute = 0; attribute < ATTRIBUTES; attribute++)
            memory->results[attribute] = driver.cuDeviceGetAttribute(&memory->attributes[attribute], attribute, i);
        driver.cuDevicePrimaryCtxGetState(i, &memory->primary_flags, &memory->primary_active);
    }
}

CUresult hook_device_count(int *count)
{
    if (!count || !self.in_driver)
        return REAL(cuDeviceGetCount)(count);
    *count = self.device_count;
    return CUDA_SUCCESS;
}

CUresult hook_device_get(CUdevice *device, int ordinal)
{
    if (!device || !self.in_driver || !device_at(ordinal))
        return REAL(cuDeviceGet)(device, ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult hook_device_attribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    if (!value || !self.in_driver || !device_at(device) || (unsigned)attribute >= ATTRIBUTES)
        return REAL(cuDeviceGetAttribute)(value, attribute, device);
    if (memories[device].results[attribute] == CUDA_SUCCESS)
        *value = memories[device].attributes[attribute];
    return memories[device].results[attribute];
}

CUresult hook_primary_state(CUdevice device, unsigned *flags, int *active)
{
    if (!flags || !active || !self.in_driver || !device_at(device))
        return REAL(cuDevicePrimaryCtxGetState)(device, flags, active);
    *flags = memories[device].primary_flags;
    *active = memories[device].primary_active;
    return CUDA_SUCCESS;
}

CUresult hook_is_capturing(CUstream stream, CUstreamCaptureStatus *status)
{
    if (!status || !self.in_driver)
        return REAL(cuStreamIsCapturing)(stream, status);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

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
