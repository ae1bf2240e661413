/*
 * The simulated libnvidia-ml.so.1. It only reads the board, so it needs no CUDA and keeps working after a fork.
 */
#include "calls.h"
#include "common/faults.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct nvmlDevice_st devices[2][MAX_CARDS];
static pthread_mutex_t users_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint users;
static bool faults_valid;

static void load_faults(void)
{
    faults_valid = faults_load();
}

static nvmlReturn_t intercept(const char *symbol)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_faults);
    struct fault fault = faults_apply(symbol);
    if (fault.delay_ms)
        sleep_until(time_now() + fault.delay_ms * MILLISECOND);
    return fault.error;
}

nvmlReturn_t enter(const char *symbol)
{
    return intercept(symbol) ?: users ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

bool is_device(nvmlDevice_t device)
{
    for (unsigned card = 0; card < settings.cards; card++)
        if (device == &devices[false][card] || device == &devices[true][card])
            return true;
    return false;
}

bool is_card(nvmlDevice_t device)
{
    return is_device(device) && !device->instance;
}

static nvmlReturn_t copy_text(char *to, unsigned size, const char *text)
{
    if (strlen(text) >= size)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    snprintf(to, size, "%s", text);
    return NVML_SUCCESS;
}

static bool open_machine(void)
{
    for (unsigned card = 0; card < MAX_CARDS; card++) {
        devices[false][card] = (struct nvmlDevice_st){card, false};
        devices[true][card] = (struct nvmlDevice_st){card, true};
    }
    return faults_valid && settings_load() && board_open();
}

nvmlReturn_t nvmlInit_v2(void)
{
    nvmlReturn_t result = intercept(__func__);
    if (result)
        return result;
    pthread_mutex_lock(&users_lock);
    if (users || open_machine())
        users++;
    else
        result = NVML_ERROR_DRIVER_NOT_LOADED;
    pthread_mutex_unlock(&users_lock);
    return result;
}

nvmlReturn_t nvmlShutdown(void)
{
    nvmlReturn_t result = intercept(__func__);
    if (result)
        return result;
    pthread_mutex_lock(&users_lock);
    if (!users)
        result = NVML_ERROR_UNINITIALIZED;
    else if (--users == 0)
        board_close();
    pthread_mutex_unlock(&users_lock);
    return result;
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    switch (result) {
    case NVML_SUCCESS:
        return "no error";
    case NVML_ERROR_UNINITIALIZED:
        return "NVML is not initialised";
    case NVML_ERROR_INVALID_ARGUMENT:
        return "invalid argument";
    case NVML_ERROR_NOT_SUPPORTED:
        return "not supported";
    case NVML_ERROR_NO_PERMISSION:
        return "no permission";
    case NVML_ERROR_NOT_FOUND:
        return "not found";
    case NVML_ERROR_INSUFFICIENT_SIZE:
        return "the buffer is too small";
    case NVML_ERROR_DRIVER_NOT_LOADED:
        return "no driver is loaded";
    case NVML_ERROR_LIBRARY_NOT_FOUND:
        return "the library is missing";
    case NVML_ERROR_FUNCTION_NOT_FOUND:
        return "the function is missing";
    case NVML_ERROR_GPU_IS_LOST:
        return "the GPU has gone";
    case NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        return "the library and the driver are of different versions";
    case NVML_ERROR_ARGUMENT_VERSION_MISMATCH:
        return "the structure is of the wrong version";
    case NVML_ERROR_UNKNOWN:
        break;
    }
    return "unknown error";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    nvmlReturn_t result = admit(__func__, version);
    if (result)
        return result;
    char text[32];
    snprintf(text, sizeof(text), "%u.00.00", settings.driver);
    return copy_text(version, size, text);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version)
{
    nvmlReturn_t result = admit(__func__, version);
    if (!result)
        *version = settings.cuda_version;
    return result;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    nvmlReturn_t result = admit(__func__, count);
    if (!result)
        *count = settings.cards;
    return result;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    nvmlReturn_t result = admit(__func__, device && index < settings.cards);
    if (!result)
        *device = &devices[false][index];
    return result;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    nvmlReturn_t result = admit(__func__, uuid && device);
    if (result)
        return result;
    bool instance = settings.mode == MODE_MIG && !strncmp(uuid, "MIG-", 4);
    for (unsigned card = 0; card < settings.cards; card++) {
        char text[UUID_TEXT_SIZE];
        card_uuid_text(card, instance, text);
        if (!strcmp(uuid, text)) {
            *device = &devices[instance][card];
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size)
{
    nvmlReturn_t result = admit(__func__, is_device(device) && uuid);
    if (result)
        return result;
    char text[UUID_TEXT_SIZE];
    card_uuid_text(device->card, device->instance, text);
    return copy_text(uuid, size, text);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size)
{
    return admit(__func__, is_device(device) && name) ?: copy_text(name, size, card_name(device->instance));
}

static nvmlMemory_t memory_of(nvmlDevice_t device)
{
    size_t used = board_used(device->card);
    return (nvmlMemory_t){.total = settings.card_size, .free = settings.card_size - used, .used = used};
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    nvmlReturn_t result = admit(__func__, is_device(device) && memory);
    if (!result)
        *memory = memory_of(device);
    return result;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    nvmlReturn_t result = admit(__func__, is_device(device) && memory);
    if (result)
        return result;
    if (memory->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    nvmlMemory_t now = memory_of(device);
    *memory = (nvmlMemory_v2_t){.version = nvmlMemory_v2, .total = now.total, .free = now.free, .used = now.used};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *processes)
{
    nvmlReturn_t result = admit(__func__, is_device(device) && count && (processes || !*count));
    if (result)
        return result;

    size_t found;
    struct usage *usage = board_usage(device->card, &found);
    if (found > *count)
        result = NVML_ERROR_INSUFFICIENT_SIZE;
    unsigned instance = settings.mode == MODE_MIG ? 0 : UINT_MAX;
    for (size_t i = 0; i < found && !result; i++) {
        processes[i] = (nvmlProcessInfo_t){
            .pid = shown_pid(usage[i].pid),
            .usedGpuMemory = usage[i].used,
            .gpuInstanceId = instance,
            .computeInstanceId = instance,
        };
    }
    *count = found;
    free(usage);
    return result;
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode)
{
    nvmlReturn_t result = admit(__func__, is_device(device) && mode);
    if (!result)
        *mode = settings.mode == MODE_EXCLUSIVE ? NVML_COMPUTEMODE_EXCLUSIVE_PROCESS : NVML_COMPUTEMODE_DEFAULT;
    return result;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending)
{
    nvmlReturn_t result = admit(__func__, is_card(device) && current && pending);
    if (!result)
        *current = *pending = settings.mode == MODE_MIG ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
    return result;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count)
{
    /* As on real cards, this counts places, and callers must cope with empty ones. */
    nvmlReturn_t result = admit(__func__, is_card(device) && count);
    if (!result)
        *count = settings.mode == MODE_MIG ? 7 : 0;
    return result;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *instance)
{
    nvmlReturn_t result = admit(__func__, is_card(device) && instance);
    if (result)
        return result;
    if (settings.mode != MODE_MIG)
        return NVML_ERROR_NOT_SUPPORTED;
    if (index > 0)
        return NVML_ERROR_NOT_FOUND;
    *instance = &devices[true][device->card];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t instance, unsigned *id)
{
    nvmlReturn_t result = admit(__func__, is_device(instance) && id);
    if (result || !instance->instance)
        return result ?: NVML_ERROR_NOT_SUPPORTED;
    *id = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t instance, nvmlDevice_t *device)
{
    nvmlReturn_t result = admit(__func__, is_device(instance) && instance->instance && device);
    if (!result)
        *device = &devices[false][instance->card];
    return result;
}
