#include "share.h"
#include "region.h"
#include "vram.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The contents of a CUipcMemHandle. It has no padding, since programs compare handles as bytes. */
struct ticket {
    struct block_name block;
    uint64_t offset, size, pid;
};

struct opened {
    struct region region;
    struct view view;
    struct ticket ticket;
    unsigned opens;
};

CUresult ipc_export(CUipcMemHandle *handle, CUdeviceptr ptr)
{
    struct region *region = ranges_find(&regions, ptr);
    if (!handle || !region || region->kind != REGION_PLAIN)
        return CUDA_ERROR_INVALID_VALUE;
    struct ticket ticket = {
        .block = block_name(region->view->block),
        .offset = region->range.base - region->view->base,
        .size = region->range.size,
        .pid = getpid(),
    };
    *handle = (CUipcMemHandle){0};
    memcpy(handle->reserved, &ticket, sizeof(ticket));
    region->ipc_exported = true;
    return CUDA_SUCCESS;
}

static void opened_destroy(struct region *region)
{
    struct opened *opened = (struct opened *)region;
    view_destroy(&opened->view);
    free(opened);
}

static struct opened *find_opened(const struct ticket *ticket)
{
    for (size_t i = 0; i < regions.count; i++) {
        struct region *region = (struct region *)regions.items[i];
        if (region->kind == REGION_IPC && region->context == this_thread.current &&
            !memcmp(&((struct opened *)region)->ticket, ticket, sizeof(*ticket)))
            return (struct opened *)region;
    }
    return NULL;
}

static CUresult map_ticket(const struct ticket *ticket, struct block *block, struct opened **out)
{
    if (!ticket->size || !range_holds(&(struct range){0, block_size(block)}, ticket->offset, ticket->size))
        return CUDA_ERROR_INVALID_VALUE;
    uintptr_t base = address_reserve(block_size(block), FRAME_SIZE, 0);
    if (!base)
        return CUDA_ERROR_MAP_FAILED;

    struct opened *opened = *out = must_allocate(sizeof(*opened));
    opened->ticket = *ticket;
    opened->region = region_of_current(REGION_IPC, base + ticket->offset, ticket->size, opened_destroy);
    opened->region.device = block->device;
    opened->region.view = &opened->view;
    view_open(&opened->view, block, base);
    view_protect(&opened->view, PROT_READ | PROT_WRITE);
    region_add(&opened->region);
    return CUDA_SUCCESS;
}

CUresult ipc_open(CUdeviceptr *ptr, const CUipcMemHandle *handle, unsigned flags)
{
    struct ticket ticket;
    memcpy(&ticket, handle->reserved, sizeof(ticket));
    if (!ptr || flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        return CUDA_ERROR_INVALID_VALUE;
    if (ticket.pid == (uint64_t)getpid())
        return CUDA_ERROR_INVALID_CONTEXT;

    struct opened *opened = find_opened(&ticket);
    if (!opened) {
        struct block *block;
        CUresult result = block_open(ticket.block, &block);
        if (result)
            return result;
        result = map_ticket(&ticket, block, &opened);
        block_release(block);
        if (result)
            return result;
    }
    opened->opens++;
    *ptr = opened->region.range.base;
    return CUDA_SUCCESS;
}

CUresult ipc_close(CUdeviceptr ptr)
{
    struct region *region = region_at(ptr);
    if (!region || region->kind != REGION_IPC)
        return CUDA_ERROR_INVALID_VALUE;
    if (--((struct opened *)region)->opens == 0)
        region_destroy_when_idle(region);
    return CUDA_SUCCESS;
}

CUresult dma_buf_export(int *fd, CUdeviceptr ptr, size_t size, CUmemRangeHandleType type, unsigned long long flags)
{
    if (!fd || !size || (ptr | size) % getpagesize() || type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || flags > 1)
        return CUDA_ERROR_INVALID_VALUE;
    int holder = descriptor_create();
    if (holder < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    for (uintptr_t address = ptr; address - ptr < size;) {
        const struct region *region = ranges_find(&regions, address);
        if (!region || !region->view || !region->view->block || !region->view->block->label.rdma) {
            close(holder);
            return CUDA_ERROR_INVALID_VALUE;
        }
        descriptor_hold(holder, region->view->block);
        address = roundup(range_end(&region->range), getpagesize());
    }
    *fd = holder;
    return CUDA_SUCCESS;
}
