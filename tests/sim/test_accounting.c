/* Who is charged for card memory, across processes and whatever becomes of them. */
#include "harness.h"

#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

static void hold_60(int socket)
{
    start_cuda(0);
    allocate(60 * MIB);
    peer_pause(socket);
}

static void memory_is_finite_across_processes(void)
{
    struct peer peer = peer_start(hold_60);
    peer_await(peer);
    start_cuda(0);
    size_t available, total;
    OK(cuMemGetInfo_v2(&available, &total));
    assert_int_equal(total, CARD);
    assert_int_equal(available, 40 * MIB - 2 * CONTEXT);
    assert_int_equal(used_by(0, peer.pid), 60 * MIB + CONTEXT);
    assert_int_equal(used_by(0, getpid()), CONTEXT);
    assert_int_equal(used(1), 0);

    CUdeviceptr ptr;
    CUcontext context;
    FAILS(cuMemAlloc_v2(&ptr, available + 1), OUT_OF_MEMORY);
    FAILS(cuMemAlloc_v2(&ptr, SIZE_MAX), OUT_OF_MEMORY);
    allocate(available);
    FAILS(cuCtxCreate_v2(&context, 0, 0), OUT_OF_MEMORY);
    peer_finish(peer);
    assert_int_equal(used_by(0, peer.pid), 0);
    allocate(60 * MIB);
}

static void churn(int socket)
{
    start_cuda(0);
    peer_pause(socket);
    for (;;) {
        CUmemGenericAllocationHandle handle = create(0, 2 * MIB);
        close(export(handle));
        OK(cuMemRelease(handle));
    }
}

static void a_kill_at_any_instant_frees_everything(void)
{
    for (unsigned round = 0; round < 40; round++) {
        struct peer peer = peer_start(churn);
        peer_await(peer);
        peer_resume(peer);
        usleep(round * 97);
        peer_kill(peer);
        assert_int_equal(used(0), 0);
    }
}

static void a_stopped_process_holds_nobody_up(void)
{
    struct peer peer = peer_start(churn);
    peer_await(peer);
    peer_resume(peer);
    start_cuda(0);
    for (unsigned round = 0; round < 50; round++) {
        OK(kill(peer.pid, SIGSTOP));
        OK(cuMemFree_v2(allocate(4 * MIB)));
        OK(kill(peer.pid, SIGCONT));
        usleep(100);
    }
    peer_kill(peer);
}

static void contend(int socket)
{
    start_cuda(0);
    peer_pause(socket);
    for (unsigned round = 0; round < 60; round++) {
        CUdeviceptr ptr = allocate(32 * MIB);
        OK(cuMemsetD32_v2(ptr, getpid(), 8 * MIB));
        for (size_t offset = 0; offset < 32 * MIB; offset += 2 * MIB)
            assert_int_equal(word_at(ptr + offset), getpid());
        OK(cuMemFree_v2(ptr));
    }
}

static void racers_that_fit_neither_fail_nor_overlap(void)
{
    struct peer peers[3];
    for (unsigned i = 0; i < 3; i++)
        peer_await(peers[i] = peer_start(contend));
    for (unsigned i = 0; i < 3; i++)
        peer_resume(peers[i]);
    for (unsigned i = 0; i < 3; i++)
        assert_int_equal(peer_status(peers[i]), 0);
}

static void become_a_shell(int socket)
{
    hold_60(socket);
    dup2(socket, STDIN_FILENO);
    dup2(socket, STDOUT_FILENO);
    execl("/bin/sh", "sh", "-c", "echo; read line", NULL);
}

static void exec_frees_everything(void)
{
    struct peer peer = peer_start(become_a_shell);
    peer_await(peer);
    assert_int_equal(used(0), 60 * MIB + CONTEXT);
    peer_resume(peer);
    peer_await(peer);
    assert_int_equal(used(0), 0);
    peer_kill(peer);
}

static void send_a_handle(int socket)
{
    start_cuda(0);
    CUmemGenericAllocationHandle handle = create(0, 8 * MIB);
    write_pattern(map(handle, 8 * MIB), 8 * MIB, 7);
    send_fd(socket, export(handle));
}

static void every_kind_of_reference_keeps_memory(void)
{
    struct peer peer = peer_start(send_a_handle);
    start_cuda(0);
    assert_int_equal(peer_status(peer), 0);
    assert_int_equal(used(0), CONTEXT + 8 * MIB); /* a descriptor in flight */
    OK(cuMemFree_v2(allocate(90 * MIB)));

    CUmemGenericAllocationHandle handle = import(receive_fd(peer.socket));
    assert_int_equal(used(0), CONTEXT + 8 * MIB); /* a handle */
    assert_int_equal(used_by(0, getpid()), CONTEXT);

    CUdeviceptr ptr = map(handle, 8 * MIB);
    OK(cuMemRelease(handle));
    assert_int_equal(used(0), CONTEXT + 8 * MIB); /* a mapping */
    check_pattern(ptr, 8 * MIB, 7);

    OK(cuMemUnmap(ptr, 8 * MIB));
    assert_int_equal(used(0), CONTEXT);
}

static void find_cuda_unusable(int socket)
{
    CUcontext context;
    FAILS(cuInit(0), NOT_INITIALIZED);
    FAILS(cuCtxGetCurrent(&context), NOT_INITIALIZED);
    FAILS(cuCtxSynchronize(), NOT_INITIALIZED);
    peer_pause(socket);
}

