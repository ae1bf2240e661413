/* The cuCheckpointProcess calls. */
#include "harness.h"

#include <pthread.h>
#include <sys/wait.h>

#define HELD (CONTEXT + 62 * MIB)

static int target_pid;

static CUprocessState state_of(int pid)
{
    CUprocessState state;
    OK(cuCheckpointProcessGetState(pid, &state));
    return state;
}

static void suspend(int pid)
{
    OK(cuCheckpointProcessLock(pid, NULL));
    OK(cuCheckpointProcessCheckpoint(pid, NULL));
}

static void resume(int pid)
{
    OK(cuCheckpointProcessRestore(pid, NULL));
    OK(cuCheckpointProcessUnlock(pid, NULL));
}

static void hold_and_check(int socket)
{
    start_cuda(0);
    CUdeviceptr plain = allocate(40 * MIB), small = allocate(4096), empty = reserve(2 * MIB);
    CUmemGenericAllocationHandle handle = create(0, 20 * MIB);
    CUdeviceptr mapped = map(handle, 20 * MIB), alias = map(handle, 20 * MIB);
    write_pattern(plain, 40 * MIB, 1);
    write_pattern(small, 4096, 2);
    write_pattern(mapped, 20 * MIB, 3);
    peer_pause(socket);

    check_pattern(plain, 40 * MIB, 1);
    check_pattern(small, 4096, 2);
    check_pattern(alias, 20 * MIB, 3);
    write_pattern(alias, 4096, 4);
    check_pattern(mapped, 4096, 4);
    OK(cuMemMap(empty, 2 * MIB, 0, create(0, 2 * MIB), 0));
    close(export(handle));
}

static struct peer start_target(void)
{
    struct peer target = peer_start(hold_and_check);
    peer_await(target);
    target_pid = target.pid;
    return target;
}

static void a_checkpoint_frees_the_card_and_loses_nothing(void)
{
    struct peer target = start_target();
    FAILS(cuCheckpointProcessLock(target.pid, NULL), NOT_INITIALIZED);
    OK(cuInit(0));
    FAILS(cuCheckpointProcessCheckpoint(target.pid, NULL), ILLEGAL_STATE);
    suspend(target.pid);
    assert_int_equal(state_of(target.pid), CU_PROCESS_STATE_CHECKPOINTED);
    assert_int_equal(used(0), 0);
    assert_int_equal(used_by(0, target.pid), 0);
    FAILS(cuCheckpointProcessUnlock(target.pid, NULL), ILLEGAL_STATE);

    peer_resume(target); /* into a call that blocks */
    OK(cuMemRelease(create(0, CARD)));
    OK(cuCheckpointProcessRestore(target.pid, NULL));
    assert_int_equal(used_by(0, target.pid), HELD);
    usleep(50000);
    assert_int_equal(waitpid(target.pid, NULL, WNOHANG), 0);
    OK(cuCheckpointProcessUnlock(target.pid, NULL));
    assert_int_equal(peer_status(target), 0);
}

static void a_process_can_checkpoint_itself(void)
{
    start_cuda(0);
    CUdeviceptr ptr = allocate(4 * MIB);
    write_pattern(ptr, 4 * MIB, 8);
    suspend(getpid());
    assert_int_equal(used(0), 0);
    resume(getpid());
    check_pattern(ptr, 4 * MIB, 8);

    int tid;
    OK(cuCheckpointProcessGetRestoreThreadId(getpid(), &tid));
    OK(tgkill(getpid(), tid, 0));
    FAILS(cuCheckpointProcessLock(getppid(), NULL), NOT_INITIALIZED);
    FAILS(cuCheckpointProcessLock(getpid(), &(CUcheckpointLockArgs){.reserved0 = 1}), INVALID_VALUE);
}

static void a_restore_without_room_is_fatal(void)
{
    struct peer target = start_target();
    OK(cuInit(0));
    suspend(target.pid);
    CUmemGenericAllocationHandle hog = create(0, 50 * MIB);
    FAILS(cuCheckpointProcessRestore(target.pid, NULL), OUT_OF_MEMORY);
    OK(cuMemRelease(hog));
    assert_int_equal(used(0), 0);
    FAILS(cuCheckpointProcessRestore(target.pid, NULL), OPERATING_SYSTEM);
    FAILS(cuCheckpointProcessUnlock(target.pid, NULL), ILLEGAL_STATE);
    assert_int_equal(state_of(target.pid), CU_PROCESS_STATE_CHECKPOINTED);
    peer_kill(target);
}

static void a_lock_that_cannot_drain_times_out(void)
{
    static atomic_bool go;
    start_cuda(0);
    stall(NULL, &go);
    FAILS(cuCheckpointProcessLock(getpid(), &(CUcheckpointLockArgs){.timeoutMs = 20}), NOT_READY);
    assert_int_equal(state_of(getpid()), CU_PROCESS_STATE_RUNNING);
    FAILS(cuStreamQuery(NULL), NOT_READY);
    go = true;
    OK(cuCheckpointProcessLock(getpid(), NULL));
}

static void expect_refusal(void)
{
    OK(cuCheckpointProcessLock(getpid(), NULL));
    FAILS(cuCheckpointProcessCheckpoint(getpid(), NULL), NOT_SUPPORTED);
    OK(cuCheckpointProcessUnlock(getpid(), NULL));
}

