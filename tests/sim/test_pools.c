#include "harness.h"

static CUmemoryPool new_pool(CUdevice device, size_t max_size)
{
    CUmemoryPool pool;
    OK(cuMemPoolCreate(&pool, &(CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, device},
                                                .maxSize = max_size}));
    return pool;
}

static cuuint64_t figure(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    cuuint64_t value;
    OK(cuMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

static CUmemoryPool owner_of(CUdeviceptr ptr)
{
    CUmemoryPool pool;
    OK(cuPointerGetAttribute(&pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, ptr));
    return pool;
}

static void a_stream_knows_its_context(void)
{
    CUcontext first = start_cuda(0), found;
    CUstream stream = new_stream(0);
    CUcontext second = start_cuda(1);
    OK(cuStreamGetCtx(stream, &found));
    assert_ptr_equal(found, first);
    OK(cuStreamGetCtx_ptsz(NULL, &found));
    assert_ptr_equal(found, second);
    OK(cuCtxSetCurrent(NULL));
    FAILS(cuStreamGetCtx(CU_STREAM_LEGACY, &found), INVALID_CONTEXT);

    /* From CUDA 12.5 on, the plain name stands for a function with a third parameter. */
    __typeof__(cuStreamGetCtx_v2) *newer;
    CUgreenCtx green = (CUgreenCtx)&green;
    OK(cuGetProcAddress("cuStreamGetCtx", (void **)&newer, 12050, 0));
    OK(newer(stream, &found, &green));
    assert_null(green);
}

static void the_threshold_decides_what_a_sync_gives_back(void)
{
    start_cuda(0);
    CUmemoryPool pool = new_pool(0, 0);
    CUdeviceptr ptrs[3];
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){10 * MIB}));
    for (int i = 0; i < 3; i++)
        OK(cuMemAllocFromPoolAsync(&ptrs[i], 9 * MIB, pool, NULL));
    assert_int_equal(figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 30 * MIB);
    for (int i = 0; i < 3; i++)
        OK(cuMemFreeAsync(ptrs[i], NULL));
    FAILS(cuMemFreeAsync(ptrs[0], NULL), INVALID_VALUE);
    OK(cuCtxSynchronize());
    assert_int_equal(used(0), CONTEXT + 10 * MIB);
    assert_int_equal(figure(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0);
    assert_int_equal(figure(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 27 * MIB);

    OK(cuMemAllocFromPoolAsync(&ptrs[0], 10 * MIB, pool, NULL));
    assert_int_equal(used(0), CONTEXT + 10 * MIB);
    FAILS(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &(cuuint64_t){1}), INVALID_VALUE);
    FAILS(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &(cuuint64_t){0}), INVALID_VALUE);
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &(cuuint64_t){0}));
    assert_int_equal(figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH), 0);
}

static void a_pool_keeps_to_its_size(void)
{
    start_cuda(0);
    CUmemoryPool pool = new_pool(0, 10 * MIB);
    CUdeviceptr ptr, other;
    OK(cuMemAllocFromPoolAsync(&ptr, 8 * MIB, pool, NULL));
    FAILS(cuMemAllocFromPoolAsync(&other, 4 * MIB, pool, NULL), OUT_OF_MEMORY);
    OK(cuMemFreeAsync(ptr, NULL));
    OK(cuMemAllocFromPoolAsync(&other, 10 * MIB, pool, NULL));
    FAILS(cuMemPoolCreate(&pool, &(CUmemPoolProps){.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}}), INVALID_VALUE);
}

static void allocations_outlive_their_pool(void)
{
    start_cuda(0);
    CUmemoryPool pool = new_pool(0, 0), standard, current;
    CUdeviceptr ptr;
    OK(cuDeviceGetDefaultMemPool(&standard, 0));
    FAILS(cuMemPoolDestroy(standard), INVALID_VALUE);
    FAILS(cuDeviceSetMemPool(1, pool), INVALID_VALUE);
    OK(cuDeviceSetMemPool(0, pool));
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){UINT64_MAX}));
    OK(cuMemAllocAsync(&ptr, 4 * MIB, NULL));
    assert_ptr_equal(owner_of(ptr), pool);
    write_pattern(ptr, 4 * MIB, 1);

    OK(cuMemPoolDestroy(pool));
    OK(cuDeviceGetMemPool(&current, 0));
    assert_ptr_equal(current, standard);
    FAILS(cuMemPoolTrimTo(pool, 0), INVALID_VALUE);
    check_pattern(ptr, 4 * MIB, 1);
    OK(cuMemFreeAsync(ptr, NULL));
    OK(cuCtxSynchronize());
    assert_int_equal(used(0), CONTEXT);
}

