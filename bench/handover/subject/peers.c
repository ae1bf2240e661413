/* What gpudoze is compared with: a plain copier, a loader for cold starts, and the driver's checkpoint. */
#include "base/parallel.h"
#include "subject.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#define LOADERS 8
#define SLOTS 2 /* of each loader: one is read into while the other crosses the link */
#define SLOT_SIZE (4 * MIB)

/* Drivers before 570 lack them, and must still run the other contenders. */
#pragma weak cuCheckpointProcessLock
#pragma weak cuCheckpointProcessCheckpoint
#pragma weak cuCheckpointProcessRestore
#pragma weak cuCheckpointProcessUnlock

enum direction { TO_HOST, TO_DEVICE };

static char *image;

json_t *serve_pin(const json_t *request)
{
    image = pinned_allocate(json_count(request, "size"));
    return json_object();
}

static json_t *copy_all(enum direction direction)
{
    char *host = image;
    for (const struct region *region = state.regions; region < state.regions + state.count; host += region++->size) {
        if (direction == TO_HOST)
            MUST(cuMemcpyDtoHAsync_v2, host, region->address, region->size, NULL);
        else
            MUST(cuMemcpyHtoDAsync_v2, region->address, host, region->size, NULL);
    }
    MUST(cuStreamSynchronize, NULL);
    return json_object();
}

json_t *serve_copy_out(const json_t *request)
{
    (void)request;
    return copy_all(TO_HOST);
}

json_t *serve_copy_in(const json_t *request)
{
    (void)request;
    return copy_all(TO_DEVICE);
}

/* The copier never lets go of its memory, so without this a check would prove nothing. */
json_t *serve_wipe(const json_t *request)
{
    (void)request;
    for (const struct region *region = state.regions; region < state.regions + state.count; region++)
        MUST(cuMemsetD8Async, region->address, 0xa5, region->size, NULL);
    MUST(cuStreamSynchronize, NULL);
    return json_object();
}

/* The file holds the regions that are not zero, one after another. */
struct transfer {
    enum direction direction;
    int file;
    char *slots;
};

struct piece {
    CUdeviceptr address;
    size_t size;
    off_t offset;
};

static void piece_move(const struct transfer *transfer, struct piece piece, char *slot, CUstream stream)
{
    MUST(cuStreamSynchronize, stream);
    if (transfer->direction == TO_DEVICE) {
        if (pread(transfer->file, slot, piece.size, piece.offset) != (ssize_t)piece.size)
            give_up("cannot read the model's file");
        MUST(cuMemcpyHtoDAsync_v2, piece.address, slot, piece.size, stream);
        return;
    }
    MUST(cuMemcpyDtoHAsync_v2, slot, piece.address, piece.size, stream);
    MUST(cuStreamSynchronize, stream);
    if (pwrite(transfer->file, slot, piece.size, piece.offset) != (ssize_t)piece.size)
        give_up("cannot write the model's file");
}

static void loader_run(size_t loader, void *data)
{
    const struct transfer *transfer = data;
    CUstream streams[SLOTS];
    context_enter();
    for (size_t slot = 0; slot < SLOTS; slot++)
        MUST(cuStreamCreate, &streams[slot], CU_STREAM_NON_BLOCKING);

    size_t number = 0;
    off_t offset = 0;
    for (const struct region *region = state.regions; region < state.regions + state.count; region++) {
        for (uint64_t done = 0; done < region->size && region->content != CONTENT_ZERO; done += SLOT_SIZE, number++) {
            struct piece piece = {region->address + done, lesser(region->size - done, SLOT_SIZE), offset};
            size_t slot = number / LOADERS % SLOTS;
            if (number % LOADERS == loader)
                piece_move(transfer, piece, transfer->slots + (loader * SLOTS + slot) * SLOT_SIZE, streams[slot]);
            offset += piece.size;
        }
    }
}

static void file_transfer(enum direction direction, const char *path)
{
    AUTO(fd_close) int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        give_up("cannot open %s: %s", path, strerror(errno));
    parallel_for(LOADERS, loader_run,
                 &(struct transfer){direction, file, pinned_allocate(SLOT_SIZE * LOADERS * SLOTS)});
    must_succeed(cuCtxSynchronize(), "cuCtxSynchronize");
}

json_t *serve_store(const json_t *request)
{
    file_transfer(TO_HOST, json_text(request, "path"));
    return json_object();
}

json_t *serve_load(const json_t *request)
{
    int64_t began = clock_now();
    state_allocate(request);
    double allocating = seconds_since(began);
    for (const struct region *region = state.regions; region < state.regions + state.count; region++)
        if (region->content == CONTENT_ZERO)
            MUST(cuMemsetD8Async, region->address, 0, region->size, NULL);
    file_transfer(TO_DEVICE, json_text(request, "path"));
    return json_pack("{sf sf}", "allocate", allocating, "load", seconds_since(began) - allocating);
}

json_t *serve_checkpoint(const json_t *request)
{
    int pid = (int)json_count(request, "pid");
    if (!cuCheckpointProcessLock)
        give_up("the driver has no checkpoint; version 570 or later does");
    int64_t began = clock_now();
    MUST(cuCheckpointProcessLock, pid, &(CUcheckpointLockArgs){0});
    double locking = seconds_since(began);
    MUST(cuCheckpointProcessCheckpoint, pid, &(CUcheckpointCheckpointArgs){0});
    return json_pack("{sf sf}", "lock", locking, "checkpoint", seconds_since(began) - locking);
}

json_t *serve_restore(const json_t *request)
{
    int pid = (int)json_count(request, "pid");
    int64_t began = clock_now();
    MUST(cuCheckpointProcessRestore, pid, &(CUcheckpointRestoreArgs){0});
    double restoring = seconds_since(began);
    MUST(cuCheckpointProcessUnlock, pid, &(CUcheckpointUnlockArgs){0});
    return json_pack("{sf sf}", "restore", restoring, "unlock", seconds_since(began) - restoring);
}
