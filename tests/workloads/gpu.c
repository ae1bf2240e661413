#include "gpu.h"

#include "pattern.h"

extern const char workload_kernels_ptx[];

static struct gpu gpus[16];
struct gpu *gpu = &gpus[0];

static bool check_index(uint64_t index)
{
    return index < COUNT(gpus) || FAIL("GPU indexes go up to %zu", COUNT(gpus) - 1);
}

bool gpu_choose(uint64_t index, bool created)
{
    if (!check_index(index))
        return false;
    gpu = &gpus[index];
    if (!gpu->context)
        gpu->created = created;
    return true;
}

static bool load_kernels(void)
{
    static const char *const names[KERNEL_COUNT] = {"workload_fill", "workload_fill_bf16", "workload_fill_fp16",
                                                    "workload_add", "workload_wait"};
    CUmodule module;
    bool ok = CU(cuModuleLoadData, &module, workload_kernels_ptx);
    for (size_t i = 0; ok && i < KERNEL_COUNT; i++)
        ok = CU(cuModuleGetFunction, &gpu->kernels[i], module, names[i]);
    return ok;
}

static bool make_context(void)
{
    if (gpu->created)
        return CU(cuCtxCreate, &gpu->context, 0, gpu->device);
    return CU(cuDevicePrimaryCtxRetain, &gpu->context, gpu->device) && CU(cuCtxSetCurrent, gpu->context);
}

bool gpu_enter(void)
{
    /* A call of our own before every command would hide whether the command's call wakes a suspended program. */
    static _Thread_local CUcontext current;
    bool ok = true;
    if (!gpu->context)
        ok = CU(cuInit, 0) && CU(cuDeviceGet, &gpu->device, (int)(gpu - gpus)) && make_context() && load_kernels() &&
             stream_open(&gpu->stream) && CU(cuEventCreate, &gpu->event, 0) &&
             CU(cuEventRecord, gpu->event, gpu->stream);
    else if (current != gpu->context)
        ok = CU(cuCtxSetCurrent, gpu->context);
    current = gpu->context;
    return ok;
}

bool gpu_reset(void)
{
    bool ok = gpu->created ? CU(cuCtxDestroy, gpu->context) : CU(cuDevicePrimaryCtxReset, gpu->device);
    gpu->context = NULL;
    gpu->other_stream = NULL;
    return ok;
}

bool gpu_set_peer(uint64_t index, bool enabled)
{
    if (!check_index(index))
        return false;
    if (!gpus[index].context)
        return FAIL("the peer has no context yet");
    return enabled ? CU(cuCtxEnablePeerAccess, gpus[index].context, 0)
                   : CU(cuCtxDisablePeerAccess, gpus[index].context);
}

bool gpu_switch_stream(void)
{
    CUstream next = gpu->other_stream;
    if (!next && !stream_open(&next))
        return false;
    gpu->other_stream = gpu->stream;
    gpu->stream = next;
    return true;
}

bool stream_open(CUstream *stream)
{
    *stream = NULL;
    return driver.per_thread || CU(cuStreamCreate, stream, CU_STREAM_NON_BLOCKING);
}

bool stream_close(CUstream stream)
{
    return CU(cuStreamSynchronize, stream) && (!stream || CU(cuStreamDestroy, stream));
}

bool kernel_launch(enum kernel kernel, CUstream stream, CUdeviceptr address, uint64_t bytes, uint64_t value)
{
    enum { WORDS_PER_BLOCK = WORDS_PER_THREAD * THREADS_PER_BLOCK };
    uint64_t words = bytes / sizeof(uint64_t);
    unsigned blocks = (unsigned)((words + WORDS_PER_BLOCK - 1) / WORDS_PER_BLOCK);
    void *parameters[] = {&address, &words, &value};
    return CU(cuLaunchKernel, gpu->kernels[kernel], blocks, 1, 1, THREADS_PER_BLOCK, 1, 1, 0, stream, parameters, NULL);
}
