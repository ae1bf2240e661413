/*
 * Finds the top-level members or items of a JSON text as it streams past, in constant memory and without decoding it.
 * It checks only the structure that it needs. Offsets count from the text's first byte.
 */
#pragma once

#include "base/buffer.h"

struct part {
    uint64_t start, key_end; /* of the key, with its quotes; in an array, both are `value` */
    uint64_t value, end;
};

struct outline {
    size_t most_parts; /* set by the caller */
    char kind;         /* '{' or '[' */
    bool complete, failed, too_many;
    struct buffer parts;

    uint64_t offset, depth;
    struct part part;
    unsigned phase;
    bool in_string, escaped;
};

void outline_feed(struct outline *outline, struct span text);

static inline bool outline_is(const struct outline *outline, char kind)
{
    return outline->complete && !outline->failed && outline->kind == kind;
}

static inline size_t outline_count(const struct outline *outline)
{
    return BUFFER_COUNT(&outline->parts, struct part);
}

static inline const struct part *outline_part(const struct outline *outline, size_t index)
{
    return BUFFER_ITEMS(&outline->parts, struct part) + index;
}

static inline void outline_free(struct outline *outline)
{
    buffer_free(&outline->parts);
}

/* For a text that is all in memory. */
struct outline outline_of(struct span text);

/* In such a text, the value of the first member with this key; its bytes are NULL if there is none. */
struct span outline_value(const struct outline *outline, struct span text, const char *key);

static inline struct span part_value(const struct part *part, struct span text)
{
    return (struct span){text.bytes + part->value, part->end - part->value};
}

/* Appends what a JSON string, with its quotes, stands for. False if it is not one. */
bool json_unquote(struct span quoted, struct buffer *out);

/* Appends the text as a JSON string. Bytes that are not UTF-8 become '?'. */
void json_quote(struct span text, struct buffer *out);
