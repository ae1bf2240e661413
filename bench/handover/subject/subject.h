/*
 * The subject: the CUDA program that the benchmark hands over, and the only one of its two that calls the driver.
 *
 * It answers a line of JSON for each line on its stdin. At the first failure it answers with an "error" and ends.
 */
#pragma once

#include "base/clock.h"
#include "base/util.h"
#include "cli/command.h"
#include "kernels.h"
#include "nvidia/cuda.h"

_Noreturn void give_up(const char *format, ...) __attribute__((format(printf, 1, 2)));
void must_succeed(CUresult result, const char *function);

#define MUST(function, ...) must_succeed(function(__VA_ARGS__), #function)

/* Makes the first device's primary context current in the calling thread. */
void context_enter(void);

CUdeviceptr device_allocate(uint64_t size);
void *pinned_allocate(uint64_t size);

static inline double seconds_since(int64_t time)
{
    return clock_seconds(clock_now() - time);
}

/* region.c: a stretch of device memory, and the formula for what it holds. */
struct region {
    CUdeviceptr address;
    uint64_t size;
    enum content content;
    uint64_t seed;
    float deviation; /* of Gaussian content */
    bool changes;    /* in every round of work */
};

/* Does not wait for the GPU. */
void region_fill(const struct region *region);

/* Gives up if any word is wrong. */
void regions_check(const struct region *regions, size_t count);

/* The least that shows the GPU at the program's service: a kernel, and the wait for it. */
void kernel_round_trip(void);

/* state.c */
extern struct state {
    struct region *regions;
    size_t count;
} state;

/* Allocates the state that a request describes by "kind", "size" and "seed", and leaves it unwritten. */
void state_allocate(const json_t *request);

/* One function for each request. main.c lists them. */
typedef json_t *serve_fn(const json_t *request);
serve_fn serve_build, serve_work, serve_check;                                          /* state.c */
serve_fn serve_pin, serve_copy_out, serve_wipe, serve_copy_in, serve_store, serve_load; /* peers.c */
serve_fn serve_checkpoint, serve_restore;
serve_fn serve_link, serve_kernels; /* speeds.c */
