#include "harness.h"

#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>

#define TEST_SECONDS 60

extern const char sim_test_kernels_ptx[];

static int start_child(void)
{
    fflush(NULL);
    int pid = fork();
    assert_true(pid >= 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm(TEST_SECONDS);
        /* A failure must end the child, not return to its copy of the test runner. */
        setenv("CMOCKA_TEST_ABORT", "1", true);
        signal(SIGSEGV, SIG_DFL);
    }
    return pid;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

void run_isolated(void **state)
{
    static const char *const knobs[] = {"CUDA_VISIBLE_DEVICES", "GPUDOZE_SIM_DRIVER",    "GPUDOZE_SIM_MODE",
                                        "GPUDOZE_SIM_LINK",     "GPUDOZE_SIM_HIDE_PIDS", "GPUDOZE_SIM_FAULT",
                                        "GPUDOZE_SIM_LOG"};
    for (size_t i = 0; i < sizeof(knobs) / sizeof(*knobs); i++)
        unsetenv(knobs[i]);
    char folder[] = "/tmp/gpudoze-test-XXXXXX";
    assert_non_null(mkdtemp(folder));
    setenv("GPUDOZE_DIR", folder, true);
    setenv("GPUDOZE_SIMULATE", "2x100MiB", true);

    int pid = start_child();
    if (pid == 0) {
        OK(chdir(folder));
        ((void (*)(void))*state)();
        exit(EXIT_SUCCESS);
    }
    int status = peer_status((struct peer){pid, -1});
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    assert_int_equal(status, 0);
}

struct peer peer_start(void (*body)(int socket))
{
    int ends[2];
    OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
    int pid = start_child();
    if (pid == 0) {
        close(ends[0]);
        body(ends[1]);
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    return (struct peer){pid, ends[0]};
}

void peer_await(struct peer peer)
{
    char byte;
    assert_int_equal(read(peer.socket, &byte, 1), 1);
}

void peer_resume(struct peer peer)
{
    assert_int_equal(write(peer.socket, "", 1), 1);
}

void peer_pause(int socket)
{
    struct peer parent = {getppid(), socket};
    peer_resume(parent);
    peer_await(parent);
}

int peer_status(struct peer peer)
{
    int status;
    assert_int_equal(waitpid(peer.pid, &status, 0), peer.pid);
    return status;
}

void peer_finish(struct peer peer)
{
    peer_resume(peer);
    assert_int_equal(peer_status(peer), 0);
}

void peer_kill(struct peer peer)
{
    OK(kill(peer.pid, SIGKILL));
    assert_int_equal(WTERMSIG(peer_status(peer)), SIGKILL);
}

struct parcel {
    char byte;
    struct iovec data;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static struct msghdr message_for(struct parcel *parcel)
{
    *parcel = (struct parcel){.data = {&parcel->byte, 1}};
    return (struct msghdr){.msg_iov = &parcel->data,
                           .msg_iovlen = 1,
                           .msg_control = parcel->control,
                           .msg_controllen = sizeof(parcel->control)};
}

void send_fd(int socket, int fd)
{
    struct parcel parcel;
    struct msghdr message = message_for(&parcel);
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(fd)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &fd, sizeof(fd));
    assert_int_equal(sendmsg(socket, &message, 0), 1);
}

int receive_fd(int socket)
{
    struct parcel parcel;
    struct msghdr message = message_for(&parcel);
    assert_int_equal(recvmsg(socket, &message, 0), 1);
    assert_int_equal(message.msg_controllen, sizeof(parcel.control));
    int fd;
    memcpy(&fd, CMSG_DATA((struct cmsghdr *)parcel.control), sizeof(fd));
    return fd;
}

double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

CUcontext start_cuda(CUdevice device)
{
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    return context;
}

nvmlDevice_t nvml_card(unsigned card)
{
    nvmlDevice_t device;
    OK(nvmlInit_v2());
    OK(nvmlDeviceGetHandleByIndex_v2(card, &device));
    return device;
}

size_t used(unsigned card)
{
    nvmlMemory_t memory;
    OK(nvmlDeviceGetMemoryInfo(nvml_card(card), &memory));
    assert_int_equal(memory.used + memory.free, memory.total);
    return memory.used;
}

size_t used_by(unsigned card, int pid)
{
    nvmlProcessInfo_t processes[16];
    unsigned count = 16;
    OK(nvmlDeviceGetComputeRunningProcesses_v3(nvml_card(card), &count, processes));
    for (unsigned i = 0; i < count; i++)
        if (processes[i].pid == (unsigned)pid)
            return processes[i].usedGpuMemory;
    return 0;
}

CUmemGenericAllocationHandle create(CUdevice device, size_t size)
{
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp prop = EXPORTABLE(device);
    OK(cuMemCreate(&handle, size, &prop, 0));
    return handle;
}

int export(CUmemGenericAllocationHandle handle)
{
    int fd;
    OK(cuMemExportToShareableHandle(&fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    return fd;
}

CUmemGenericAllocationHandle import(int fd)
{
    CUmemGenericAllocationHandle handle;
    OK(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    OK(close(fd));
    return handle;
}

CUdeviceptr reserve(size_t size)
{
    CUdeviceptr ptr;
    OK(cuMemAddressReserve(&ptr, size, 0, 0, 0));
    return ptr;
}

CUresult grant(CUdeviceptr ptr, size_t size, CUdevice device, CUmemAccess_flags flags)
{
    return cuMemSetAccess(ptr, size, &(CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags}, 1);
}

CUdeviceptr map(CUmemGenericAllocationHandle handle, size_t size)
{
    CUdeviceptr ptr = reserve(size);
    OK(cuMemMap(ptr, size, 0, handle, 0));
    OK(grant(ptr, size, 0, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
    return ptr;
}

CUdeviceptr allocate(size_t size)
{
    CUdeviceptr ptr;
    OK(cuMemAlloc_v2(&ptr, size));
    return ptr;
}

uint32_t word_at(CUdeviceptr ptr)
{
    uint32_t word;
    OK(cuMemcpyDtoH_v2(&word, ptr, sizeof(word)));
    return word;
}

CUfunction kernel(const char *name)
{
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, sim_test_kernels_ptx));
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

CUresult launch_add_position(CUdeviceptr ptr, uint64_t words, CUstream stream)
{
    unsigned blocks = (words + 1023) / 1024;
    return cuLaunchKernel(kernel("add_position"), blocks, 1, 1, 1024, 1, 1, 0, stream, (void *[]){&ptr, &words}, NULL);
}

void write_pattern(CUdeviceptr ptr, size_t size, uint32_t seed)
{
    OK(cuMemsetD32_v2(ptr, seed, size / 4));
    OK(launch_add_position(ptr, size / 4, NULL));
    OK(cuCtxSynchronize());
}

void check_pattern(CUdeviceptr ptr, size_t size, uint32_t seed)
{
    uint32_t *words = malloc(size), good = 0;
    OK(cuMemcpyDtoH_v2(words, ptr, size));
    while (good < size / 4 && words[good] == seed + good)
        good++;
    free(words);
    assert_int_equal(good, size / 4);
}

CUstream new_stream(unsigned flags)
{
    CUstream stream;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

static void wait_for(void *go)
{
    while (!*(atomic_bool *)go)
        usleep(200);
}

void stall(CUstream stream, atomic_bool *go)
{
    OK(cuLaunchHostFunc(stream, wait_for, go));
}

void run_in_thread(void *(*body)(void *), void *argument)
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, body, argument));
    OK(pthread_join(thread, NULL));
}