static void managed_and_shared_memory_block_it(void)
{
    start_cuda(0);
    CUdeviceptr ptr;
    OK(cuMemAllocManaged(&ptr, 4096, CU_MEM_ATTACH_GLOBAL));
    expect_refusal();
    OK(cuMemFree_v2(ptr));

    OK(cuIpcGetMemHandle(&(CUipcMemHandle){0}, ptr = allocate(4096)));
    expect_refusal();
    OK(cuMemFree_v2(ptr));

    CUmemGenericAllocationHandle imported = import(export(create(0, 2 * MIB)));
    ptr = map(imported, 2 * MIB);
    OK(cuMemRelease(imported));
    expect_refusal();
    OK(cuMemUnmap(ptr, 2 * MIB));
    suspend(getpid());
}

static void be_refused(int socket)
{
    (void)socket;
    start_cuda(0);
    expect_refusal();
}

static void mig_and_mps_block_it(void)
{
    setenv("GPUDOZE_SIM_MODE", "mig", true);
    assert_int_equal(peer_status(peer_start(be_refused)), 0);
    setenv("GPUDOZE_SIM_MODE", "mps", true);
    assert_int_equal(peer_status(peer_start(be_refused)), 0);
}

static void an_exported_handle_comes_back_as_a_separate_copy(void)
{
    start_cuda(0);
    CUmemGenericAllocationHandle handle = create(0, 2 * MIB);
    CUdeviceptr ptr = map(handle, 2 * MIB);
    write_pattern(ptr, 2 * MIB, 1);
    int fd = export(handle);
    suspend(getpid());
    assert_int_equal(used(0), 2 * MIB);
    resume(getpid());
    write_pattern(ptr, 2 * MIB, 2);
    check_pattern(map(import(fd), 2 * MIB), 2 * MIB, 1);
}

static void a_restore_can_move_to_another_card(void)
{
    /* The pairs must cover even a card that it cannot see. */
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    struct peer target = start_target();
    unsetenv("CUDA_VISIBLE_DEVICES");
    OK(cuInit(0));
    CUuuid first, second;
    OK(cuDeviceGetUuid_v2(&first, 0));
    OK(cuDeviceGetUuid_v2(&second, 1));
    CUcheckpointGpuPair pairs[] = {{first, second}, {second, first}};
    suspend(target.pid);
    FAILS(cuCheckpointProcessRestore(target.pid, &(CUcheckpointRestoreArgs){.gpuPairs = pairs, .gpuPairsCount = 1}),
          INVALID_VALUE);
    OK(cuCheckpointProcessRestore(target.pid, &(CUcheckpointRestoreArgs){.gpuPairs = pairs, .gpuPairsCount = 2}));
    OK(cuCheckpointProcessUnlock(target.pid, NULL));
    assert_int_equal(used(0), 0);
    assert_int_equal(used(1), HELD);
    peer_finish(target);
}

static void suspend_target(int socket)
{
    (void)socket;
    OK(cuInit(0));
    suspend(target_pid);
}

static void a_call_hangs_while_its_target_is_stopped(void)
{
    struct peer target = start_target();
    OK(kill(target.pid, SIGSTOP));
    assert_int_equal(waitpid(target.pid, NULL, WUNTRACED), target.pid);
    struct peer caller = peer_start(suspend_target);
    usleep(100000);
    assert_int_equal(waitpid(caller.pid, NULL, WNOHANG), 0);
    OK(kill(target.pid, SIGCONT));
    assert_int_equal(peer_status(caller), 0);
    assert_int_equal(used(0), 0);
    peer_kill(target);
}

static void a_checkpoint_outlives_its_caller(void)
{
    struct peer target = start_target();
    setenv("GPUDOZE_SIM_FAULT", "cuCheckpointProcessCheckpoint:1:delay=500", true);
    struct peer caller = peer_start(suspend_target);
    while (used(0) != CONTEXT)
        usleep(1000);
    peer_kill(caller);

    OK(cuInit(0));
    assert_int_equal(state_of(target.pid), CU_PROCESS_STATE_CHECKPOINTED);
    resume(target.pid);
    peer_finish(target);
}

static atomic_bool stop;

static void *keep_computing(void *context)
{
    OK(cuCtxSetCurrent(context));
    for (uint32_t round = 0; !stop; round++) {
        CUdeviceptr ptr = allocate(2 * MIB);
        write_pattern(ptr, MIB, round);
        check_pattern(ptr, MIB, round);
        OK(cuMemFree_v2(ptr));
    }
    return NULL;
}

static void busy_threads_never_notice(void)
{
    CUcontext context = start_cuda(0);
    pthread_t threads[3];
    for (unsigned i = 0; i < 3; i++)
        OK(pthread_create(&threads[i], NULL, keep_computing, context));
    for (unsigned round = 0; round < 50; round++) {
        usleep(2000);
        suspend(getpid());
        assert_int_equal(used(0), 0);
        resume(getpid());
    }
    stop = true;
    for (unsigned i = 0; i < 3; i++)
        OK(pthread_join(threads[i], NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ISOLATED(a_checkpoint_frees_the_card_and_loses_nothing),
        ISOLATED(a_process_can_checkpoint_itself),
        ISOLATED(a_restore_without_room_is_fatal),
        ISOLATED(a_lock_that_cannot_drain_times_out),
        ISOLATED(managed_and_shared_memory_block_it),
        ISOLATED(mig_and_mps_block_it),
        ISOLATED(an_exported_handle_comes_back_as_a_separate_copy),
        ISOLATED(a_restore_can_move_to_another_card),
        ISOLATED(a_call_hangs_while_its_target_is_stopped),
        ISOLATED(a_checkpoint_outlives_its_caller),
        ISOLATED(busy_threads_never_notice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
