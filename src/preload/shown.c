#include "preload/shown.h"

#include "nvidia/nvml.h"
#include "preload/driver.h"
#include "preload/hooks.h"
#include "preload/self.h"

static uint64_t taken(const struct device *device)
{
    self_lock();
    uint64_t bytes = lesser(device->report.charged + device->siblings, device->report.shown);
    self_unlock();
    return bytes;
}

CUresult hook_total_memory(size_t *size, CUdevice ordinal)
{
    if (!size || !device_at(ordinal))
        return REAL(cuDeviceTotalMem_v2)(size, ordinal);
    *size = device_at(ordinal)->report.shown;
    return CUDA_SUCCESS;
}

CUresult hook_memory_info(size_t *available, size_t *total)
{
    CUdevice ordinal;
    if (hook_get_device(&ordinal) != CUDA_SUCCESS || !device_at(ordinal))
        return REAL(cuMemGetInfo_v2)(available, total);
    const struct device *device = device_at(ordinal);
    if (available)
        *available = device->report.shown - taken(device);
    if (total)
        *total = device->report.shown;
    return CUDA_SUCCESS;
}

/* A program goes on asking about the GPU that it has moved away from. */
static const struct device *device_with(const struct gpu_id *id)
{
    const struct device *found = NULL;
    self_lock();
    for (const struct device *device = self.devices; device < self.devices + self.device_count; device++)
        if (gpu_id_equal(&device->report.id, id)
                ? !found || device->report.present
                : gpu_id_equal(&device->first_id, id) && (!found || !found->report.present))
            found = device;
    self_unlock();
    return found;
}

/* `card` is the size that CUDA gives for it, which leaves out what the driver reserves. */
static nvmlMemory_t nvml_view(nvmlDevice_t handle, uint64_t card)
{
    __typeof__(nvmlDeviceGetUUID) *get_uuid = loaded_symbol(NVML_SONAME, "nvmlDeviceGetUUID");
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    struct gpu_id id;
    nvmlMemory_t view = {.total = spec_shown(&self.spec, card)};
    bool known =
        self_managed() && get_uuid && get_uuid(handle, uuid, sizeof uuid) == NVML_SUCCESS && gpu_id_parse(uuid, &id);
    const struct device *device = known ? device_with(&id) : NULL;
    if (device)
        view = (nvmlMemory_t){.total = device->report.shown, .used = taken(device)};
    view.free = view.total - view.used;
    return view;
}

static nvmlReturn_t memory_info(nvmlDevice_t handle, nvmlMemory_t *memory)
{
    __typeof__(nvmlDeviceGetMemoryInfo) *real = loaded_symbol(NVML_SONAME, "nvmlDeviceGetMemoryInfo");
    __typeof__(nvmlDeviceGetMemoryInfo_v2) *detail = loaded_symbol(NVML_SONAME, "nvmlDeviceGetMemoryInfo_v2");
    nvmlReturn_t result = real ? real(handle, memory) : NVML_ERROR_FUNCTION_NOT_FOUND;
    if (result != NVML_SUCCESS || !self_configure())
        return result;
    nvmlMemory_v2_t detailed = {.version = nvmlMemory_v2};
    uint64_t reserved = detail && detail(handle, &detailed) == NVML_SUCCESS ? detailed.reserved : 0;
    *memory = nvml_view(handle, memory->total - reserved);
    return result;
}

static nvmlReturn_t memory_info_v2(nvmlDevice_t handle, nvmlMemory_v2_t *memory)
{
    __typeof__(nvmlDeviceGetMemoryInfo_v2) *real = loaded_symbol(NVML_SONAME, "nvmlDeviceGetMemoryInfo_v2");
    nvmlReturn_t result = real ? real(handle, memory) : NVML_ERROR_FUNCTION_NOT_FOUND;
    if (result != NVML_SUCCESS || !self_configure())
        return result;
    nvmlMemory_t view = nvml_view(handle, memory->total - memory->reserved);
    *memory = (nvmlMemory_v2_t){.version = memory->version, .total = view.total, .free = view.free, .used = view.used};
    return result;
}

extern __typeof__(memory_info) nvmlDeviceGetMemoryInfo __attribute__((alias("memory_info")));
extern __typeof__(memory_info_v2) nvmlDeviceGetMemoryInfo_v2 __attribute__((alias("memory_info_v2")));

void *shown_nvml_hook(const char *symbol)
{
    if (strcmp(symbol, "nvmlDeviceGetMemoryInfo") == 0)
        return memory_info;
    return strcmp(symbol, "nvmlDeviceGetMemoryInfo_v2") == 0 ? memory_info_v2 : NULL;
}
