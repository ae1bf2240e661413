/* The card as the workload sees it, through CUDA and through NVML: a fixed size, less only what it has taken itself. */
#pragma once

#define NVML_SONAME "libnvidia-ml.so.1"

/* Our version of an NVML function, or NULL if we leave that one alone. */
void *shown_nvml_hook(const char *symbol);
