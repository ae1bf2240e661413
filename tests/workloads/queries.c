#include "queries.h"

#include <dlfcn.h>

#include "nvidia/nvml.h"

/* Says the value less `origin`, so that answers can be compared between runs, or the error in its place. */
static void say_attribute(const char *key, CUpointer_attribute attribute, CUdeviceptr address, uint64_t origin)
{
    /* Some attributes are narrower than this, which is harmless on a little-endian machine. */
    uint64_t value = 0;
    CUresult result = driver.cuPointerGetAttribute(&value, attribute, address);
    if (result)
        say("%s=error%d", key, result);
    else
        say("%s=%lld", key, (long long)(value - origin));
}

bool query_pointer(const struct buffer *buffer, uint64_t offset)
{
    CUdeviceptr address = buffer->address + offset, base;
    size_t size;
    if (!CU(cuMemGetAddressRange, &base, &size, address))
        return false;
    say("base=%llu size=%zu", base - buffer->address, size);
    say_attribute("type", CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address, 0);
    say_attribute("device", CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address, 0);
    say_attribute("pointer", CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address, buffer->address);
    say_attribute("range_start", CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address, buffer->address);
    say_attribute("range_size", CU_POINTER_ATTRIBUTE_RANGE_SIZE, address, 0);
    say_attribute("managed", CU_POINTER_ATTRIBUTE_IS_MANAGED, address, 0);
    say_attribute("mapped", CU_POINTER_ATTRIBUTE_MAPPED, address, 0);
    say_attribute("ipc", CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, address, 0);
    say_attribute("buffer_id", CU_POINTER_ATTRIBUTE_BUFFER_ID, address, 0);

    CUcontext context = NULL;
    driver.cuPointerGetAttribute(&context, CU_POINTER_ATTRIBUTE_CONTEXT, address);
    say("own_context=%d", context == buffer->gpu->context);

    /* NCCL tells virtual memory from the ordinary kind by whether this works. */
    CUmemGenericAllocationHandle handle;
    bool retained = driver.cuMemRetainAllocationHandle(&handle, (void *)address) == CUDA_SUCCESS;
    bool known = false;
    for (size_t i = 0; retained && i < buffer->handle_count; i++)
        known |= handle == buffer->handles[i];
    say("retained=%d known_handle=%d", retained, known);
    return !retained || CU(cuMemRelease, handle);
}

bool query_memory(void)
{
    size_t available, total, device_total;
    if (!CU(cuMemGetInfo, &available, &total) || !CU(cuDeviceTotalMem, &device_total, gpu->device))
        return false;
    say("free=%zu total=%zu device_total=%zu", available, total, device_total);
    return true;
}

#define NVML(library, name, ...) driver_succeeded(((__typeof__(name) *)dlsym(library, #name))(__VA_ARGS__), #name)

bool query_nvml(void)
{
    static void *library;
    if (!library) {
        if (!(library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL)))
            return FAIL("%s", dlerror());
        if (!NVML(library, nvmlInit_v2))
            return false;
    }
    nvmlDevice_t device;
    nvmlMemory_t memory;
    nvmlMemory_v2_t second = {.version = nvmlMemory_v2};
    if (!NVML(library, nvmlDeviceGetHandleByIndex_v2, (unsigned)gpu->device, &device) ||
        !NVML(library, nvmlDeviceGetMemoryInfo, device, &memory) ||
        !NVML(library, nvmlDeviceGetMemoryInfo_v2, device, &second))
        return false;
    say("free=%llu total=%llu free_v2=%llu total_v2=%llu", memory.free, memory.total, second.free, second.total);
    return true;
}

static bool finished(CUresult result, const char *call, const char *key)
{
    say("%s=%d", key, result == CUDA_SUCCESS);
    return result == CUDA_ERROR_NOT_READY || driver_succeeded(result, call);
}

bool query_count(void)
{
    int count;
    if (!CU(cuInit, 0) || !CU(cuDeviceGetCount, &count))
        return false;
    say("gpus=%d", count);
    return true;
}

bool query_poll(void)
{
    int number;
    CUcontext context;
    CUdevice device;
    return CU(cuDeviceGetCount, &number) && CU(cuCtxGetCurrent, &context) && CU(cuCtxGetDevice, &device) &&
           CU(cuDeviceGetAttribute, &number, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device) &&
           (context == gpu->context || FAIL("the current context changed")) && query_memory() &&
           finished(driver.cuStreamQuery(gpu->stream), "cuStreamQuery", "stream_done") &&
           finished(driver.cuEventQuery(gpu->event), "cuEventQuery", "event_done");
}
