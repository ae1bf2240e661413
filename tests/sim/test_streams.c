/* The order and speed of queued work, kernels, and stream capture. */
#include "harness.h"

#include <pthread.h>

static atomic_bool go;

static CUevent new_event(void)
{
    CUevent event;
    OK(cuEventCreate(&event, 0));
    return event;
}

/* Whether work queued in one stream waits for a stall in another. */
static bool waits_for(CUstream stream, CUstream stalled)
{
    CUevent event = new_event();
    go = false;
    stall(stalled, &go);
    OK(cuEventRecord(event, stream));
    for (unsigned i = 0; i < 200 && cuEventQuery(event) == CUDA_ERROR_NOT_READY; i++)
        usleep(1000);
    bool waited = cuEventQuery(event) == CUDA_ERROR_NOT_READY;
    go = true;
    OK(cuCtxSynchronize());
    return waited;
}

static void the_legacy_stream_orders_blocking_streams_only(void)
{
    start_cuda(0);
    CUstream blocking = new_stream(0), independent = new_stream(CU_STREAM_NON_BLOCKING);
    assert_true(waits_for(blocking, NULL));
    assert_true(waits_for(NULL, blocking));
    assert_true(waits_for(CU_STREAM_PER_THREAD, CU_STREAM_LEGACY));
    assert_false(waits_for(blocking, CU_STREAM_PER_THREAD));
    assert_false(waits_for(independent, NULL));
    assert_false(waits_for(NULL, independent));
}

static void *find_own_stream_idle(void *context)
{
    OK(cuCtxSetCurrent(context));
    OK(cuStreamQuery_ptsz(NULL));
    FAILS(cuStreamQuery(NULL), NOT_READY);
    return NULL;
}

static void each_thread_has_its_own_stream(void)
{
    CUcontext context = start_cuda(0);
    stall(CU_STREAM_PER_THREAD, &go);
    FAILS(cuStreamQuery_ptsz(NULL), NOT_READY);
    run_in_thread(find_own_stream_idle, context);
    go = true;
    OK(cuStreamSynchronize_ptsz(NULL));
}

static void events_order_and_time_streams(void)
{
    start_cuda(0);
    CUstream first = new_stream(CU_STREAM_NON_BLOCKING), second = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent start = new_event(), end = new_event();
    CUdeviceptr ptr = allocate(4);
    OK(cuEventRecord(start, first));
    OK(cuEventSynchronize(start));
    stall(first, &go);
    OK(cuMemsetD32Async(ptr, 1, 1, first));
    OK(cuEventRecord(end, first));
    OK(cuStreamDestroy_v2(first));
    OK(cuStreamWaitEvent(second, end, 0));
    OK(cuMemsetD32Async(ptr, 2, 1, second));

    float milliseconds;
    usleep(20000);
    FAILS(cuEventElapsedTime(&milliseconds, start, end), NOT_READY);
    go = true;
    OK(cuCtxSynchronize());
    assert_int_equal(word_at(ptr), 2);
    OK(cuEventElapsedTime(&milliseconds, start, end));
    assert_true(milliseconds >= 20);
}

static void fills_and_pinned_copies_return_before_they_run(void)
{
    start_cuda(0);
    uint32_t *pinned;
    OK(cuMemAllocHost_v2((void **)&pinned, 4));
    *pinned = 0;
    CUdeviceptr ptr = allocate(8);
    stall(NULL, &go);
    OK(cuMemsetD32_v2(ptr, 7, 1));
    OK(cuMemcpyDtoD_v2(ptr + 4, ptr, 4));
    OK(cuMemcpyDtoHAsync_v2(pinned, ptr + 4, 4, NULL));
    assert_int_equal(*pinned, 0);
    go = true;

    uint32_t pageable;
    OK(cuMemcpyDtoHAsync_v2(&pageable, ptr, 4, NULL));
    assert_int_equal(pageable, 7);
    assert_int_equal(*pinned, 7);
    OK(cuMemFreeHost(pinned));
}

static void copy_in_20(int socket)
{
    start_cuda(0);
    void *pinned;
    OK(cuMemAllocHost_v2(&pinned, 20 * MIB));
    CUdeviceptr ptr = allocate(20 * MIB);
    peer_pause(socket);
    OK(cuMemcpyHtoD_v2(ptr, pinned, 20 * MIB));
}

