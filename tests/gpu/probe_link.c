/* How fast bytes cross the link, and what it costs to make them do so. */
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "probe.h"

enum { SLOT_BYTES = 2 << 20, SLOTS = 16 };

static void say_speed(const char *key, size_t bytes)
{
    say("%s_gbs=%.2f", key, (double)bytes / 1e9 / lap());
}

static bool device_and_pinned(CUdeviceptr *device, char **host)
{
    return gpu_enter() && CU(cuMemAlloc, device, probe_size) && CU(cuMemHostAlloc, (void **)host, probe_size, 0);
}

static bool timed(const char *key, size_t bytes)
{
    if (!CU(cuCtxSynchronize))
        return false;
    say_speed(key, bytes);
    return true;
}

bool probe_link(void)
{
    CUdeviceptr device;
    char *host;
    CUstream other;
    size_t half = probe_size / 2;
    if (!device_and_pinned(&device, &host) || !stream_open(&other) || !CU(cuMemcpyHtoD, device, host, probe_size))
        return false;
    lap();
    return TRY(cuMemcpyHtoDAsync_v2, device, host, probe_size, gpu->stream) && timed("in", probe_size) &&
           CU(cuMemcpyDtoHAsync, host, device, probe_size, gpu->stream) && timed("out", probe_size) &&
           TRY(cuMemcpyHtoDAsync_v2, device, host, half, gpu->stream) &&
           CU(cuMemcpyDtoHAsync, host + half, device + half, half, other) && timed("duplex_each_way", half) &&
           kernel_launch(KERNEL_ADD, gpu->stream, device, probe_size, 1) && timed("workload_kernel", probe_size);
}

static bool register_and_copy(CUdeviceptr device, bool in_memfd)
{
    void *host;
    say("memory=%s", in_memfd ? "memfd" : "anonymous");
    lap();
    if (!host_memory(probe_size, in_memfd, &host))
        return false;
    say_speed("first_touch", probe_size);
    CUresult result = cuMemHostRegister_v2(host, probe_size, CU_MEMHOSTREGISTER_PORTABLE);
    if (result) {
        say("register_refused=%d", result);
    } else {
        say_speed("register", probe_size);
        if (!CU(cuMemcpyDtoHAsync, host, device, probe_size, gpu->stream) || !timed("out", probe_size) ||
            !TRY(cuMemHostUnregister, host))
            return false;
        say_speed("unregister", probe_size);
    }
    munmap(host, probe_size);
    return next_line();
}

bool probe_registering(void)
{
    CUdeviceptr device;
    return gpu_enter() && CU(cuMemAlloc, &device, probe_size) && register_and_copy(device, false) &&
           register_and_copy(device, true);
}

/* Unpinned memory, through the driver's own staging and then through a pinned ring that one thread fills. */
bool probe_ring(void)
{
    CUdeviceptr device;
    char *host, *ring;
    CUevent emptied[SLOTS];
    bool ok = gpu_enter() && CU(cuMemAlloc, &device, probe_size) && host_memory(probe_size, true, (void **)&host) &&
              CU(cuMemHostAlloc, (void **)&ring, SLOTS * SLOT_BYTES, 0);
    for (size_t slot = 0; ok && slot < SLOTS; slot++)
        ok = CU(cuEventCreate, &emptied[slot], CU_EVENT_DISABLE_TIMING);
    lap();
    ok = ok && CU(cuMemcpyHtoD, device, host, probe_size) && timed("pageable_in", probe_size);
    for (size_t done = 0; ok && done < probe_size; done += SLOT_BYTES) {
        size_t slot = done / SLOT_BYTES % SLOTS;
        ok = TRY(cuEventSynchronize, emptied[slot]) &&
             TRY(cuMemcpyHtoDAsync_v2, device + done, memcpy(ring + slot * SLOT_BYTES, host + done, SLOT_BYTES),
                 SLOT_BYTES, gpu->stream) &&
             CU(cuEventRecord, emptied[slot], gpu->stream);
    }
    return ok && timed("ring_in", probe_size);
}

/* Does what a mover does, with copies or with kernels, for as long as the last letter received says so. */
static bool disturb(int socket)
{
    CUdeviceptr device;
    char *host, task = 'n';
    bool ok = device_and_pinned(&device, &host) && notify(socket, task);
    while (ok && recv(socket, &task, 1, task == 'n' ? 0 : MSG_DONTWAIT) != 0) {
        if (task == 'c')
            ok = CU(cuMemcpyDtoH, host, device, probe_size);
        else if (task == 'k')
            ok = kernel_launch(KERNEL_ADD, gpu->stream, device, probe_size, 1) && CU(cuCtxSynchronize);
    }
    return ok;
}

static bool launches_a_second(const char *key, CUdeviceptr device)
{
    unsigned launches = 0;
    double seconds = 0;
    for (lap(); seconds < 0.3; launches++) {
        if (!kernel_launch(KERNEL_ADD, gpu->stream, device, 16 * MIB, 1) || !CU(cuCtxSynchronize))
            return false;
        seconds += lap();
    }
    say("%s=%.0f", key, launches / seconds);
    return true;
}

static bool be_disturbed(int socket)
{
    CUdeviceptr device;
    return gpu_enter() && CU(cuMemAlloc, &device, 16 * MIB) && await(socket) &&
           launches_a_second("launches_alone", device) && notify(socket, 'c') &&
           launches_a_second("beside_copies", device) && notify(socket, 'k') &&
           launches_a_second("beside_kernels", device);
}

bool probe_neighbour(void)
{
    return run_pair(be_disturbed, disturb);
}
