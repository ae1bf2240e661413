/* The chosen GPU's stream-ordered memory: its default pool, or one that the program has created. */
#pragma once

#include "buffer.h"

bool pool_create(void);
bool pool_destroy(void);
bool pool_set_threshold(uint64_t bytes);
bool pool_trim(void);
bool pool_describe(void);

/* Lets the chosen GPU's kernels reach another GPU's default pool. That GPU needs no context. */
bool pool_open_to_us(uint64_t owner);

/* Neither waits. */
bool pool_allocate(CUdeviceptr *address, uint64_t size);
bool pool_free(CUdeviceptr address);

/* Like span_queue_add(), but works on a temporary copy, as a framework's operators do. */
bool pool_queue_add(struct span span, uint64_t amount);
