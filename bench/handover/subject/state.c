/* The subject's memory, laid out as a framework lays out a transformer. docs/benchmark.md describes each kind. */
#include "../kinds.h"
#include "subject.h"

#include <math.h>

/* PyTorch takes memory from the driver in multiples of this. */
#define SEGMENT (2 * MIB)
#define LAYERS 32
#define WEIGHTS_PER_ACTIVATION 256
#define CACHE_PER_USED 16

/* Llama's matrices in a layer, in quarters of the width squared: query, key, value, output, gate, up and down. */
static const unsigned matrices[] = {4, 1, 1, 4, 14, 14, 14};

struct state state;

static uint64_t last_seed;

static void add(struct region region)
{
    state.regions = reallocarray(state.regions, state.count + 1, sizeof region);
    if (!state.regions)
        abort();
    region.seed = ++last_seed;
    /* Multiples of the golden ratio spread the scales evenly, in their logarithm, from 0.004 to 0.064. */
    region.deviation = (float)(0.004 * pow(16, fmod((double)state.count * 0.6180339887498949, 1)));
    state.regions[state.count++] = region;
}

static void add_tensors(uint64_t size, enum content content, bool changes)
{
    uint64_t quarters = 0;
    for (size_t i = 0; i < COUNT(matrices); i++)
        quarters += matrices[i];
    for (uint64_t left = size, i = 0; left; i++) {
        uint64_t tensor = lesser(round_up(size / LAYERS / quarters * matrices[i % COUNT(matrices)], SEGMENT), left);
        add((struct region){
            .address = device_allocate(tensor), .size = tensor, .content = content, .changes = changes});
        left -= tensor;
    }
}

/* One tensor for each layer, zeroed as a server zeroes it. Requests use only the front of each. */
static void add_cache(uint64_t size)
{
    for (uint64_t left = size; left;) {
        uint64_t tensor = lesser(round_up(size / LAYERS, CACHE_PER_USED * SEGMENT), left);
        uint64_t used = tensor / CACHE_PER_USED;
        CUdeviceptr address = device_allocate(tensor);
        add((struct region){.address = address, .size = used, .content = CONTENT_GAUSSIAN, .changes = true});
        add((struct region){.address = address + used, .size = tensor - used, .content = CONTENT_ZERO});
        left -= tensor;
    }
}

void state_allocate(const json_t *request)
{
    uint64_t size = json_count(request, "size"), rest;
    last_seed = json_count(request, "seed") << 32;
    switch (json_count(request, "kind")) {
    case KIND_WEIGHTS:
        rest = round_up(size / WEIGHTS_PER_ACTIVATION, SEGMENT);
        add_tensors(size - rest, CONTENT_GAUSSIAN, false);
        add((struct region){
            .address = device_allocate(rest), .size = rest, .content = CONTENT_GAUSSIAN, .changes = true});
        break;
    case KIND_CACHE:
        rest = round_up(size / 4 * 3, SEGMENT);
        add_tensors(size - rest, CONTENT_GAUSSIAN, false);
        add_cache(rest);
        break;
    default:
        add_tensors(size, CONTENT_RANDOM, true);
    }
}

json_t *serve_build(const json_t *request)
{
    state_allocate(request);
    uint64_t written = 0;
    for (const struct region *region = state.regions; region < state.regions + state.count; region++) {
        region_fill(region);
        written += region->content == CONTENT_ZERO ? 0 : region->size;
    }
    MUST(cuStreamSynchronize, NULL);
    return json_pack("{sI}", "written", (json_int_t)written);
}

json_t *serve_work(const json_t *request)
{
    (void)request;
    for (struct region *region = state.regions; region < state.regions + state.count; region++) {
        if (region->changes) {
            region->seed = ++last_seed;
            region_fill(region);
        }
    }
    MUST(cuStreamSynchronize, NULL);
    return json_object();
}

json_t *serve_check(const json_t *request)
{
    (void)request;
    regions_check(state.regions, state.count);
    return json_object();
}
