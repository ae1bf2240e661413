/*
 * Contexts, and each thread's stack of them. A context's structure is never freed, so the calls that programs make
 * most can check one without the lock.
 */
#pragma once

#include "common/settings.h"
#include "driver.h"

struct context {
    struct context *next;
    CUdevice device;
    atomic_bool alive;
    _Atomic CUresult error; /* sticky */
    bool is_primary;
    unsigned retains, flags;
    struct context *peers[MAX_CARDS];
    uint64_t ticket;
    bool is_charged;
};

/* Whether a context, which may be NULL, can take work. Needs no lock. */
static inline CUresult context_check(const struct context *context)
{
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    return context->alive ? context->error : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

static inline CUresult context_get_current(CUcontext *context)
{
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    *context = (CUcontext)this_thread.current;
    return CUDA_SUCCESS;
}

CUresult context_set_current(CUcontext handle);
CUresult context_push(CUcontext handle);
CUresult context_pop(CUcontext *handle);

CUresult context_create(CUcontext *handle, unsigned flags, CUdevice device);
CUresult context_destroy(CUcontext handle);

/* In these two, NULL is the current context. */
CUresult context_get_device(CUdevice *device, CUcontext handle);
CUresult context_synchronize(CUcontext handle);

CUresult context_enable_peer(CUcontext handle, unsigned flags);
CUresult context_disable_peer(CUcontext handle);

CUresult primary_retain(CUcontext *handle, CUdevice device);
CUresult primary_release(CUdevice device);
CUresult primary_reset(CUdevice device);
CUresult primary_set_flags(CUdevice device, unsigned flags);
CUresult primary_get_state(CUdevice device, unsigned *flags, int *active);

/* For a checkpoint and a restore. If placing fails, nothing stays charged. */
void contexts_evict(void);
CUresult contexts_place(void);
