/* Numbers as people and spreadsheets write them, in any country. */
#pragma once

#include "base/buffer.h"

/* Reads all of `text` as a finite number whose decimal mark is `mark`, '.' or ','. Thousands may be set apart. */
bool numeral_parse(struct span text, char mark, double *value);
