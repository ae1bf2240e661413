/* A report's lists of GPUs, holders and services, as words in rows and columns. */
#pragma once

#include "render/report/phrase.h"

#define MOST_COLUMNS 12

enum table_kind { TABLE_HOLDERS, TABLE_WORK, TABLE_QUALITY, TABLE_GPUS, TABLE_KINDS };

struct table {
    const char *id, *title;
    const char *rest; /* says what is left out; NULL if nothing is */
    size_t rows, count;
    /* Those of which nothing is known are left out. They are in the order of their importance. */
    struct table_column {
        const char *title;
        bool numeric;
        const char **cells; /* "-" where unknown */
    } columns[MOST_COLUMNS];
};

/* It has no rows if there is nothing to say. */
struct table table_make(const struct sheet *sheet, enum table_kind kind, size_t most_rows);
