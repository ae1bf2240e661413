/* The rules of each kind of memory, within one process or between two. */
#include "harness.h"

#include <fcntl.h>
#include <sys/mman.h>

#define READ_WRITE CU_MEM_ACCESS_FLAGS_PROT_READWRITE
#define POSIX_FD CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static uint64_t attribute(CUpointer_attribute which, CUdeviceptr ptr)
{
    uint64_t value = 0;
    OK(cuPointerGetAttribute(&value, which, ptr));
    return value;
}

static void fresh_memory_is_never_zero(void)
{
    start_cuda(0);
    allocate(1); /* keeps the frame of the small allocations */
    static char bytes[4 * MIB];
    const size_t sizes[] = {1000, 1000, sizeof(bytes), sizeof(bytes)};
    for (unsigned i = 0; i < 4; i++) {
        CUdeviceptr ptr = allocate(sizes[i]);
        OK(cuMemcpyDtoH_v2(bytes, ptr, sizes[i]));
        assert_null(memchr(bytes, 0, sizes[i]));
        OK(cuMemsetD8_v2(ptr, 0, sizes[i]));
        OK(cuMemFree_v2(ptr));
    }
    assert_int_not_equal(word_at(map(create(0, 2 * MIB), 2 * MIB)), 0);
}

static void small_allocations_share_a_frame(void)
{
    CUcontext context = start_cuda(0);
    CUdeviceptr first = allocate(1000), second = allocate(1000), base;
    assert_int_equal(second - first, 1024);
    assert_int_equal(used(0), CONTEXT + 2 * MIB);

    size_t size;
    OK(cuMemGetAddressRange_v2(&base, &size, second + 999));
    assert_int_equal(base, second);
    assert_int_equal(size, 1000);
    assert_int_equal(attribute(CU_POINTER_ATTRIBUTE_CONTEXT, first), (uintptr_t)context);
    assert_int_not_equal(attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, first),
                         attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, second));
    FAILS(cuMemsetD8_v2(first, 0, 1001), INVALID_VALUE);
    FAILS(cuMemFree_v2(first + 1), INVALID_VALUE);

    OK(cuMemFree_v2(first));
    FAILS(cuMemFree_v2(first), INVALID_VALUE);
    OK(cuMemFree_v2(second));
    assert_int_equal(used(0), CONTEXT);

    OK(cuMemAllocPitch_v2(&base, &size, 600, 10, 4));
    assert_int_equal(size, 1024);
    assert_int_equal(attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, base), 10240);
}

static void mappings_are_whole_and_start_closed(void)
{
    OK(cuInit(0)); /* and no context */
    CUmemGenericAllocationHandle first = create(0, 4 * MIB), second = create(0, 4 * MIB);
    CUdeviceptr ptr = reserve(12 * MIB);
    CUmemAllocationProp prop = EXPORTABLE(0);
    FAILS(cuMemCreate(&second, MIB, &prop, 0), INVALID_VALUE);
    FAILS(cuMemMap(ptr, 2 * MIB, 2 * MIB, first, 0), NOT_SUPPORTED);
    FAILS(cuMemMap(ptr + 10 * MIB, 4 * MIB, 0, first, 0), INVALID_VALUE);
    OK(cuMemMap(ptr, 4 * MIB, 0, first, 0));
    FAILS(cuMemMap(ptr + 2 * MIB, 4 * MIB, 0, second, 0), INVALID_VALUE);
    OK(cuMemMap(ptr + 4 * MIB, 4 * MIB, 0, second, 0));

    unsigned long long flags;
    FAILS(grant(ptr, 12 * MIB, 0, READ_WRITE), INVALID_VALUE);
    OK(grant(ptr, 8 * MIB, 0, READ_WRITE));
    OK(cuMemGetAccess(&flags, &prop.location, ptr + 4 * MIB));
    assert_int_equal(flags, READ_WRITE);

    FAILS(cuMemUnmap(ptr, 2 * MIB), INVALID_VALUE);
    FAILS(cuMemAddressFree(ptr, 12 * MIB), INVALID_VALUE);
    OK(cuMemUnmap(ptr, 8 * MIB));
    OK(cuMemMap(ptr, 4 * MIB, 0, first, 0));
    OK(cuMemGetAccess(&flags, &prop.location, ptr));
    assert_int_equal(flags, CU_MEM_ACCESS_FLAGS_PROT_NONE);
    OK(cuMemUnmap(ptr, 4 * MIB));
    OK(cuMemAddressFree(ptr, 12 * MIB));
}

