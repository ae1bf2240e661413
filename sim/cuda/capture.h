/*
 * Stream capture, the calls that break it, and the graphs that it makes. A graph is its work in the order captured,
 * which is one of the orders that its dependencies allow.
 *
 * Each function named "forbid" invalidates the captures that the caller would disturb, and then returns an error.
 */
#pragma once

#include "stream.h"

CUresult capture_record(struct stream *stream, const struct op *op);

/* The stream is going away. */
void capture_abandon(struct stream *stream);

/* For a call that cannot be captured. */
CUresult capture_forbid(struct stream *stream);

/* For any use of the legacy stream, which would have to wait for a capturing one. */
CUresult captures_forbid_implicit(const struct stream *stream);
CUresult captures_forbid_sync(const struct context *context);

/* For calls that the capture modes rule out, according to the calling thread's mode. */
CUresult captures_forbid_unsafe(void);

/* What an event remembers when it is recorded in a capturing stream. */
struct capture_point {
    void *capture;
    CUstream stream;
    uint64_t captured;
};

struct capture_point capture_mark(const struct stream *stream);

/* For waiting on such an event from the host. */
CUresult capture_forbid_point(struct capture_point point);

/* Waiting on such an event draws a stream into the capture. */
CUresult capture_join(struct stream *stream, struct capture_point point);

CUresult capture_begin(CUstream handle, CUstreamCaptureMode mode);
CUresult capture_end(CUstream handle, CUgraph *graph);
CUresult capture_status(CUstream handle, CUstreamCaptureStatus *status);
CUresult capture_exchange_mode(CUstreamCaptureMode *mode);

CUresult graph_instantiate(CUgraphExec *exec, CUgraph handle, unsigned long long flags);
CUresult graph_launch(CUgraphExec exec, CUstream handle);
CUresult graph_destroy(CUgraph handle);
CUresult graph_destroy_exec(CUgraphExec exec);
