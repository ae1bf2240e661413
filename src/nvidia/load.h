/* Loads NVIDIA's libraries at run time, or the simulator's in their place. A function that they lack is NULL. */
#pragma once

#include "base/error.h"
#include "nvidia/cuda.h"
#include "nvidia/nvml.h"

#define NVIDIA_FIELD(name, parameters) __typeof__(name) *(name);

extern struct cuda {
    CUDA_FUNCTIONS(NVIDIA_FIELD)
} cuda;

extern struct nvml {
    NVML_FUNCTIONS(NVIDIA_FIELD)
    __typeof__(nvmlErrorString) *nvmlErrorString;
} nvml;

/* Both initialise the library too. */
int cuda_load(struct error *err);
int nvml_load(struct error *err);

/* 0 for success; else -1, with ENOMEM as the code for out-of-memory. */
int cuda_check(CUresult result, const char *function, struct error *err);

#define CUDA_CALL(err, function, ...) cuda_check(cuda.function(__VA_ARGS__), #function, err)
