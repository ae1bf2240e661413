/* The speeds of the link and of the mover's kernels, in bytes a second. Each is the best of a few runs. */
#include "mover/kernels.h"
#include "subject.h"
#include "wire/transfer.h"

#include <math.h>

#define RUNS 4

extern const char mover_kernels_ptx[];

/* Either side may be left out. */
static double copy_speed(uint64_t size, CUdeviceptr device, char *to_host, const char *from_host)
{
    CUstream out, in;
    MUST(cuStreamCreate, &out, CU_STREAM_NON_BLOCKING);
    MUST(cuStreamCreate, &in, CU_STREAM_NON_BLOCKING);
    double best = 0;
    for (int run = 0; run < RUNS; run++) {
        int64_t began = clock_now();
        if (to_host)
            MUST(cuMemcpyDtoHAsync_v2, to_host, device, size, out);
        if (from_host)
            MUST(cuMemcpyHtoDAsync_v2, device + size, from_host, size, in);
        MUST(cuStreamSynchronize, out);
        MUST(cuStreamSynchronize, in);
        best = fmax(best, (double)size / seconds_since(began));
    }
    return best;
}

json_t *serve_link(const json_t *request)
{
    uint64_t size = json_count(request, "size");
    CUdeviceptr device = device_allocate(2 * size);
    char *host = pinned_allocate(2 * size);
    double out = copy_speed(size, device, host, NULL), in = copy_speed(size, device, NULL, host);
    return json_pack("{sf sf sf}", "out", out, "in", in, "duplex", copy_speed(size, device, host, host + size));
}

/* The kernels add to a table, so each run starts with a fresh copy of it. */
struct table {
    CUdeviceptr address;
    const void *initial;
    size_t size;
};

static double kernel_seconds(CUmodule module, const char *name, size_t threads, void **parameters, struct table table)
{
    CUfunction kernel;
    MUST(cuModuleGetFunction, &kernel, module, name);
    double best = INFINITY;
    for (int run = 0; run < RUNS; run++) {
        MUST(cuMemcpyHtoD_v2, table.address, table.initial, table.size);
        MUST(cuStreamSynchronize, NULL);
        int64_t began = clock_now();
        MUST(cuLaunchKernel, kernel, threads / BLOCK_THREADS, 1, 1, BLOCK_THREADS, 1, 1, 0, NULL, parameters, NULL);
        MUST(cuStreamSynchronize, NULL);
        best = fmin(best, seconds_since(began));
    }
    return best;
}

static double scan_seconds(CUmodule module, CUdeviceptr plain, size_t count)
{
    struct region key = {device_allocate(sizeof(struct hash_key)), sizeof(struct hash_key), .content = CONTENT_RANDOM};
    region_fill(&key);
    AUTO(memory_free) uint64_t *addresses = must_calloc(count, sizeof *addresses);
    for (size_t i = 0; i < count; i++)
        addresses[i] = plain + i * CHUNK_SIZE;
    CUdeviceptr chunks = device_allocate(count * sizeof *addresses);
    MUST(cuMemcpyHtoD_v2, chunks, addresses, count * sizeof *addresses);

    AUTO(memory_free) struct survey *zeros = must_calloc(count, sizeof *zeros);
    struct table surveys = {device_allocate(count * sizeof *zeros), zeros, count * sizeof *zeros};
    return kernel_seconds(module, "scan", count * SCAN_THREADS, (void *[]){&chunks, &key.address, &surveys.address},
                          surveys);
}

json_t *serve_kernels(const json_t *request)
{
    size_t count = json_count(request, "size") / CHUNK_SIZE;
    uint64_t size = count * CHUNK_SIZE, packed_size = 0;
    CUmodule module;
    MUST(cuModuleLoadData, &module, mover_kernels_ptx);
    struct region weights = {device_allocate(size), size, .content = CONTENT_GAUSSIAN, .deviation = 0.02f};
    region_fill(&weights);
    double scanning = scan_seconds(module, weights.address, count);

    CUdeviceptr packed = device_allocate(count * PACKED_MOST);
    AUTO(memory_free) struct packing *packings = must_calloc(count, sizeof *packings);
    for (size_t i = 0; i < count; i++)
        packings[i] = (struct packing){
            .plain = weights.address + i * CHUNK_SIZE, .packed = packed + i * PACKED_MOST, .format = FORMAT_BF16};
    struct table table = {device_allocate(count * sizeof *packings), packings, count * sizeof *packings};
    double packing = kernel_seconds(module, "pack", count * STRIPS, (void *[]){&table.address}, table);
    MUST(cuMemcpyDtoH_v2, packings, table.address, table.size);
    for (size_t i = 0; i < count; i++)
        packed_size += PACKED_ESCAPES(FORMAT_BF16) + packings[i].escapes;

    MUST(cuMemsetD8Async, weights.address, 0, size, NULL);
    double unpacking = kernel_seconds(module, "unpack", count * STRIPS, (void *[]){&table.address}, table);
    regions_check(&weights, 1);
    return json_pack("{sf sf sf sf}", "scan", (double)size / scanning, "pack", (double)size / packing, "unpack",
                     (double)size / unpacking, "ratio", (double)packed_size / (double)size);
}
