/* Pages that stand alone: they load nothing, and no text can become markup in them. */
#pragma once

#include "base/buffer.h"

/* Fit for between tags, and for an attribute in quotes. */
void html_text(struct buffer *out, struct span text);

/* The format is markup, and each %s is text, or NULL for none. It also knows %d, %zu, %.1f to %.9f, %.0f and %%. */
void html_printf(struct buffer *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Up to and with <body>, in the style of style.css. `policy` adds to a Content-Security-Policy that forbids all else.
 */
void html_begin(struct buffer *out, const char *title, const char *policy);
void html_end(struct buffer *out);
