/* Lists of strings, and command lines as users type them. No shell is ever involved. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

/* What a web page gives for a space, when text is copied from it. */
#define NO_BREAK_SPACE "\u00a0"

struct words {
    size_t count;
    const char **items; /* ends with NULL, unless it is NULL itself */
};

void words_add(struct words *words, struct arena *arena, struct span word);
bool words_have(const struct words *words, struct span word);

/* Refuses what only a shell could do. Of `$`, it lets `${...}` pass, for text_expand(). */
int words_split(const char *text, struct arena *arena, struct words *words, struct error *err);

/* Appends the word so that words_split() gives it back. */
void word_quote(struct buffer *out, const char *word);

/* Appends `text` with each `${name}` replaced by `value`. */
void text_expand(struct buffer *out, const char *text, const char *name, const char *value);

/* The length of NAME if the word is NAME=value, and otherwise 0. */
size_t word_setting(const char *word);

/* How many characters must be changed, added, dropped or swapped to make one from the other, ignoring case. */
size_t text_distance(const char *a, const char *b);
