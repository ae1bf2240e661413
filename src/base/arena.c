#include "base/arena.h"

struct arena {
    size_t users;
    struct buffer blocks;
};

struct arena *arena_create(void)
{
    return arena_keep(must_calloc(1, sizeof(struct arena)));
}

struct arena *arena_keep(struct arena *arena)
{
    arena->users++;
    return arena;
}

void arena_drop(struct arena **dropped)
{
    struct arena *arena = STEAL(*dropped);
    if (!arena || --arena->users)
        return;
    for (size_t i = 0; i < BUFFER_COUNT(&arena->blocks, void *); i++)
        free(BUFFER_ITEMS(&arena->blocks, void *)[i]);
    buffer_free(&arena->blocks);
    free(arena);
}

void *arena_allocate(struct arena *arena, size_t count, size_t size)
{
    return *BUFFER_PUSH(&arena->blocks, void *) = must_calloc(count, size);
}

void *arena_grow(struct arena *arena, void *array, size_t count, size_t size)
{
    /* The array doubles whenever the count reaches a power of two. */
    if (count & (count - 1))
        return array;
    void *grown = arena_allocate(arena, 2 * count + 2, size);
    return count ? memcpy(grown, array, count * size) : grown;
}

char *arena_copy(struct arena *arena, struct span span)
{
    char *copy = arena_allocate(arena, span.size + 1, 1);
    return span.size ? memcpy(copy, span.bytes, span.size) : copy;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    AUTO(buffer_free) struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    return arena_copy(arena, buffer_span(&text));
}
