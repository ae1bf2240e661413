/*
 * Memory that a graph owns: what cuMemAllocAsync returns during a capture.
 *
 * Its address is fixed by the capture, but it takes room on the card only at a launch. Once freed it keeps that room,
 * even beyond the life of its graph, until cuDeviceGraphMemTrim.
 */
#pragma once

#include "region.h"
#include "stream.h"

/* The stream is capturing. */
CUresult graphmem_allocate(CUdeviceptr *ptr, size_t size, CUdevice device, struct stream *stream);

/* These take a region of kind REGION_GRAPH. */
CUresult graphmem_free(struct region *region, struct stream *stream);
CUresult graphmem_free_now(struct region *region);

/* A graph holds each of its ops. Only memory nodes care. */
void graphmem_hold(const struct op *op);
void graphmem_drop(const struct op *op);

/* Checks a launch's memory nodes and puts their memory on the card. Lets go of the lock. */
CUresult graphmem_prepare(const struct op *ops, size_t count, bool frees_on_launch);

/* Submits any op of a prepared launch. */
CUresult graphmem_submit(struct stream *stream, const struct op *op);

CUresult graphmem_trim(CUdevice device);
