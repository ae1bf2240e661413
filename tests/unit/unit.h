/* What the unit tests share: cmocka, and random numbers that a seed reproduces. */
#pragma once

#include "base/random.h"
#include "base/util.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

#include <cmocka.h>

/* Defines a test that takes no state. */
#define TEST(name) static void name(__attribute__((unused)) void **state)

#define assert_contains(text, part)                      \
    do {                                                 \
        if (!strstr(text, part))                         \
            fail_msg("\"%s\" lacks \"%s\"", text, part); \
    } while (0)

static inline bool random_chance(uint64_t *seed, unsigned percent)
{
    return random_next(seed) % 100 < percent;
}

static inline void random_fill(uint64_t *seed, void *memory, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(uint64_t))
        memcpy((char *)memory + at, &(uint64_t){random_next(seed)}, lesser(size - at, sizeof(uint64_t)));
}

/* A private folder on disk, which is removed when the program ends. */
const char *scratch_dir(void);

/* Overwritten by the next call. */
const char *scratch_path(const char *name);
