/*
 * Modules and kernel launches. PTX gives the names and parameters; the code that runs is the native build of the same
 * source, from the kernels folder beside this library.
 */
#pragma once

#include "context.h"

struct dimensions {
    unsigned x, y, z;
};

CUresult module_load(CUmodule *handle, const char *ptx);
CUresult module_unload(CUmodule handle);
CUresult module_get_function(CUfunction *function, CUmodule handle, const char *name);
void modules_drop(const struct context *context);

CUresult kernel_launch(CUfunction handle, struct dimensions grid, struct dimensions block, unsigned shared_bytes,
                       CUstream stream_handle, void **parameters, void **extra);
