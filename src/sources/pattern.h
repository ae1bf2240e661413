/*
 * A line of a log is nearly always an earlier one with other numbers in it. A pattern is learnt from a line that was
 * read with care. It then reads lines like that one in a single pass, eight bytes at a time, and refuses all others.
 */
#pragma once

#include "base/input.h"

/* Begins zeroed, and then matches nothing. */
struct pattern {
    struct buffer steps;
    size_t longest;     /* of the lines that it matches */
    const char *learnt; /* how far into its line */
};

/* To learn a line: begin, name in order the parts that may change, and end after its newline. The rest must not. */
void pattern_begin(struct pattern *pattern, const char *line);
void pattern_end(struct pattern *pattern, const char *end);

/* The size of the 12, 12.3 or 12,34 that `text` begins with, or 0 if it does not, or if other digits follow. */
size_t pattern_number_size(struct span text);

/* Such a number, which times `scale` goes into that slot. */
void pattern_number(struct pattern *pattern, struct span number, size_t slot, double scale);

/* Any bytes, but as many as these, for the caller to check. At most once. */
void pattern_text(struct pattern *pattern, struct span text);

/* The size of the input's next line, which is not taken, or 0 if it does not match. Slots may change even then. */
size_t pattern_match(const struct pattern *pattern, const struct input *input, double *slots, struct span *text);

void pattern_free(struct pattern *pattern);
