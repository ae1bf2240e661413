/* A request's body: in memory while it is small and memory is plentiful, and otherwise in an unnamed file. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct body {
    uint64_t size;
    struct buffer memory;
    bool spooled;
    int file;
    uint64_t checked_to; /* the size up to which the disk is known to have room */

    /* Once it has been edited, it is sent as these pieces of itself and of `inserted`. */
    struct buffer pieces, inserted;
    uint64_t edited_size;
};

/* Both fail with EFBIG beyond `max_body`, and with ENOSPC if the disk lacks room; the second also with EMFILE. */
int body_expect(uint64_t size, struct error *err);
int body_add(struct body *body, struct span bytes, struct error *err);

void body_free(struct body *body);

/* Bytes as they were received, which are put in `space` if need be. Empty if they cannot be read. */
struct span body_view(const struct body *body, uint64_t start, uint64_t end, struct buffer *space);

/* The edited body is what these two have listed, in order. */
void body_keep(struct body *body, uint64_t start, uint64_t end);
void body_insert(struct body *body, struct span text);

static inline uint64_t body_length(const struct body *body)
{
    return body->pieces.size ? body->edited_size : body->size;
}

/* Appends up to `most` bytes of what is to be sent. False if the file cannot be read. */
bool body_copy(const struct body *body, uint64_t offset, size_t most, struct buffer *out);
