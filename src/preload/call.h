/* What a hook knows of the call that it serves. */
#pragma once

#include "preload/entry.h"
#include "preload/gate.h"

/* The driver's function for the call that this thread is in, which has the signature of `symbol`. */
#define REAL(symbol) ((__typeof__(symbol) *)atomic_load_explicit(&thread.entry->real, memory_order_relaxed))

/* The stream that the call means by `stream`, for use with any variant of a function. */
static inline CUstream call_stream(CUstream stream)
{
    return stream ? stream : thread.entry->per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}