static void a_forked_child_holds_exported_descriptors_only(void)
{
    start_cuda(0);
    CUdeviceptr plain = allocate(20 * MIB);
    CUmemGenericAllocationHandle handle = create(0, 8 * MIB);
    int fd = export(handle);
    assert_int_equal(fcntl(fd, F_GETFD), 0);

    struct peer child = peer_start(find_cuda_unusable);
    peer_await(child);
    close(fd);
    OK(cuMemRelease(handle));
    OK(cuMemFree_v2(plain));
    assert_int_equal(used(0), CONTEXT + 8 * MIB);
    peer_finish(child);
    assert_int_equal(used(0), CONTEXT);
}

static void leave_an_orphan(int socket)
{
    start_cuda(0);
    allocate(20 * MIB);
    if (fork() == 0)
        peer_pause(socket);
}

static void an_orphan_does_not_keep_its_parent_charged(void)
{
    struct peer peer = peer_start(leave_an_orphan);
    peer_await(peer);
    assert_int_equal(peer_status(peer), 0);
    assert_int_equal(used(0), 0);
    peer_resume(peer);
}

static void handles_need_no_descriptors_and_no_adjacent_room(void)
{
    enum { COUNT = 1024 };
    setenv("GPUDOZE_SIMULATE", "1x2G", true);
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
    OK(cuInit(0));
    static CUmemGenericAllocationHandle handles[COUNT];
    for (unsigned i = 0; i < COUNT; i++)
        handles[i] = create(0, 2 * MIB);
    for (unsigned i = 0; i < COUNT; i += 2)
        OK(cuMemRelease(handles[i]));
    assert_int_equal(used(0), COUNT * MIB);

    start_cuda(0);
    CUmemGenericAllocationHandle scattered = create(0, 16 * MIB);
    write_pattern(map(scattered, 16 * MIB), 16 * MIB, 3);
    check_pattern(map(import(export(scattered)), 16 * MIB), 16 * MIB, 3);
}

static void another_size_is_another_machine(void)
{
    struct peer peer = peer_start(hold_60);
    peer_await(peer);
    setenv("GPUDOZE_SIMULATE", "1x64m", true);
    assert_int_equal(used(0), 0);
    peer_finish(peer);
}

static void hold_60_as_another_user(int socket)
{
    peer_pause(socket);
    gid_t group = getegid();
    OK(setgroups(1, &group));
    OK(setgid(65534));
    OK(setuid(65534));
    hold_60(socket);
    OK(cuMemRelease(import(export(create(0, 2 * MIB)))));
    FAILS(cuCheckpointProcessLock(getppid(), NULL), NOT_PERMITTED);
    check_pattern(map(import(receive_fd(socket)), 2 * MIB), 2 * MIB, 9);
}

static void the_folders_group_shares_the_cards(void)
{
    OK(chmod(".", 0750));
    struct peer peer = peer_start(hold_60_as_another_user);
    peer_await(peer);
    start_cuda(0);
    CUmemGenericAllocationHandle handle = create(0, 2 * MIB);
    write_pattern(map(handle, 2 * MIB), 2 * MIB, 9);
    peer_resume(peer);
    peer_await(peer);
    assert_int_equal(used(0), 62 * MIB + 2 * CONTEXT);
    peer_resume(peer);
    send_fd(peer.socket, export(handle));
    assert_int_equal(peer_status(peer), 0);
}

static void run_isolated_as_root(void **state)
{
    if (geteuid() != 0)
        skip();
    run_isolated(state);
}

static void become_sim_stat(int socket)
{
    dup2(socket, STDOUT_FILENO);
    OK(execl(SIM_STAT, SIM_STAT, NULL));
}

static void sim_stat_prints_the_counters(void)
{
    start_cuda(0);
    CUdeviceptr ptr = map(create(0, 4 * MIB), 4 * MIB);
    write_pattern(ptr, 4 * MIB, 1);
    check_pattern(ptr, 4 * MIB, 1);
    OK(cuMemcpyHtoD_v2(ptr, "abc", 3));

    char output[2048] = "", process[64];
    struct peer peer = peer_start(become_sim_stat);
    assert_int_equal(peer_status(peer), 0);
    assert_true(read(peer.socket, output, sizeof(output) - 1) > 0);
    snprintf(process, sizeof(process), "[{\"pid\": %d, \"used\": 5242880}]", getpid());
    assert_non_null(strstr(output, "\"used\": 5242880, \"contexts\": 1, \"handles\": 1"));
    assert_non_null(strstr(output, "\"bytes_to_device\": 3, \"bytes_to_host\": 4194304, \"kernels\": 1"));
    assert_non_null(strstr(output, process));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ISOLATED(memory_is_finite_across_processes),
        ISOLATED(a_kill_at_any_instant_frees_everything),
        ISOLATED(a_stopped_process_holds_nobody_up),
        ISOLATED(racers_that_fit_neither_fail_nor_overlap),
        ISOLATED(exec_frees_everything),
        ISOLATED(every_kind_of_reference_keeps_memory),
        ISOLATED(a_forked_child_holds_exported_descriptors_only),
        ISOLATED(an_orphan_does_not_keep_its_parent_charged),
        ISOLATED(handles_need_no_descriptors_and_no_adjacent_room),
        ISOLATED(another_size_is_another_machine),
        ISOLATED(sim_stat_prints_the_counters),
        {"the_folders_group_shares_the_cards", run_isolated_as_root,
         .initial_state = the_folders_group_shares_the_cards},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
