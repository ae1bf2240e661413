/* What the mover's tests share: a simulated GPU, and images to put chunks in. */
#pragma once

#include "mover/gpu.h"
#include "mover/image.h"
#include "unit.h"

/* A group set-up, which opens the GPU as the mover does. */
int gpu_start(void **state);

/* The simulator's kernels can use host memory, which lets any access just outside these bytes be a fault. */
void *guarded_allocate(size_t size);

void kernel_run(CUfunction kernel, size_t threads, void **arguments);

/* A memfd as a workload makes it. */
int image_file(void);

/* Opens duplicates of the descriptors, as a new mover would. `spill` may be -1. */
struct image *image_of(int fd, int spill);

/* Commits a chunk whose digest and bytes follow from its number. */
struct entry *chunk_put(struct image *image, uint64_t chunk, enum format format, uint32_t size);
bool chunk_bytes_right(const struct entry *entry, const void *bytes);

/* Whether the image has it in RAM, as it was put. */
bool chunk_intact(const struct image *image, uint64_t chunk);
