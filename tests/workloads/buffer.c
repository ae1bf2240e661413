#include "buffer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "pattern.h"

enum { WORD_BYTES = sizeof(uint64_t), BLOCK_WORDS = BLOCK_BYTES / WORD_BYTES, READ_BYTES = 4 << 20 };

struct buffer buffers[MAX_BUFFERS];

static struct buffer *lookup(const char *name)
{
    for (size_t i = 0; i < MAX_BUFFERS; i++)
        if (buffers[i].style && !strcmp(buffers[i].name, name))
            return &buffers[i];
    return NULL;
}

struct buffer *buffer_new(const char *name, const struct style *style, uint64_t size)
{
    struct buffer *buffer = buffers;
    while (buffer < buffers + MAX_BUFFERS && buffer->style)
        buffer++;
    if (buffer == buffers + MAX_BUFFERS || lookup(name) || strlen(name) >= sizeof buffer->name) {
        record_failure("cannot add a buffer named '%s'", name);
        return NULL;
    }
    if (!size || size % WORD_BYTES) {
        record_failure("a size must be a positive multiple of %d", WORD_BYTES);
        return NULL;
    }
    *buffer = (struct buffer){.gpu = gpu, .size = size};
    buffer->added = calloc(buffer_blocks(buffer), sizeof *buffer->added);
    if (!buffer->added) {
        record_failure("no host memory for the model");
        return NULL;
    }
    snprintf(buffer->name, sizeof buffer->name, "%s", name);
    buffer->style = style;
    return buffer;
}

struct buffer *buffer_find(const char *name)
{
    struct buffer *buffer = lookup(name);
    if (!buffer)
        record_failure("no buffer is named '%s'", name);
    return buffer;
}

void buffer_forget(struct buffer *buffer)
{
    free(buffer->added);
    free(buffer->handles);
    *buffer = (struct buffer){0};
}

static const struct {
    const char *name;
    enum kernel fill;
} seeded_kinds[] = {
    [CONTENT_SEEDED] = {"seed", KERNEL_FILL},
    [CONTENT_BF16] = {"bf16", KERNEL_FILL_BF16},
    [CONTENT_FP16] = {"fp16", KERNEL_FILL_FP16},
};

bool buffer_expect(struct buffer *buffer, const char *kind, uint64_t value)
{
    size_t content = CONTENT_SEEDED;
    while (content < COUNT(seeded_kinds) && strcmp(kind, seeded_kinds[content].name) != 0)
        content++;
    if (content < COUNT(seeded_kinds)) {
        buffer->content = content;
        buffer->base = value;
    } else if (!strcmp(kind, "constant") && value <= UINT32_MAX) {
        buffer->content = CONTENT_CONSTANT;
        buffer->base = value << 32 | value;
    } else {
        return FAIL("contents are 'seed N', 'bf16 N', 'fp16 N' or 'constant N', the last of 32 bits");
    }
    memset(buffer->added, 0, buffer_blocks(buffer) * sizeof *buffer->added);
    buffer->patch_count = 0;
    return true;
}

bool buffer_fill(struct buffer *buffer, const char *kind, uint64_t value)
{
    if (!buffer_expect(buffer, kind, value))
        return false;
    bool queued;
    if (buffer->content != CONTENT_CONSTANT)
        queued = kernel_launch(seeded_kinds[buffer->content].fill, gpu->stream, buffer->address, buffer->size, value);
    else if (value == 0)
        queued = CU(cuMemsetD8Async, buffer->address, 0, buffer->size, gpu->stream);
    else
        queued = CU(cuMemsetD32Async, buffer->address, (unsigned)value, buffer->size / sizeof(uint32_t), gpu->stream);
    return queued && CU(cuStreamSynchronize, gpu->stream);
}

uint64_t buffer_blocks(const struct buffer *buffer)
{
    return howmany(buffer->size, BLOCK_BYTES);
}

struct span buffer_span(struct buffer *buffer, uint64_t first_block, uint64_t blocks)
{
    uint64_t offset = first_block * BLOCK_BYTES;
    return (struct span){buffer, offset, MIN(blocks * BLOCK_BYTES, buffer->size - offset)};
}

bool span_queue_add(struct span span, CUstream stream, uint64_t amount)
{
    return kernel_launch(KERNEL_ADD, stream, span.buffer->address + span.offset, span.size, amount);
}

void span_expect_add(struct span span, uint64_t amount)
{
    for (uint64_t done = 0; done < span.size; done += BLOCK_BYTES)
        span.buffer->added[(span.offset + done) / BLOCK_BYTES] += amount;
}

