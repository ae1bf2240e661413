/* Small macros that every part uses. Header only, so the preload library can include it. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

/* Calls `function` with the address of the variable when it leaves scope. */
#define AUTO(function) __attribute__((cleanup(function)))

#define STEAL(pointer)                           \
    ({                                           \
        __typeof__(pointer) stolen_ = (pointer); \
        (pointer) = NULL;                        \
        stolen_;                                 \
    })

static inline uint64_t lesser(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t greater(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* a - b, or 0 where b is the larger. */
static inline uint64_t excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

static inline void fd_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static inline int fd_steal(int *fd)
{
    int stolen = *fd;
    *fd = -1;
    return stolen;
}

static inline void file_close(FILE **file)
{
    if (*file)
        fclose(*file);
}

static inline void memory_free(void *pointer)
{
    free(*(void **)pointer);
}

/* For small bookkeeping in gpudoze's own processes, which lose nothing by ending. Never in the preload library. */
static inline void *must_calloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        abort();
    return memory;
}

/* The same, for an array of `count` items that is to hold `capacity`. The new ones are zeroed. */
static inline void *must_grow(void *array, size_t count, size_t capacity, size_t size)
{
    void *grown = must_calloc(capacity, size);
    if (array)
        memcpy(grown, array, count * size);
    free(array);
    return grown;
}
