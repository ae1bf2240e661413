/* For tests of text: comparing lists of words, and making awkward strings. */
#pragma once

#include "base/words.h"
#include "unit.h"

/* `expected` has a | after each word but the last. */
static inline void assert_words(struct words words, const char *expected)
{
    AUTO(buffer_free) struct buffer text = {0};
    for (size_t i = 0; i < words.count; i++)
        buffer_printf(&text, "%s%s", i ? "|" : "", words.items[i]);
    assert_string_equal(buffer_string(&text), expected);
    assert_true(!words.items || !words.items[words.count]);
}

/* Up to `most` of the pieces, at random. */
static inline const char *random_text(uint64_t *seed, const char *const *pieces, size_t count, size_t most,
                                      struct arena *arena)
{
    AUTO(buffer_free) struct buffer text = {0};
    for (uint64_t left = random_in(seed, 0, most); left; left--)
        buffer_text(&text, pieces[random_in(seed, 0, count - 1)]);
    return arena_copy(arena, buffer_span(&text));
}
