/* Tables as lines of text. */
#pragma once

#include "render/status/tables.h"

struct terminal {
    size_t width; /* SIZE_MAX for a pipe, where nothing is left out or broken */
    bool unicode;
    struct buffer lines; /* each is a byte for its tone, and then terminated text */
};

/* Adds text as it is, in as many lines as the width demands. It must be tame. */
void terminal_add_text(struct terminal *terminal, enum tone tone, size_t indent, const char *text);

/* After an empty line, unless it is the first. An empty table adds nothing. */
void terminal_add_table(struct terminal *terminal, const struct table *table);
void terminal_add_status(struct terminal *terminal, const struct tables *tables);

/* Takes one from the lines. */
static inline struct span terminal_take_line(struct span *lines, enum tone *tone)
{
    *tone = (enum tone)((unsigned)(*lines->bytes - 'a') % TONE_COUNT);
    return span_from(span_take(lines, '\0'), 1);
}

void terminal_print(const struct terminal *terminal, FILE *out);
void terminal_free(struct terminal *terminal);
