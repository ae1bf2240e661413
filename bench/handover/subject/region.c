#include "subject.h"

#include <math.h>

extern const char handover_kernels_ptx[];

static CUfunction fill, check;
static CUdeviceptr counter;

static void kernels_load(void)
{
    if (fill)
        return;
    CUmodule module;
    MUST(cuModuleLoadData, &module, handover_kernels_ptx);
    MUST(cuModuleGetFunction, &fill, module, "fill");
    MUST(cuModuleGetFunction, &check, module, "check");
    counter = device_allocate(sizeof(uint64_t));
}

/* Newton's method on the distribution function, from the middle outwards, each quantile starting from the last. */
static void quantiles_compute(float table[static QUANTILES])
{
    double x = 0;
    for (int i = QUANTILES / 2; i < QUANTILES; i++) {
        double above = (QUANTILES - i - 0.5) / QUANTILES;
        for (int step = 0; step < 6; step++)
            x += (erfc(x / M_SQRT2) / 2 - above) * sqrt(2 * M_PI) * exp(x * x / 2);
        table[i] = (float)x;
        table[QUANTILES - 1 - i] = (float)-x;
    }
}

static CUdeviceptr quantiles_on_device(void)
{
    static float table[QUANTILES];
    static CUdeviceptr address;
    if (!address) {
        quantiles_compute(table);
        address = device_allocate(sizeof table);
        MUST(cuMemcpyHtoD_v2, address, table, sizeof table);
    }
    return address;
}

/* The two kernels take the same parameters, but for the last, which fill() does not read. */
static void launch(CUfunction kernel, struct region region)
{
    uint64_t words = region.size / sizeof(uint64_t);
    uint32_t content = region.content;
    CUdeviceptr quantiles = content == CONTENT_GAUSSIAN ? quantiles_on_device() : 0;
    void *parameters[] = {&region.address, &words, &content, &region.seed, &region.deviation, &quantiles, &counter};
    MUST(cuLaunchKernel, kernel, round_up(words, BLOCK_WORDS) / BLOCK_WORDS, 1, 1, THREADS, 1, 1, 0, NULL, parameters,
         NULL);
}

void region_fill(const struct region *region)
{
    kernels_load();
    launch(fill, *region);
}

static void counter_clear(void)
{
    kernels_load();
    launch(fill, (struct region){.address = counter, .size = sizeof(uint64_t), .content = CONTENT_ZERO});
}

void regions_check(const struct region *regions, size_t count)
{
    counter_clear();
    for (size_t i = 0; i < count; i++)
        launch(check, regions[i]);
    uint64_t wrong;
    MUST(cuMemcpyDtoH_v2, &wrong, counter, sizeof wrong);
    if (wrong)
        give_up("WRONG BYTES: %ju words of device memory are not what was written", (uintmax_t)wrong);
}

void kernel_round_trip(void)
{
    counter_clear();
    MUST(cuStreamSynchronize, NULL);
}
