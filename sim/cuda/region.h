/*
 * The address map: every range that CUDA has handed out or been told about, and the queries that read it.
 * Each kind of memory embeds a struct region as its first member.
 */
#pragma once

#include "block.h"
#include "context.h"
#include "ranges.h"

enum region_kind {
    REGION_PLAIN, /* cuMemAlloc */
    REGION_POOL,
    REGION_GRAPH,
    REGION_IPC,
    REGION_MAPPING, /* cuMemMap */
    REGION_MANAGED,
    REGION_HOST,
    REGION_REGISTERED,
};

struct region {
    struct range range;
    enum region_kind kind;
    struct context *context; /* NULL if the memory outlives contexts */
    CUdevice device;
    struct view *view; /* NULL unless it is device memory; has no block while a graph's is off the card */
    void (*destroy)(struct region *region);

    uint64_t buffer_id;
    unsigned char access[MAX_CARDS]; /* of a mapping, by device */
    bool sync_memops;
    bool ipc_exported;
};

/* Of struct region. */
extern struct ranges regions;

/* Of struct range: what cuMemAddressReserve has set aside. */
extern struct ranges reservations;

/* A region that belongs to the current context. */
struct region region_of_current(enum region_kind kind, uintptr_t base, size_t size, void (*destroy)(struct region *));

void region_add(struct region *region);
void region_destroy(struct region *region);
void regions_drop(const struct context *context);

/* The region that starts at the address, or NULL. */
struct region *region_at(uintptr_t address);

/* As a free does, waits for the work of the region's context first. The region may be gone by then. */
void region_destroy_when_idle(struct region *region);

/* What kernels of the context may do to the region. */
CUmemAccess_flags region_access(const struct region *region, const struct context *context);

/* Whether any device may touch it. */
bool region_is_open(const struct region *region);

CUresult pointer_get_range(CUdeviceptr *base, size_t *size, CUdeviceptr ptr);
CUresult pointer_get_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr ptr);
CUresult pointer_get_attributes(unsigned count, const CUpointer_attribute *attributes, void **values, CUdeviceptr ptr);
CUresult pointer_set_attribute(const void *value, CUpointer_attribute attribute, CUdeviceptr ptr);
