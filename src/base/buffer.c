#include "base/buffer.h"

bool span_has_like(struct span span, const char *text)
{
    for (size_t i = 0; i + strlen(text) <= span.size; i++)
        if ((span.bytes[i] | ' ') == (*text | ' ') && span_starts_like(span_from(span, i), text))
            return true;
    return false;
}

struct span span_trim(struct span span)
{
    while (span.size && (span.bytes[0] == ' ' || span.bytes[0] == '\t'))
        span = span_from(span, 1);
    while (span.size && (span.bytes[span.size - 1] == ' ' || span.bytes[span.size - 1] == '\t'))
        span.size--;
    return span;
}

struct span span_take(struct span *rest, char separator)
{
    const char *found = rest->size ? memchr(rest->bytes, separator, rest->size) : NULL;
    struct span taken = {rest->bytes, found ? (size_t)(found - rest->bytes) : rest->size};
    *rest = span_from(*rest, taken.size + (found != NULL));
    return taken;
}

void buffer_grow(struct buffer *buffer, size_t more)
{
    buffer->capacity = greater(greater(buffer->size + more + 1, 2 * buffer->capacity), 512);
    char *grown = realloc(buffer->bytes, buffer->capacity);
    if (!grown)
        abort();
    buffer->bytes = grown;
}

void buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments)
{
    AUTO(memory_free) char *text = NULL;
    int size = vasprintf(&text, format, arguments);
    if (size < 0)
        abort();
    buffer_add(buffer, (struct span){text, (size_t)size});
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(buffer, format, arguments);
    va_end(arguments);
}

/* Several times faster than printf(), and on the path of every request. */
void buffer_number(struct buffer *buffer, uint64_t number, unsigned base)
{
    char digits[64];
    size_t first = sizeof digits;
    do
        digits[--first] = "0123456789abcdef"[number % base];
    while (number /= base);
    buffer_add(buffer, (struct span){digits + first, sizeof digits - first});
}

void buffer_drop(struct buffer *buffer, size_t first_bytes)
{
    buffer->size -= first_bytes;
    if (buffer->size)
        memmove(buffer->bytes, buffer->bytes + first_bytes, buffer->size);
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}