static void processes_share_the_link(void)
{
    setenv("GPUDOZE_SIM_LINK", "0.2", true);
    struct peer peers[] = {peer_start(copy_in_20), peer_start(copy_in_20)};
    peer_await(peers[0]);
    peer_await(peers[1]);
    double start = seconds();
    peer_resume(peers[0]);
    peer_finish(peers[1]);
    assert_int_equal(peer_status(peers[0]), 0);
    assert_true(seconds() - start >= 40 * MIB / 0.2e9);

    start_cuda(0);
    static char pageable[4 * MIB];
    start = seconds();
    OK(cuMemcpyHtoD_v2(allocate(sizeof(pageable)), pageable, sizeof(pageable)));
    assert_true(seconds() - start >= 4 * sizeof(pageable) / 0.2e9);
}

static void call_cuda(void *result)
{
    *(CUresult *)result = cuStreamQuery(NULL);
}

static void a_host_function_may_not_call_cuda(void)
{
    start_cuda(0);
    CUresult result = CUDA_SUCCESS;
    OK(cuLaunchHostFunc(NULL, call_cuda, &result));
    OK(cuStreamSynchronize(NULL));
    FAILS(result, NOT_PERMITTED);
}

static void kernels_get_their_parameters_and_positions(void)
{
    start_cuda(0);
    struct {
        uint64_t pair[2];
        uint32_t quads[8];
    } data = {.quads = {1, 2, 3, 4, 10, 20, 30, 40}};
    CUdeviceptr pair = allocate(sizeof(data)), quads = pair + 16;
    OK(cuMemcpyHtoD_v2(pair, &data, sizeof(data)));
    void *parameters[] = {
        &pair,          &quads,         &(uint8_t){200}, &(uint16_t){50000}, &(uint32_t){3}, &(uint64_t){1ull << 40},
        &(int32_t){-2}, &(uint32_t){5}, &(uint64_t){100}};
    OK(cuLaunchKernel(kernel("mix"), 1, 1, 1, 1, 1, 1, 0, NULL, parameters, NULL));
    OK(cuMemcpyDtoH_v2(&data, pair, sizeof(data)));
    assert_int_equal(data.pair[0], (1ull << 40) + 50203);
    assert_int_equal(data.pair[1], 90);
    assert_int_equal(data.quads[3], 44);

    CUdeviceptr packed[] = {pair, quads};
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &(size_t){sizeof(packed)},
                     CU_LAUNCH_PARAM_END};
    OK(cuMemsetD8_v2(pair, 0, sizeof(data)));
    OK(cuLaunchKernel(kernel("count_threads"), 7, 1, 1, 33, 1, 1, 0, NULL, NULL, extra));
    assert_int_equal(word_at(pair + 4), 7 * 33);
    assert_int_equal(word_at(quads), 7 * 33);
    FAILS(cuLaunchKernel(kernel("count_threads"), 1, 1, 1, 1025, 1, 1, 0, NULL, NULL, extra), INVALID_VALUE);

    CUmodule module;
    FAILS(cuModuleLoadData(&module, "text"), INVALID_IMAGE);
    FAILS(cuModuleLoadData(&module, ".version 6.3\n.entry other() {}"), NO_BINARY_FOR_GPU);
}

static void a_running_kernel_shows_as_utilization(void)
{
    start_cuda(0);
    atomic_uint *stop;
    OK(cuMemAllocHost_v2((void **)&stop, 4));
    *stop = false;
    nvmlUtilization_t utilization;
    OK(nvmlDeviceGetUtilizationRates(nvml_card(0), &utilization));
    assert_int_equal(utilization.gpu, 0);

    OK(cuLaunchKernel(kernel("spin"), 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&stop}, NULL));
    while (utilization.gpu < 100) {
        usleep(10000);
        OK(nvmlDeviceGetUtilizationRates(nvml_card(0), &utilization));
    }
    *stop = true;
    OK(cuCtxSynchronize());
    usleep(210000);
    OK(nvmlDeviceGetUtilizationRates(nvml_card(0), &utilization));
    assert_int_equal(utilization.gpu, 0);
}

static void *work_hard(void *context)
{
    OK(cuCtxSetCurrent(context));
    for (uint32_t round = 0; round < 200; round++) {
        uint32_t word;
        CUdeviceptr ptr = allocate(4096);
        OK(cuMemsetD32Async_ptsz(ptr, round, 1024, NULL));
        OK(launch_add_position(ptr, 1024, round % 2 ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY));
        OK(cuMemcpyDtoH_v2_ptds(&word, ptr + 40, 4));
        assert_int_equal(word, round + 10);
        OK(cuMemFree_v2(ptr));
    }
    return NULL;
}

static void threads_work_side_by_side(void)
{
    CUcontext context = start_cuda(0);
    pthread_t threads[4];
    for (unsigned i = 0; i < 4; i++)
        OK(pthread_create(&threads[i], NULL, work_hard, context));
    for (unsigned i = 0; i < 4; i++)
        OK(pthread_join(threads[i], NULL));
    assert_int_equal(used(0), CONTEXT);
}

