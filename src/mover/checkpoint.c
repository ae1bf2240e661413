#include "mover/checkpoint.h"

#include "base/clock.h"
#include "base/install.h"
#include "nvidia/load.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

static enum driver_state query(pid_t pid)
{
    CUprocessState state;
    CUresult result = cuda.cuCheckpointProcessGetState(pid, &state);
    if (result != CUDA_SUCCESS)
        return result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_INVALID_VALUE ? DRIVER_NO_CUDA
                                                                                          : DRIVER_UNKNOWN;
    switch (state) {
    case CU_PROCESS_STATE_RUNNING:
        return DRIVER_RUNNING;
    case CU_PROCESS_STATE_LOCKED:
        return DRIVER_LOCKED;
    case CU_PROCESS_STATE_CHECKPOINTED:
        return DRIVER_CHECKPOINTED;
    default:
        return DRIVER_FAILED;
    }
}

static int lock(const struct job *job, struct error *err)
{
    CUcheckpointLockArgs arguments = {.timeoutMs =
                                          (unsigned)greater(1, lesser(job->timeout / MILLISECOND, UINT32_MAX))};
    CUresult result = cuda.cuCheckpointProcessLock(job->pid, &arguments);
    if (result == CUDA_ERROR_NOT_READY || result == CUDA_ERROR_TIMEOUT)
        return error_set(err, ECANCELED, "its queued GPU work did not drain in time");
    return cuda_check(result, "cuCheckpointProcessLock", err);
}

static int restore(pid_t pid, int channel, struct error *err)
{
    struct gpu_pairs pairs = {0};
    if (channel >= 0 && channel_receive(channel, &pairs, sizeof pairs, NULL, 0, 0) != 1)
        return error_set(err, ECANCELED, "the daemon has not said where to restore it");
    _Static_assert(sizeof(struct gpu_pair) == sizeof(CUcheckpointGpuPair), "both are two UUIDs");
    CUcheckpointRestoreArgs arguments = {.gpuPairs = pairs.count ? (CUcheckpointGpuPair *)pairs.items : NULL,
                                         .gpuPairsCount = pairs.count};
    /* Should the daemon die now, this keeps other workloads out of the room that it had reserved. */
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" RESTORE_LOCK, install_dir());
    AUTO(fd_close) int guard = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0644);
    flock(guard, LOCK_SH | LOCK_NB);
    return CUDA_CALL(err, cuCheckpointProcessRestore, pid, &arguments);
}

/* The last daemon's mover may still be inside the driver for this process, and may stay there. */
static int await_predecessor(pid_t pid)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/checkpoint.lock", install_dir());
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    fcntl(fd, F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK, .l_start = pid, .l_len = 1});
    return fd;
}

int checkpoint_step(const struct job *job, int channel, enum driver_state *state, struct error *err)
{
    *state = DRIVER_NO_CUDA;
    if (!cuda.cuCheckpointProcessGetState)
        return error_set(err, ENOTSUP, "the driver has no checkpoint; version 570 or later does");
    AUTO(fd_close) int turn = await_predecessor(job->pid);
    int result = 0;
    if (job->kind == JOB_LOCK)
        result = lock(job, err);
    else if (job->kind == JOB_CHECKPOINT)
        result = CUDA_CALL(err, cuCheckpointProcessCheckpoint, job->pid, &(CUcheckpointCheckpointArgs){0});
    else if (job->kind == JOB_RESTORE)
        result = restore(job->pid, channel, err);
    else if (job->kind == JOB_UNLOCK)
        result = CUDA_CALL(err, cuCheckpointProcessUnlock, job->pid, &(CUcheckpointUnlockArgs){0});
    static const enum driver_state leads_to[] = {[JOB_LOCK] = DRIVER_LOCKED,
                                                 [JOB_CHECKPOINT] = DRIVER_CHECKPOINTED,
                                                 [JOB_RESTORE] = DRIVER_LOCKED,
                                                 [JOB_UNLOCK] = DRIVER_RUNNING};
    *state = result == 0 && job->kind != JOB_QUERY ? leads_to[job->kind] : query(job->pid);
    return result;
}