static void mapped_memory_answers_by_segment(void)
{
    start_cuda(0);
    CUdeviceptr ptr = reserve(8 * MIB), base;
    CUmemGenericAllocationHandle handle = create(0, 2 * MIB), retained;
    OK(cuMemMap(ptr, 2 * MIB, 0, create(0, 2 * MIB), 0));
    OK(cuMemMap(ptr + 2 * MIB, 2 * MIB, 0, handle, 0));

    size_t size;
    OK(cuMemGetAddressRange_v2(&base, &size, ptr + 3 * MIB));
    assert_int_equal(base, ptr + 2 * MIB);
    assert_int_equal(size, 2 * MIB);
    assert_int_equal(attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, base), 8 * MIB);
    assert_int_equal(attribute(CU_POINTER_ATTRIBUTE_CONTEXT, base), 0);
    assert_int_equal(attribute(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, base), false);

    CUipcMemHandle ipc;
    FAILS(cuIpcGetMemHandle(&ipc, base), INVALID_VALUE);
    FAILS(cuMemFree_v2(base), INVALID_VALUE);
    FAILS(cuMemRetainAllocationHandle(&retained, (void *)allocate(2 * MIB)), INVALID_VALUE);
    OK(cuMemRelease(handle));
    FAILS(cuMemRelease(handle), INVALID_VALUE);
    OK(cuMemRetainAllocationHandle(&retained, (void *)(base + 1)));
    assert_int_equal(retained, handle);
}

static void an_unknown_pointer_fails_one_query_and_passes_the_other(void)
{
    start_cuda(0);
    unsigned type = 99;
    CUpointer_attribute which = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    FAILS(cuPointerGetAttribute(&type, which, (CUdeviceptr)&type), INVALID_VALUE);
    OK(cuPointerGetAttributes(1, &which, (void *[]){&type}, (CUdeviceptr)&type));
    assert_int_equal(type, 0);
}

static void only_an_exportable_original_exports(void)
{
    OK(cuInit(0));
    int fd;
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp prop = EXPORTABLE(0);
    prop.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
    OK(cuMemCreate(&handle, 2 * MIB, &prop, 0));
    FAILS(cuMemExportToShareableHandle(&fd, handle, POSIX_FD, 0), INVALID_VALUE);

    handle = import(export(create(1, 2 * MIB)));
    FAILS(cuMemExportToShareableHandle(&fd, handle, POSIX_FD, 0), INVALID_VALUE);
    OK(cuMemGetAllocationPropertiesFromHandle(&prop, handle));
    assert_int_equal(prop.location.id, 1);
    FAILS(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)open("/dev/null", O_RDONLY), POSIX_FD),
          INVALID_VALUE);
}

