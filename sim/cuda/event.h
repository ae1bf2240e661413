/*
 * Events: a fence in a stream, or a point in a capture, and the time at which the stream got there.
 */
#pragma once

#include "context.h"

CUresult event_create(CUevent *handle, unsigned flags);
CUresult event_destroy(CUevent handle);
CUresult event_record(CUevent handle, CUstream stream_handle);
CUresult event_query(CUevent handle);
CUresult event_synchronize(CUevent handle);
CUresult event_elapsed(float *milliseconds, CUevent start, CUevent end);
CUresult event_hold_stream(CUstream stream_handle, CUevent handle, unsigned flags);

void events_drop(const struct context *context);
