/* The words of a line, and numbers as NVIDIA's tools print them: plainly, so that anything else is damage. */
#pragma once

#include "base/buffer.h"

#include <math.h>

/* Commas are those of `--format csv`. */
static inline bool field_parts(char byte)
{
    return byte == ' ' || byte == '\t' || byte == ',';
}

/* Of the terminal's escape sequence, such as a colour, that `text` begins with; or 0. */
static inline size_t escape_size(struct span text)
{
    if (!span_starts(text, "\033[") && !span_starts(text, "\033("))
        return 0;
    size_t at = 2;
    while (at < text.size && text.bytes[at] >= '0' && text.bytes[at] < '@')
        at++;
    return at < text.size && text.bytes[at] >= '@' ? at + 1 : 0;
}

/* The next word, which is empty at the end. */
static inline struct span field_take(struct span *rest)
{
    const char *at = rest->bytes, *end = at + rest->size;
    while (at < end && field_parts(*at))
        at++;
    const char *start = at;
    while (at < end && !field_parts(*at))
        at++;
    *rest = (struct span){at, (size_t)(end - at)};
    return (struct span){start, (size_t)(at - start)};
}

/* Returns how many it has stored. If that is `most`, there may be more. */
static inline size_t fields_split(struct span line, struct span *fields, size_t most)
{
    size_t count = 0;
    while (count < most && (fields[count] = field_take(&line)).size)
        count++;
    return count;
}

static inline struct span fields_join(struct span first, struct span last)
{
    return (struct span){first.bytes, (size_t)(last.bytes - first.bytes) + last.size};
}

/* Digits, perhaps with a fraction. Leaves what follows them, such as a unit. NAN if there are none. */
static inline double field_take_number(struct span *rest)
{
    double number = 0, scale = 1;
    size_t at = 0;
    for (; at < rest->size && (unsigned)(rest->bytes[at] - '0') < 10; at++)
        number = 10 * number + (rest->bytes[at] - '0');
    if (at && at + 1 < rest->size && rest->bytes[at] == '.')
        for (at++; at < rest->size && (unsigned)(rest->bytes[at] - '0') < 10; at++) {
            number = 10 * number + (rest->bytes[at] - '0');
            scale *= 10;
        }
    *rest = span_from(*rest, at);
    return !at ? NAN : scale > 1 ? number / scale : number;
}

/* A number and then exactly `unit`; or else NAN. */
static inline double field_number(struct span field, const char *unit)
{
    double number = field_take_number(&field);
    return span_is(field, unit) ? number : NAN;
}

/* An index or a PID. */
static inline bool field_whole(struct span field, uint32_t *whole)
{
    double number = field_number(field, "");
    *whole = field.size <= 10 && number <= INT32_MAX ? (uint32_t)number : 0;
    return *whole == number;
}
