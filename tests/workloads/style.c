#include "style.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "pool.h"

struct style {
    const char *name;
    bool (*allocate)(struct buffer *buffer);
    bool (*free)(struct buffer *buffer);
    bool ends_with_context;
};

static bool allocate_plain(struct buffer *buffer)
{
    return CU(cuMemAlloc, &buffer->address, buffer->size);
}

static bool allocate_pitch(struct buffer *buffer)
{
    /* The padding belongs to the allocation, and is used here like the rest. */
    enum { WIDTH = 4000, LIKELY_PITCH = 4096 };
    size_t pitch, height = howmany(buffer->size, LIKELY_PITCH);
    if (!CU(cuMemAllocPitch, &buffer->address, &pitch, WIDTH, height, 4))
        return false;
    say("pitch=%zu", pitch);
    buffer->size = MIN(buffer->size, pitch * height);
    return true;
}

static bool allocate_managed(struct buffer *buffer)
{
    return CU(cuMemAllocManaged, &buffer->address, buffer->size, CU_MEM_ATTACH_GLOBAL);
}

static bool free_plain(struct buffer *buffer)
{
    return CU(cuMemFree, buffer->address);
}

static bool allocate_queued(struct buffer *buffer)
{
    return pool_allocate(&buffer->address, buffer->size);
}

static bool free_queued(struct buffer *buffer)
{
    return pool_free(buffer->address);
}

static bool allocate_pool(struct buffer *buffer)
{
    return allocate_queued(buffer) && CU(cuStreamSynchronize, gpu->stream);
}

static bool free_pool(struct buffer *buffer)
{
    return free_queued(buffer) && CU(cuStreamSynchronize, gpu->stream);
}

CUmemAllocationProp device_memory(void)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu->device}};
}

/* Reserves `copies` times the buffer's size, rounded up to what the driver can map. */
static bool reserve(struct buffer *buffer, uint64_t copies, size_t handles, uint64_t *rounded)
{
    CUmemAllocationProp properties = device_memory();
    size_t granularity;
    if (!CU(cuMemGetAllocationGranularity, &granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM))
        return false;
    *rounded = roundup(buffer->size, granularity);
    if (!(buffer->handles = calloc(handles, sizeof *buffer->handles)))
        return FAIL("no host memory for the handles");
    if (!CU(cuMemAddressReserve, &buffer->address, *rounded * copies, 0, 0, 0))
        return false;
    buffer->reserved = *rounded * copies;
    return true;
}

static bool create_handle(struct buffer *buffer, uint64_t size, CUmemAllocationHandleType export)
{
    CUmemAllocationProp properties = device_memory();
    properties.requestedHandleTypes = export;
    if (!CU(cuMemCreate, &buffer->handles[buffer->handle_count], size, &properties, 0))
        return false;
    buffer->handle_count++;
    return true;
}

/* Maps the newest handle after what is mapped already. */
static bool map_handle(struct buffer *buffer, uint64_t size)
{
    if (!CU(cuMemMap, buffer->address + buffer->mapped, size, 0, buffer->handles[buffer->handle_count - 1], 0))
        return false;
    buffer->mapped += size;
    return true;
}

