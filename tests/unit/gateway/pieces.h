/* Cuts a text into pieces as a network might. Each is in memory of its own, so that a read beyond it is caught. */
#pragma once

#include "base/buffer.h"
#include "unit.h"

struct pieces {
    struct span rest;
    uint64_t *seed; /* NULL for one piece */
    struct span piece;
};

static inline bool pieces_next(struct pieces *pieces)
{
    free((char *)pieces->piece.bytes);
    if (!pieces->rest.size)
        return false;
    uint64_t *seed = pieces->seed;
    size_t size = lesser(pieces->rest.size, seed ? random_in(seed, 1, random_chance(seed, 70) ? 4 : 150) : SIZE_MAX);
    pieces->piece = (struct span){memcpy(must_calloc(size, 1), pieces->rest.bytes, size), size};
    pieces->rest = span_from(pieces->rest, size);
    return true;
}

/* The loop must run to its end. */
#define PIECES_EACH(name, text, seed) for (struct pieces name = {text, seed, {0}}; pieces_next(&name);)

#define RANDOM_OF(seed, array) (array)[random_in(seed, 0, COUNT(array) - 1)]

/* Overwrites, inserts or removes a byte. */
static inline void damage(uint64_t *seed, struct buffer *text, const char *likely)
{
    size_t at = random_in(seed, 0, text->size - 1);
    char byte = likely[random_in(seed, 0, strlen(likely) - 1)];
    if (random_chance(seed, 20))
        byte = (char)random_next(seed);
    if (random_chance(seed, 30)) {
        memmove(text->bytes + at, text->bytes + at + 1, --text->size - at);
        return;
    }
    if (random_chance(seed, 50)) {
        buffer_extend(text, 1);
        memmove(text->bytes + at + 1, text->bytes + at, text->size - 1 - at);
    }
    text->bytes[at] = byte;
}