static void only_a_grant_opens_a_pool_to_another_device(void)
{
    CUcontext owner = start_cuda(0);
    CUmemoryPool open = new_pool(0, 0);
    CUdeviceptr granted, closed;
    OK(cuMemAllocFromPoolAsync(&granted, MIB, open, NULL));
    OK(cuMemAllocAsync(&closed, MIB, NULL));
    FAILS(cuMemPoolSetAccess(open, &(CUmemAccessDesc){.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}}, 1), INVALID_VALUE);
    OK(cuMemPoolSetAccess(open,
                          &(CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, 1}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));

    start_cuda(1);
    OK(cuCtxEnablePeerAccess(owner, 0));
    OK(launch_add_position(granted, 16, NULL));
    OK(cuCtxSynchronize());
    OK(launch_add_position(closed, 16, NULL));
    FAILS(cuCtxSynchronize(), ILLEGAL_ADDRESS);
}

static CUgraph capture_allocation(CUstream stream, CUdeviceptr *ptr, size_t size, bool frees)
{
    CUgraph graph;
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(ptr, size, stream));
    OK(cuMemsetD32Async(*ptr, 7, size / 4, stream));
    if (frees)
        OK(cuMemFreeAsync(*ptr, stream));
    OK(cuStreamEndCapture(stream, &graph));
    return graph;
}

static void graph_memory_comes_at_a_launch_and_goes_at_a_trim(void)
{
    start_cuda(0);
    CUstream stream = new_stream(0);
    CUdeviceptr ptr;
    CUgraphExec exec, second;
    CUgraph graph = capture_allocation(stream, &ptr, 60 * MIB, true);
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    FAILS(cuGraphInstantiateWithFlags(&second, graph, 0), NOT_SUPPORTED);
    assert_int_equal(used(0), CONTEXT);

    CUdeviceptr rival = allocate(60 * MIB);
    FAILS(cuGraphLaunch(exec, stream), OUT_OF_MEMORY);
    OK(cuMemFree_v2(rival));
    atomic_bool go = false;
    stall(stream, &go);
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphLaunch(exec, stream));
    OK(cuDeviceGraphMemTrim(0));
    go = true;
    OK(cuStreamSynchronize(stream));
    FAILS(cuMemFree_v2(ptr), INVALID_VALUE);

    OK(cuGraphExecDestroy(exec));
    OK(cuGraphDestroy(graph));
    assert_int_equal(used(0), CONTEXT + 60 * MIB);
    OK(cuDeviceGraphMemTrim(0));
    assert_int_equal(used(0), CONTEXT);
}

static void an_unfreed_allocation_stops_a_relaunch(void)
{
    start_cuda(0);
    CUstream stream = new_stream(0);
    CUdeviceptr ptr;
    CUgraphExec exec;
    CUgraph graph = capture_allocation(stream, &ptr, MIB, false);
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    OK(cuGraphLaunch(exec, stream));
    OK(cuDeviceGraphMemTrim(0));
    assert_int_equal(word_at(ptr), 7);
    assert_null(owner_of(ptr));
    FAILS(cuGraphLaunch(exec, stream), INVALID_VALUE);
    OK(cuMemFreeAsync(ptr, stream));
    OK(cuGraphLaunch(exec, stream));

    OK(cuGraphExecDestroy(exec));
    OK(cuGraphInstantiateWithFlags(&exec, graph, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
    OK(cuGraphLaunch(exec, stream));
    assert_int_equal(word_at(ptr), 7);
}

static void a_capture_frees_only_graph_memory(void)
{
    start_cuda(0);
    CUstream stream = new_stream(0);
    CUdeviceptr ptr;
    OK(cuMemAllocAsync(&ptr, MIB, stream));
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    FAILS(cuMemFreeAsync(ptr, stream), INVALID_VALUE);
    OK(cuMemAllocAsync(&ptr, MIB, stream));
    OK(cuMemFreeAsync(ptr, stream));
    FAILS(cuMemFreeAsync(ptr, stream), INVALID_VALUE);
    OK(cuStreamDestroy_v2(stream));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ISOLATED(a_stream_knows_its_context),
        ISOLATED(the_threshold_decides_what_a_sync_gives_back),
        ISOLATED(a_pool_keeps_to_its_size),
        ISOLATED(allocations_outlive_their_pool),
        ISOLATED(only_a_grant_opens_a_pool_to_another_device),
        ISOLATED(graph_memory_comes_at_a_launch_and_goes_at_a_trim),
        ISOLATED(an_unfreed_allocation_stops_a_relaunch),
        ISOLATED(a_capture_frees_only_graph_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