static void a_graph_replays_what_its_streams_captured(void)
{
    start_cuda(0);
    CUstream origin = new_stream(0), side = new_stream(0);
    CUevent split = new_event(), join = new_event();
    CUdeviceptr ptr = allocate(8);
    OK(cuMemsetD32_v2(ptr, 0, 2));

    CUgraph graph;
    for (int rejoins = 0; rejoins < 2; rejoins++) {
        OK(cuStreamBeginCapture_v2(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
        OK(launch_add_position(ptr, 2, origin));
        OK(cuEventRecord(split, origin));
        OK(cuStreamWaitEvent(side, split, 0));
        OK(launch_add_position(ptr, 2, side));
        OK(cuEventRecord(join, side));
        if (rejoins)
            OK(cuStreamWaitEvent(origin, join, 0));
        assert_int_equal(cuStreamEndCapture(origin, &graph), rejoins ? 0 : CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    }
    assert_int_equal(word_at(ptr + 4), 0);

    CUgraphExec exec;
    OK(cuGraphInstantiateWithFlags(&exec, graph, 0));
    OK(cuGraphDestroy(graph));
    for (unsigned i = 0; i < 3; i++)
        OK(cuGraphLaunch(exec, origin));
    OK(cuGraphExecDestroy(exec));
    assert_int_equal(word_at(ptr + 4), 6);
}

struct intrusion {
    CUresult (*call)(void);
    CUstreamCaptureMode mode;
    CUresult result;
};

static void *intrude(void *argument)
{
    struct intrusion *intrusion = argument;
    start_cuda(0);
    OK(cuThreadExchangeStreamCaptureMode(&intrusion->mode));
    intrusion->result = intrusion->call();
    return NULL;
}

/* Whether a call from another thread, which is in thread_mode, breaks a capture. */
static bool breaks(CUresult (*call)(void), CUstreamCaptureMode thread_mode, CUstreamCaptureMode capture_mode)
{
    CUstream stream = new_stream(0);
    struct intrusion intrusion = {.call = call, .mode = thread_mode};
    OK(cuStreamBeginCapture_v2(stream, capture_mode));
    run_in_thread(intrude, &intrusion);

    CUgraph graph;
    CUstreamCaptureStatus status;
    OK(cuStreamIsCapturing(stream, &status));
    assert_int_equal(status, intrusion.result ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE);
    assert_int_equal(cuStreamEndCapture(stream, &graph), intrusion.result ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : 0);
    return intrusion.result;
}

static CUresult allocate_a_byte(void)
{
    return cuMemAlloc_v2(&(CUdeviceptr){0}, 1);
}

static CUresult query_legacy(void)
{
    return cuStreamQuery(NULL);
}

static void other_threads_can_break_a_capture(void)
{
    const CUstreamCaptureMode global = CU_STREAM_CAPTURE_MODE_GLOBAL, local = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                              relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
    start_cuda(0);
    assert_true(breaks(cuCtxSynchronize, relaxed, local));
    assert_true(breaks(query_legacy, relaxed, relaxed));
    assert_true(breaks(allocate_a_byte, global, global));
    assert_false(breaks(allocate_a_byte, global, local));
    assert_false(breaks(allocate_a_byte, local, global));
    assert_false(breaks(allocate_a_byte, relaxed, global));
}

static void the_capturing_thread_can_break_it_too(void)
{
    start_cuda(0);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph;
    FAILS(cuStreamBeginCapture(NULL), STREAM_CAPTURE_UNSUPPORTED);
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    FAILS(allocate_a_byte(), STREAM_CAPTURE_UNSUPPORTED);
    FAILS(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_INVALIDATED);

    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(allocate_a_byte());
    FAILS(cuStreamSynchronize(stream), STREAM_CAPTURE_UNSUPPORTED);
    FAILS(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_INVALIDATED);
    assert_null(graph);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ISOLATED(the_legacy_stream_orders_blocking_streams_only),
        ISOLATED(each_thread_has_its_own_stream),
        ISOLATED(events_order_and_time_streams),
        ISOLATED(fills_and_pinned_copies_return_before_they_run),
        ISOLATED(processes_share_the_link),
        ISOLATED(a_host_function_may_not_call_cuda),
        ISOLATED(kernels_get_their_parameters_and_positions),
        ISOLATED(a_running_kernel_shows_as_utilization),
        ISOLATED(threads_work_side_by_side),
        ISOLATED(a_graph_replays_what_its_streams_captured),
        ISOLATED(other_threads_can_break_a_capture),
        ISOLATED(the_capturing_thread_can_break_it_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
