/* Writes YAML for people to keep, which reads back as what it was given. */
#pragma once

#include "base/document.h"

/* With a blank line before each top-level map, and between the services. */
int emit_config(const struct item *root, struct buffer *out, struct error *err);

/* Whatever the text has in it, this is one line. */
void emit_comment(const char *text, struct buffer *out);