static void a_dma_buf_holds_its_memory(void)
{
    start_cuda(0);
    int fd;
    CUdeviceptr plain = allocate(4 * MIB), mapped = map(create(0, 2 * MIB), 2 * MIB);
    FAILS(cuMemGetHandleForAddressRange(&fd, mapped, MIB, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0), INVALID_VALUE);
    OK(cuMemGetHandleForAddressRange(&fd, plain, MIB, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
    OK(cuMemFree_v2(plain));
    assert_int_equal(used(0), CONTEXT + 6 * MIB);
    close(fd);
    assert_int_equal(used(0), CONTEXT + 2 * MIB);
}

static void share_by_ipc(int socket)
{
    start_cuda(0);
    allocate(512);
    CUdeviceptr ptr = allocate(4096), again;
    write_pattern(ptr, 4096, 1);
    CUipcMemHandle handle;
    OK(cuIpcGetMemHandle(&handle, ptr + 8));
    FAILS(cuIpcOpenMemHandle_v2(&again, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS), INVALID_CONTEXT);
    assert_int_equal(write(socket, &handle, sizeof(handle)), sizeof(handle));
    peer_pause(socket);
    check_pattern(ptr, 4096, 2);
}

static void legacy_ipc_shares_plain_memory(void)
{
    struct peer peer = peer_start(share_by_ipc);
    start_cuda(0);
    CUipcMemHandle handle;
    assert_int_equal(read(peer.socket, &handle, sizeof(handle)), sizeof(handle));
    peer_await(peer);

    CUdeviceptr ptr;
    OK(cuIpcOpenMemHandle_v2(&ptr, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    check_pattern(ptr, 4096, 1);
    write_pattern(ptr, 4096, 2);
    peer_finish(peer);
    OK(cuIpcCloseMemHandle(ptr));
    assert_int_equal(used(0), CONTEXT);
    FAILS(cuIpcOpenMemHandle_v2(&ptr, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS), INVALID_VALUE);
}

static void a_context_takes_plain_memory_with_it(void)
{
    CUcontext context;
    OK(cuInit(0));
    OK(cuCtxCreate_v2(&context, 0, 0));
    allocate(10 * MIB);
    CUdeviceptr mapped = map(create(0, 4 * MIB), 4 * MIB);
    write_pattern(mapped, 4 * MIB, 5);
    CUstream stream = new_stream(0);
    OK(cuCtxDestroy_v2(context));
    assert_int_equal(used(0), 4 * MIB);
    FAILS(cuStreamQuery(stream), INVALID_HANDLE);
    FAILS(cuCtxSynchronize(), INVALID_CONTEXT);

    start_cuda(0);
    check_pattern(mapped, 4 * MIB, 5);
    allocate(10 * MIB);
    OK(cuDevicePrimaryCtxReset_v2(0));
    assert_int_equal(used(0), 4 * MIB);
    FAILS(cuCtxSynchronize(), CONTEXT_IS_DESTROYED);
}

static void a_pool_keeps_freed_memory_until_trimmed(void)
{
    start_cuda(0);
    CUdeviceptr ptr;
    CUmemoryPool pool;
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    OK(cuMemAllocAsync(&ptr, 60 * MIB, NULL));
    assert_int_equal(attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, ptr), (uintptr_t)pool);
    OK(cuMemFreeAsync(ptr, NULL));
    OK(cuMemAllocFromPoolAsync(&ptr, 60 * MIB, pool, NULL));
    OK(cuMemFreeAsync(ptr, NULL));
    while (cuStreamQuery(NULL) == CUDA_ERROR_NOT_READY)
        usleep(100);
    assert_int_equal(used(0), CONTEXT + 60 * MIB);
    OK(cuMemPoolTrimTo(pool, 0));
    assert_int_equal(used(0), CONTEXT);
}

static void registrations_neither_overlap_nor_merge(void)
{
    start_cuda(0);
    char *host = mmap(NULL, 3 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    OK(mprotect(host + 2 * MIB, MIB, PROT_NONE));
    FAILS(cuMemHostRegister_v2(host, 3 * MIB, 0), INVALID_VALUE);
    OK(cuMemHostRegister_v2(host, MIB, 0));
    FAILS(cuMemHostRegister_v2(host + MIB / 2, MIB, 0), HOST_MEMORY_ALREADY_REGISTERED);
    OK(cuMemHostRegister_v2(host + MIB, MIB, 0));
    FAILS(cuMemcpyHtoDAsync_v2(allocate(2 * MIB), host, 2 * MIB, NULL), INVALID_VALUE);

    CUdeviceptr ptr;
    OK(cuMemHostGetDevicePointer_v2(&ptr, host, 0));
    write_pattern(ptr, MIB, 4);
    assert_int_equal(((uint32_t *)host)[10], 14);
    OK(cuMemHostUnregister(host));
    FAILS(cuMemHostUnregister(host), HOST_MEMORY_NOT_REGISTERED);
}

static void a_copy_to_closed_memory_is_a_sticky_error(void)
{
    start_cuda(0);
    CUdeviceptr ptr = map(create(0, 2 * MIB), 2 * MIB);
    OK(grant(ptr, 2 * MIB, 0, CU_MEM_ACCESS_FLAGS_PROT_READ));
    word_at(ptr);
    FAILS(cuMemcpyHtoD_v2(ptr, "x", 1), ILLEGAL_ADDRESS);
    FAILS(cuMemAlloc_v2(&ptr, 1), ILLEGAL_ADDRESS);

    OK(cuDevicePrimaryCtxReset_v2(0));
    start_cuda(0);
    OK(cuMemsetD8Async(reserve(2 * MIB), 0, 1, NULL));
    FAILS(cuCtxSynchronize(), ILLEGAL_ADDRESS);
}

static void unmap_under_a_kernel(int socket)
{
    (void)socket;
    static atomic_bool go;
    start_cuda(0);
    CUdeviceptr ptr = map(create(0, 2 * MIB), 2 * MIB);
    stall(NULL, &go);
    OK(launch_add_position(ptr, 1, NULL));
    OK(cuMemUnmap(ptr, 2 * MIB));
    go = true;
    cuCtxSynchronize();
}

static void unmapping_does_not_wait_and_the_kernel_dies(void)
{
    assert_int_equal(WTERMSIG(peer_status(peer_start(unmap_under_a_kernel))), SIGSEGV);
}

static void another_device_needs_peer_access(void)
{
    CUcontext owner = start_cuda(1);
    CUdeviceptr ptr = allocate(4096);
    start_cuda(0);
    OK(cuCtxEnablePeerAccess(owner, 0));
    FAILS(cuCtxEnablePeerAccess(owner, 0), PEER_ACCESS_ALREADY_ENABLED);
    write_pattern(ptr, 4096, 6);
    OK(cuCtxDisablePeerAccess(owner));
    OK(launch_add_position(ptr, 1, NULL));
    FAILS(cuCtxSynchronize(), ILLEGAL_ADDRESS);
}

static void peer_access_does_not_cover_mappings(void)
{
    CUcontext owner = start_cuda(0);
    CUdeviceptr ptr = map(create(0, 2 * MIB), 2 * MIB);
    start_cuda(1);
    OK(cuCtxEnablePeerAccess(owner, 0));
    OK(launch_add_position(ptr, 1, NULL));
    FAILS(cuCtxSynchronize(), ILLEGAL_ADDRESS);
}

static void only_the_peer_calls_copy_between_mappings_on_two_devices(void)
{
    CUcontext far_context = start_cuda(1), near_context = start_cuda(0);
    CUdeviceptr near = map(create(0, 2 * MIB), 2 * MIB), far = reserve(2 * MIB);
    OK(cuMemMap(far, 2 * MIB, 0, create(1, 2 * MIB), 0));
    OK(grant(far, 2 * MIB, 1, READ_WRITE));
    write_pattern(near, MIB, 7);
    FAILS(cuMemcpy(far, near, MIB), INVALID_VALUE);
    FAILS(cuMemcpyAsync(near, far, MIB, NULL), INVALID_VALUE);
    FAILS(cuMemcpyDtoD_v2(near, far, MIB), INVALID_VALUE);
    FAILS(cuMemcpyDtoDAsync_v2(far, near, MIB, NULL), INVALID_VALUE);

    OK(cuMemcpyPeer(far, far_context, near, near_context, MIB));
    OK(grant(far, 2 * MIB, 0, READ_WRITE));
    OK(cuMemcpy(near + MIB, far, MIB));
    check_pattern(near + MIB, MIB, 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ISOLATED(fresh_memory_is_never_zero),
        ISOLATED(small_allocations_share_a_frame),
        ISOLATED(mappings_are_whole_and_start_closed),
        ISOLATED(mapped_memory_answers_by_segment),
        ISOLATED(an_unknown_pointer_fails_one_query_and_passes_the_other),
        ISOLATED(only_an_exportable_original_exports),
        ISOLATED(a_dma_buf_holds_its_memory),
        ISOLATED(legacy_ipc_shares_plain_memory),
        ISOLATED(a_context_takes_plain_memory_with_it),
        ISOLATED(a_pool_keeps_freed_memory_until_trimmed),
        ISOLATED(registrations_neither_overlap_nor_merge),
        ISOLATED(a_copy_to_closed_memory_is_a_sticky_error),
        ISOLATED(unmapping_does_not_wait_and_the_kernel_dies),
        ISOLATED(another_device_needs_peer_access),
        ISOLATED(peer_access_does_not_cover_mappings),
        ISOLATED(only_the_peer_calls_copy_between_mappings_on_two_devices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