/* Turns `count` words, read from index `first` on, into their differences from the model. */
__attribute__((no_sanitize("address", "undefined"))) /* the checks would take most of a sanitized run's time */
static uint64_t
subtract_model(const struct buffer *buffer, uint64_t first, uint64_t count, uint64_t *words)
{
    for (size_t i = 0; i < buffer->patch_count; i++)
        if (buffer->patches[i].index - first < count)
            words[buffer->patches[i].index - first] -= buffer->patches[i].added;
    uint64_t base = buffer->base, any = 0;
    bool seeded = buffer->content == CONTENT_SEEDED, constant = buffer->content == CONTENT_CONSTANT;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t word = constant ? base
                        : seeded ? pattern_word(base, first + i)
                                 : weights_word(base, first + i, buffer->content == CONTENT_FP16);
        words[i] -= word + buffer->added[(first + i) / BLOCK_WORDS];
        any |= words[i];
    }
    return any;
}

static bool verify_piece(struct span piece, CUdeviceptr mapping, CUstream stream, uint64_t *words)
{
    if (!CU(cuMemcpyDtoHAsync, words, mapping + piece.offset, piece.size, stream) || !CU(cuStreamSynchronize, stream))
        return false;
    if (!subtract_model(piece.buffer, piece.offset / WORD_BYTES, piece.size / WORD_BYTES, words))
        return true;
    uint64_t wrong = 0;
    while (!words[wrong])
        wrong++;
    return FAIL("%s is wrong at byte %" PRIu64 ", by %#" PRIx64, piece.buffer->name, piece.offset + wrong * WORD_BYTES,
                words[wrong]);
}

bool span_verify(struct span span, CUstream stream)
{
    struct buffer *buffer = span.buffer;
    if (buffer->content == CONTENT_UNDEFINED)
        return FAIL("%s was never filled", buffer->name);
    uint64_t *words = malloc(MIN(span.size, READ_BYTES));
    bool ok = words || FAIL("no host memory to read into");
    for (uint64_t done = 0; ok && done < span.size; done += READ_BYTES) {
        struct span piece = {buffer, span.offset + done, MIN(span.size - done, READ_BYTES)};
        ok = verify_piece(piece, buffer->address, stream, words) &&
             (!buffer->alias || verify_piece(piece, buffer->alias, stream, words));
    }
    free(words);
    return ok;
}

static bool read_word(const struct buffer *buffer, uint64_t index, uint64_t *word)
{
    if (index >= buffer->size / WORD_BYTES)
        return FAIL("%s has no word %" PRIu64, buffer->name, index);
    return CU(cuStreamSynchronize, gpu->stream) &&
           CU(cuMemcpyDtoH, word, buffer->address + index * WORD_BYTES, sizeof *word);
}

static bool change_word(struct buffer *buffer, uint64_t index, uint64_t before, uint64_t after)
{
    if (buffer->patch_count == MAX_PATCHES)
        return FAIL("%s has had %d words changed already", buffer->name, MAX_PATCHES);
    buffer->patches[buffer->patch_count++] = (struct patch){index, after - before};
    /* A copy from pageable memory may return before it has landed. */
    return CU(cuMemcpyHtoD, buffer->address + index * WORD_BYTES, &after, sizeof after) &&
           CU(cuStreamSynchronize, NULL);
}

bool buffer_flip(struct buffer *buffer, uint64_t bit)
{
    uint64_t word;
    return read_word(buffer, bit / 64, &word) && change_word(buffer, bit / 64, word, word ^ UINT64_C(1) << bit % 64);
}

bool buffer_swap(struct buffer *buffer, uint64_t first_index, uint64_t second_index)
{
    uint64_t one, other;
    return read_word(buffer, first_index, &one) && read_word(buffer, second_index, &other) &&
           (one != other || FAIL("the words are equal")) && change_word(buffer, first_index, one, other) &&
           change_word(buffer, second_index, other, one);
}

static bool copy_by(const char *call, CUdeviceptr to, CUdeviceptr from, uint64_t size)
{
    if (!strcmp(call, "unified-async"))
        return CU(cuMemcpyAsync, to, from, size, gpu->stream);
    if (!strcmp(call, "device-async"))
        return CU(cuMemcpyDtoDAsync, to, from, size, gpu->stream);
    /* Between device addresses even these may return early, and our stream does not wait for theirs. */
    if (!strcmp(call, "unified"))
        return CU(cuCtxSynchronize) && CU(cuMemcpy, to, from, size) && CU(cuCtxSynchronize);
    if (!strcmp(call, "device"))
        return CU(cuCtxSynchronize) && CU(cuMemcpyDtoD, to, from, size) && CU(cuCtxSynchronize);
    return FAIL("unknown way to copy '%s'", call);
}

bool buffer_copy(struct buffer *to, const struct buffer *from, const char *call)
{
    if (to == from || to->size != from->size)
        return FAIL("a copy needs two buffers of one size");
    if (!copy_by(call, to->address, from->address, to->size))
        return false;
    to->content = from->content;
    to->base = from->base;
    to->patch_count = from->patch_count;
    memcpy(to->patches, from->patches, sizeof to->patches);
    memcpy(to->added, from->added, buffer_blocks(to) * sizeof *to->added);
    return true;
}
