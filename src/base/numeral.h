/* Numbers as people and spreadsheets write them, in any country. */
#pragma once

#include "base/buffer.h"

#include <endian.h>

/* Reads all of `text` as a finite number whose decimal mark is `mark`, '.' or ','. Thousands may be set apart. */
bool numeral_parse(struct span text, char mark, double *value);

/* Eight bytes, the first being the lowest, for reading their digits all at once. */
static inline uint64_t eight_bytes(const char *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return le64toh(word);
}
