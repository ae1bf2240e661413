/*
 * Command lines. llama-swap drops the lines that begin with #, and has quotes and backslashes; no other sign means
 * anything to it. So a command is split by its rules and quoted again by ours, in the lines that the user gave it.
 */
#pragma once

#include "base/words.h"

struct command {
    struct words words;
    struct words gaps; /* the line breaks and comments before each word, and after the last */
};

bool line_is_comment(struct span line);

struct command command_split(const char *text, struct arena *arena);
void command_append(struct command *command, struct arena *arena, const char *word);
void command_remove(struct command *command, struct arena *arena, size_t index);
const char *command_join(const struct command *command, struct arena *arena);
