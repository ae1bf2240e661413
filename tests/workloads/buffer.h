/* Named device memory, with a model on the host of what it must hold.
 *
 * The model is a formula, not a copy: word i is the base pattern, plus what was added to its block, plus any patch.
 * Sums, unlike XOR, do not let two lost updates cancel out. */
#pragma once

#include "gpu.h"

enum { BLOCK_BYTES = 64 << 10, MAX_BUFFERS = 256, MAX_PATCHES = 64 };

struct buffer {
    char name[32];
    const struct style *style; /* null while the slot is free */
    struct gpu *gpu;
    CUdeviceptr address;
    CUdeviceptr alias; /* a second mapping of the same memory, or 0 */
    uint64_t size;

    /* Only where the program manages virtual memory itself. */
    uint64_t reserved, mapped;
    CUmemGenericAllocationHandle *handles;
    size_t handle_count;

    enum { CONTENT_UNDEFINED, CONTENT_CONSTANT, CONTENT_SEEDED, CONTENT_BF16, CONTENT_FP16 } content;
    uint64_t base;   /* the constant word, or the seed */
    uint64_t *added; /* for each block */
    struct patch {
        uint64_t index, added;
    } patches[MAX_PATCHES];
    size_t patch_count;
};

extern struct buffer buffers[MAX_BUFFERS];

/* Takes a slot on the chosen GPU; the style then gives it memory. */
struct buffer *buffer_new(const char *name, const struct style *style, uint64_t size);
struct buffer *buffer_find(const char *name);
void buffer_forget(struct buffer *buffer);

/* `kind` is "seed", "bf16", "fp16" or "constant" (32 bits, repeated). The first changes the model alone, the second
 * both sides. */
bool buffer_expect(struct buffer *buffer, const char *kind, uint64_t value);
bool buffer_fill(struct buffer *buffer, const char *kind, uint64_t value);

/* A run of whole blocks, of which the buffer's last may be short. Threads may work on separate spans at once. */
struct span {
    struct buffer *buffer;
    uint64_t offset, size;
};

uint64_t buffer_blocks(const struct buffer *buffer);
struct span buffer_span(struct buffer *buffer, uint64_t first_block, uint64_t blocks);

/* Adding to every word, on the device and in the model: two steps, since a captured launch runs later. */
bool span_queue_add(struct span span, CUstream stream, uint64_t amount);
void span_expect_add(struct span span, uint64_t amount);

/* Copies the span to the host and compares every byte with the model. */
bool span_verify(struct span span, CUstream stream);

/* Invert one bit, and exchange two words, with synchronous copies. */
bool buffer_flip(struct buffer *buffer, uint64_t bit);
bool buffer_swap(struct buffer *buffer, uint64_t first_index, uint64_t second_index);

/* `call` is "unified" or "device", which wait for the copy, or either with "-async", which queue it. */
bool buffer_copy(struct buffer *to, const struct buffer *from, const char *call);