static bool grant_access(const struct buffer *buffer, uint64_t offset)
{
    CUmemAccessDesc access = {.location = device_memory().location, .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return CU(cuMemSetAccess, buffer->address + offset, buffer->mapped - offset, &access, 1);
}

static bool release_handles(struct buffer *buffer)
{
    bool ok = true;
    while (buffer->handle_count)
        ok &= CU(cuMemRelease, buffer->handles[--buffer->handle_count]);
    return ok;
}

enum { PIECE_BYTES = 20 << 20 };

/* PyTorch: a large reservation, filled with 20 MiB pieces, and one grant of access for all of them. */
static bool allocate_expandable(struct buffer *buffer)
{
    uint64_t size = 0;
    bool ok = reserve(buffer, 4, howmany(buffer->size, PIECE_BYTES), &size);
    while (ok && buffer->mapped < size) {
        uint64_t piece = MIN(PIECE_BYTES, size - buffer->mapped);
        ok = create_handle(buffer, piece, CU_MEM_HANDLE_TYPE_NONE) && map_handle(buffer, piece);
    }
    return ok && grant_access(buffer, 0);
}

/* llama.cpp: the pool grows in steps, and only its mapping keeps each step's memory alive. */
static bool allocate_released(struct buffer *buffer)
{
    uint64_t size = 0;
    bool ok = reserve(buffer, 2, 1, &size);
    while (ok && buffer->mapped < size) {
        uint64_t offset = buffer->mapped, step = MIN(offset + PIECE_BYTES, size - offset);
        ok = create_handle(buffer, step, CU_MEM_HANDLE_TYPE_NONE) && map_handle(buffer, step) &&
             release_handles(buffer) && grant_access(buffer, offset);
    }
    return ok;
}

static bool allocate_one_handle(struct buffer *buffer, uint64_t mappings, CUmemAllocationHandleType export)
{
    uint64_t size = 0;
    bool ok = reserve(buffer, mappings, 1, &size) && create_handle(buffer, size, export);
    for (uint64_t i = 0; ok && i < mappings; i++)
        ok = map_handle(buffer, size);
    return ok && grant_access(buffer, 0);
}

/* XLA: one handle for the whole arena. */
static bool allocate_single(struct buffer *buffer)
{
    return allocate_one_handle(buffer, 1, CU_MEM_HANDLE_TYPE_NONE);
}

static bool allocate_shareable(struct buffer *buffer)
{
    return allocate_one_handle(buffer, 1, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

static bool allocate_aliased(struct buffer *buffer)
{
    bool ok = allocate_one_handle(buffer, 2, CU_MEM_HANDLE_TYPE_NONE);
    buffer->alias = buffer->address + buffer->mapped / 2;
    return ok;
}

/* Also undoes an allocation that failed half-way. One unmap spans all the mappings, as in PyTorch and llama.cpp. */
static bool free_virtual(struct buffer *buffer)
{
    bool ok = !buffer->mapped || CU(cuMemUnmap, buffer->address, buffer->mapped);
    ok &= release_handles(buffer);
    return (!buffer->reserved || CU(cuMemAddressFree, buffer->address, buffer->reserved)) && ok;
}

static bool close_legacy(struct buffer *buffer)
{
    return CU(cuIpcCloseMemHandle, buffer->address);
}

static const struct style styles[] = {
    {"plain", allocate_plain, free_plain, true},          {"pitch", allocate_pitch, free_plain, true},
    {"managed", allocate_managed, free_plain, true},      {"pool", allocate_pool, free_pool, false},
    {"queued", allocate_queued, free_queued, false},      {"expandable", allocate_expandable, free_virtual, false},
    {"released", allocate_released, free_virtual, false}, {"single", allocate_single, free_virtual, false},
    {"aliased", allocate_aliased, free_virtual, false},   {"shareable", allocate_shareable, free_virtual, false},
};
static const struct style opened = {"opened", NULL, close_legacy, true};
static const struct style imported = {"imported", NULL, free_virtual, false};

/* Ends an attempt to give a new buffer its memory. */
static bool keep_if(bool ok, struct buffer *buffer)
{
    if (!ok) {
        free_virtual(buffer);
        buffer_forget(buffer);
    }
    return ok;
}

bool buffer_allocate(const char *name, const char *style, uint64_t size)
{
    for (size_t i = 0; i < COUNT(styles); i++) {
        if (strcmp(styles[i].name, style) != 0)
            continue;
        struct buffer *buffer = buffer_new(name, &styles[i], size);
        return buffer && keep_if(styles[i].allocate(buffer), buffer);
    }
    return FAIL("unknown style '%s'", style);
}

bool buffer_free(struct buffer *buffer)
{
    bool ok = buffer->style->free(buffer);
    buffer_forget(buffer);
    return ok;
}

void buffers_drop_with_context(void)
{
    for (struct buffer *buffer = buffers; buffer < buffers + MAX_BUFFERS; buffer++)
        if (buffer->style && buffer->style->ends_with_context && buffer->gpu == gpu)
            buffer_forget(buffer);
}

/* What crosses the socket, with a descriptor attached if the memory is an exported handle. */
struct parcel {
    struct {
        uint64_t size;
        CUipcMemHandle legacy;
    } body;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct iovec vector;
    struct msghdr message;
};

static void parcel_init(struct parcel *parcel)
{
    *parcel = (struct parcel){.vector = {&parcel->body, sizeof parcel->body},
                              .message = {.msg_iov = &parcel->vector,
                                          .msg_iovlen = 1,
                                          .msg_control = parcel->control,
                                          .msg_controllen = sizeof parcel->control}};
}

/* A legacy handle is only bytes, so a pipe will do for it. A shell script can make nothing better. */
static bool parcel_send(struct parcel *parcel, int fd)
{
    ssize_t size = parcel->message.msg_controllen ? sendmsg(fd, &parcel->message, 0)
                                                  : write(fd, &parcel->body, sizeof parcel->body);
    return size == sizeof parcel->body || FAIL("cannot send: %m");
}

static bool parcel_receive(struct parcel *parcel, int fd)
{
    ssize_t size = recvmsg(fd, &parcel->message, MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == ENOTSOCK) {
        parcel->message.msg_controllen = 0;
        size = read(fd, &parcel->body, sizeof parcel->body);
    }
    return size == sizeof parcel->body || FAIL("cannot receive: %m");
}

bool buffer_share(struct buffer *buffer, int socket)
{
    struct parcel parcel;
    parcel_init(&parcel);
    parcel.body.size = buffer->size;
    int fd = -1;
    if (buffer->style->allocate == allocate_shareable) {
        if (!CU(cuMemExportToShareableHandle, &fd, buffer->handles[0], CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0))
            return false;
        struct cmsghdr header = {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(parcel.control, &header, sizeof header);
        memcpy(parcel.control + CMSG_LEN(0), &fd, sizeof fd);
    } else {
        if (!CU(cuIpcGetMemHandle, &parcel.body.legacy, buffer->address))
            return false;
        parcel.message.msg_controllen = 0;
    }
    bool ok = parcel_send(&parcel, socket);
    if (fd >= 0)
        close(fd);
    return ok;
}

static bool import_handle(struct buffer *buffer, int fd)
{
    uint64_t size;
    if (!reserve(buffer, 1, 1, &size) || !CU(cuMemImportFromShareableHandle, &buffer->handles[0], (void *)(intptr_t)fd,
                                             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
        return false;
    buffer->handle_count = 1;
    return map_handle(buffer, size) && grant_access(buffer, 0);
}

bool buffer_accept(const char *name, int socket)
{
    struct parcel parcel;
    parcel_init(&parcel);
    if (!parcel_receive(&parcel, socket))
        return false;
    if (!parcel.message.msg_controllen) {
        struct buffer *buffer = buffer_new(name, &opened, parcel.body.size);
        return buffer &&
               keep_if(CU(cuIpcOpenMemHandle, &buffer->address, parcel.body.legacy, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                       buffer);
    }
    int fd;
    memcpy(&fd, parcel.control + CMSG_LEN(0), sizeof fd);
    struct buffer *buffer = buffer_new(name, &imported, parcel.body.size);
    bool ok = buffer && keep_if(import_handle(buffer, fd), buffer);
    close(fd);
    return ok;
}
