#include "context.h"
#include "capture.h"
#include "charge.h"
#include "devices.h"
#include "event.h"
#include "kernel.h"
#include "pool.h"
#include "region.h"
#include "stream.h"

#include <string.h>

#define KNOWN_FLAGS 0xffu

static struct context *_Atomic contexts;

static struct context *find(CUcontext handle)
{
    struct context *context = contexts;
    while (context && (CUcontext)context != handle)
        context = context->next;
    return context;
}

static struct context *find_or_current(CUcontext handle)
{
    return handle ? find(handle) : this_thread.current;
}

static struct context *add(CUdevice device, bool is_primary)
{
    struct context *context = must_allocate(sizeof(*context));
    context->next = contexts;
    context->device = device;
    context->is_primary = is_primary;
    return contexts = context;
}

static CUresult charge(struct context *context)
{
    CUresult result = charge_take_context(device_card(context->device), &context->ticket);
    context->is_charged = !result;
    return result;
}

static void discharge(struct context *context)
{
    if (context->is_charged)
        charge_drop_context(device_card(context->device), context->ticket);
    context->is_charged = false;
}

static CUresult activate(struct context *context)
{
    CUresult result = charge(context);
    context->error = CUDA_SUCCESS;
    context->alive = !result;
    return result;
}

static void deactivate(struct context *context)
{
    streams_drain(context, NEVER);
    if (!context->alive)
        return;
    context->alive = false;
    streams_drop(context);
    events_drop(context);
    modules_drop(context);
    regions_drop(context);
    discharge(context);

    memset(context->peers, 0, sizeof(context->peers));
    for (struct context *other = contexts; other; other = other->next)
        if (other->peers[context->device] == context)
            other->peers[context->device] = NULL;
}

/* A primary context can be made current while it is inactive. */
static struct context *find_bindable(CUcontext handle)
{
    struct context *context = find(handle);
    return context && (context->alive || context->is_primary) ? context : NULL;
}

static void pop(void)
{
    this_thread.current = this_thread.depth ? this_thread.below[--this_thread.depth] : NULL;
}

CUresult context_set_current(CUcontext handle)
{
    struct context *context = find_bindable(handle);
    if (context)
        this_thread.current = context;
    else if (handle)
        return CUDA_ERROR_INVALID_CONTEXT;
    else
        pop();
    return CUDA_SUCCESS;
}

CUresult context_push(CUcontext handle)
{
    struct context *context = find_bindable(handle);
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (this_thread.depth == CONTEXT_STACK_SIZE)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (this_thread.current)
        this_thread.below[this_thread.depth++] = this_thread.current;
    this_thread.current = context;
    return CUDA_SUCCESS;
}

CUresult context_pop(CUcontext *handle)
{
    if (!this_thread.current)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (handle)
        *handle = (CUcontext)this_thread.current;
    pop();
    return CUDA_SUCCESS;
}

CUresult context_create(CUcontext *handle, unsigned flags, CUdevice device)
{
    if (!handle || flags & ~KNOWN_FLAGS)
        return CUDA_ERROR_INVALID_VALUE;
    if (!device_exists(device))
        return CUDA_ERROR_INVALID_DEVICE;
    struct context *context = add(device, false);
    CUresult result = activate(context) ?: context_push((CUcontext)context);
    if (result)
        deactivate(context);
    else
        *handle = (CUcontext)context;
    return result;
}

CUresult context_destroy(CUcontext handle)
{
    struct context *context = find(handle);
    if (!context || !context->alive || context->is_primary)
        return CUDA_ERROR_INVALID_CONTEXT;
    deactivate(context);
    if (this_thread.current == context)
        pop();
    return CUDA_SUCCESS;
}

CUresult context_get_device(CUdevice *device, CUcontext handle)
{
    struct context *context = find_or_current(handle);
    if (!device)
        return CUDA_ERROR_INVALID_VALUE;
    if (!context || !(context->alive || context->is_primary))
        return context_check(context);
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult context_synchronize(CUcontext handle)
{
    struct context *context = find_or_current(handle);
    CUresult result = context_check(context) ?: captures_forbid_sync(context);
    if (result)
        return result;
    streams_drain(context, NEVER);
    pools_trim();
    return context_check(context);
}

CUresult context_enable_peer(CUcontext handle, unsigned flags)
{
    struct context *current = this_thread.current, *peer = find(handle);
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (!peer || !peer->alive)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (peer->device == current->device)
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (current->peers[peer->device])
        return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    current->peers[peer->device] = peer;
    return CUDA_SUCCESS;
}

CUresult context_disable_peer(CUcontext handle)
{
    struct context *current = this_thread.current, *peer = find(handle);
    if (!peer)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (current->peers[peer->device] != peer)
        return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    current->peers[peer->device] = NULL;
    return CUDA_SUCCESS;
}

/* NULL if there is no such device. */
static struct context *primary_of(CUdevice device)
{
    static struct context *primaries[MAX_CARDS];
    if (!device_exists(device))
        return NULL;
    if (!primaries[device])
        primaries[device] = add(device, true);
    return primaries[device];
}

CUresult primary_retain(CUcontext *handle, CUdevice device)
{
    struct context *context = primary_of(device);
    if (!context)
        return CUDA_ERROR_INVALID_DEVICE;
    if (!handle)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = context->alive ? CUDA_SUCCESS : activate(context);
    if (result)
        return result;
    context->retains++;
    *handle = (CUcontext)context;
    return CUDA_SUCCESS;
}

CUresult primary_release(CUdevice device)
{
    struct context *context = primary_of(device);
    if (!context)
        return CUDA_ERROR_INVALID_DEVICE;
    if (!context->retains)
        return CUDA_ERROR_INVALID_CONTEXT;

    /* Draining lets go of the lock, and another thread may retain the context meanwhile. */
    if (--context->retains == 0)
        streams_drain(context, NEVER);
    if (context->retains == 0)
        deactivate(context);
    return CUDA_SUCCESS;
}

CUresult primary_reset(CUdevice device)
{
    struct context *context = primary_of(device);
    if (!context)
        return CUDA_ERROR_INVALID_DEVICE;
    deactivate(context);
    return CUDA_SUCCESS;
}

CUresult primary_set_flags(CUdevice device, unsigned flags)
{
    struct context *context = primary_of(device);
    if (!context)
        return CUDA_ERROR_INVALID_DEVICE;
    if (flags & ~KNOWN_FLAGS)
        return CUDA_ERROR_INVALID_VALUE;
    context->flags = flags;
    return CUDA_SUCCESS;
}

CUresult primary_get_state(CUdevice device, unsigned *flags, int *active)
{
    struct context *context = primary_of(device);
    if (!context)
        return CUDA_ERROR_INVALID_DEVICE;
    if (!flags || !active)
        return CUDA_ERROR_INVALID_VALUE;
    *flags = context->flags;
    *active = context->alive;
    return CUDA_SUCCESS;
}

void contexts_evict(void)
{
    for (struct context *context = contexts; context; context = context->next)
        discharge(context);
}

CUresult contexts_place(void)
{
    for (struct context *context = contexts; context; context = context->next) {
        CUresult result = context->alive ? charge(context) : CUDA_SUCCESS;
        if (result) {
            contexts_evict();
            return result;
        }
    }
    return CUDA_SUCCESS;
}
