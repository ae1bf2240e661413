/* Text that came from a log or a user, made fit to show. */
#pragma once

#include "base/buffer.h"

/* Appends it, with '?' for each control character, each mark that reorders text, and each byte that is not UTF-8. */
void text_tame(struct buffer *out, struct span text);

/* How many columns of a terminal tame text takes. */
size_t text_width(struct span text);

/* As much of its start as fits in that many. */
struct span text_fit(struct span text, size_t columns);

/* Appends it, tamed. If it is too wide, "..." stands for its middle: names tend to differ at their ends. */
void text_shorten(struct buffer *out, struct span text, size_t columns);
