/* What contexts and virtual-memory handles cost, within a process and between two. */
#include <poll.h>
#include <unistd.h>

#include "probe.h"
#include "style.h"

static bool say_milliseconds(const char *key)
{
    say("%s_ms=%.3f", key, lap() * 1e3);
    return true;
}

static bool watch_context(int socket)
{
    size_t before, after, total;
    if (!gpu_enter() || !CU(cuMemGetInfo, &before, &total) || !notify(socket, 'g') || !await(socket) ||
        !CU(cuMemGetInfo, &after, &total))
        return false;
    say("idle_context_mib=%.1f", ((double)before - (double)after) / MIB);
    return notify(socket, 'e');
}

static bool make_context(int socket)
{
    if (!await(socket))
        return false;
    lap();
    return CU(cuInit, 0) && say_milliseconds("init") && gpu_enter() && say_milliseconds("context_and_module") &&
           notify(socket, 'd') && await(socket);
}

bool probe_context(void)
{
    return run_pair(watch_context, make_context);
}

static bool time_handle(size_t size)
{
    CUmemAllocationProp properties = device_memory();
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    int fd;
    say("mib=%zu", size / MIB);
    if (!CU(cuMemAddressReserve, &address, size, 0, 0, 0))
        return false;
    lap();
    return CU(cuMemCreate, &handle, size, &properties, 0) && say_milliseconds("create") &&
           CU(cuMemMap, address, size, 0, handle, 0) && say_milliseconds("map") &&
           CU(cuMemSetAccess, address, size, &access, 1) && say_milliseconds("access") &&
           CU(cuMemsetD8Async, address, 0, size, gpu->stream) && CU(cuCtxSynchronize) && say_milliseconds("zero") &&
           CU(cuMemExportToShareableHandle, &fd, handle, properties.requestedHandleTypes, 0) && !close(fd) &&
           say_milliseconds("export") && CU(cuMemUnmap, address, size) && say_milliseconds("unmap") &&
           CU(cuMemRelease, handle) && say_milliseconds("release") && CU(cuMemAddressFree, address, size);
}

bool probe_handles(void)
{
    /* The first handle pays for setting things up. */
    bool ok = gpu_enter() && command("alloc warm shareable 2M");
    for (size_t size = 2 * MIB; ok && size <= 1024 * MIB && size <= probe_size; size *= 8)
        ok = time_handle(size) && next_line();
    return ok;
}

static bool lend(int socket)
{
    if (!command("alloc a shareable %zu", probe_size) || !command("fill a seed 1") || !await(socket) ||
        !command("share a %d", socket) || !await(socket))
        return false;
    say("side=owner_after_sharing");
    return checkpoint_self() && command("verify");
}

static bool borrow(int socket)
{
    if (!gpu_enter() || !notify(socket, 'r'))
        return false;
    poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, -1);
    say("side=importer mib=%zu", probe_size / MIB);
    lap();
    if (!command("accept a %d", socket) || !say_milliseconds("import_map_and_access"))
        return false;

    int fd;
    CUresult again = driver.cuMemExportToShareableHandle(&fd, buffer_find("a")->handles[0],
                                                         CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    say("export_again_result=%d", again);
    if (again == CUDA_SUCCESS)
        close(fd);
    if (!command("expect a seed 1") || !command("verify"))
        return false;
    lap();
    return command("free a") && say_milliseconds("unmap_and_release") && checkpoint_self() && next_line() &&
           notify(socket, 'd');
}

bool probe_import(void)
{
    return run_pair(lend, borrow);
}
