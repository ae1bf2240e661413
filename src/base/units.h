/* Sizes and durations as users type and read them. Sizes are always binary. */
#pragma once

#include "base/error.h"

#include <stdint.h>

int size_parse(const char *text, uint64_t *bytes, struct error *err);
int duration_parse(const char *text, int64_t *duration, struct error *err);

/* The text lives until the end of the enclosing block. */
#define size_text(bytes) size_format((char[32]){0}, bytes)
#define duration_text(duration) duration_format((char[32]){0}, duration)

const char *size_format(char text[static 32], uint64_t bytes);
const char *duration_format(char text[static 32], int64_t duration);
