#include "nvidia/load.h"

#include "base/install.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>

struct cuda cuda;
struct nvml nvml;

static void *library_open(const char *soname, struct error *err)
{
    char name[64], path[PATH_MAX];
    snprintf(name, sizeof name, "sim/%s", soname);
    if (install_simulation() && install_path(name, path, err) < 0)
        return NULL;
    void *library = dlopen(install_simulation() ? path : soname, RTLD_NOW);
    if (!library)
        error_set(err, ENOENT, "no NVIDIA driver is installed (%s)", dlerror());
    return library;
}

int cuda_check(CUresult result, const char *function, struct error *err)
{
    if (result == CUDA_SUCCESS)
        return 0;
    const char *name = NULL;
    cuda.cuGetErrorName(result, &name);
    return error_set(err, result == CUDA_ERROR_OUT_OF_MEMORY ? ENOMEM : EIO, "%s failed with %s (%d)", function,
                     name ? name : "an unknown error", result);
}

int cuda_load(struct error *err)
{
    void *library = library_open("libcuda.so.1", err);
    if (!library)
        return -1;
#define BIND(name, parameters) cuda.name = (__typeof__(name) *)dlsym(library, #name);
    CUDA_FUNCTIONS(BIND)
#undef BIND
    if (!cuda.cuDeviceGetUuid_v2)
        return error_set(err, ENOTSUP, "the NVIDIA driver is too old: gpudoze needs version 470 or later");
    return CUDA_CALL(err, cuInit, 0);
}

int nvml_load(struct error *err)
{
    void *library = library_open("libnvidia-ml.so.1", err);
    if (!library)
        return -1;
#define BIND(name, parameters) nvml.name = (__typeof__(name) *)dlsym(library, #name);
    NVML_FUNCTIONS(BIND)
    BIND(nvmlErrorString, )
#undef BIND
    nvmlReturn_t result = nvml.nvmlInit_v2();
    if (result != NVML_SUCCESS && install_simulation())
        return error_set(err, EINVAL, "GPUDOZE_SIMULATE='%.40s' gives no GPUs: use COUNTxSIZE, such as 2x512MiB",
                         install_simulation());
    if (result != NVML_SUCCESS)
        return error_set(err, ENODEV, "the NVIDIA driver does not answer: %s", nvml.nvmlErrorString(result));
    return 0;
}
