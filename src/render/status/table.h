/* Tables that know no medium. terminal.h and page.h draw them. */
#pragma once

#include "base/arena.h"
#include "base/json.h"

#define MOST_COLUMNS 12

/* Of a row or a line. */
enum tone { TONE_PLAIN, TONE_ASLEEP, TONE_WAITING, TONE_BAD, TONE_HEADING, TONE_COUNT };

enum column_kind { COLUMN_TEXT, COLUMN_NUMBER, COLUMN_BAR, COLUMN_HISTORY };

struct column {
    const char *title;
    enum column_kind kind;
    unsigned rank; /* where room is short, the highest goes first, and 0 stays */
    bool optional; /* left out if no row has a value in it */
};

struct cell {
    bool known;
    union {
        const char *text;
        double share;
        const json_t *history; /* percentages, the latest last, and null where there is none */
    };
};

struct row {
    struct cell cells[MOST_COLUMNS];
    size_t cell_count, note_count;
    const char **notes;
    enum tone tone;
};

struct table {
    struct arena *arena;
    const char *title;
    const struct column *columns;
    size_t column_count, row_count;
    struct row *rows;
    const char *remark; /* follows the rows, or NULL */
};

/* The text lives as long as the table, and is tame. */
const char *table_text(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));

void table_add_row(struct table *table, enum tone tone);

/* These add to the last row. A cell's text is NULL if it is unknown. */
void table_add_cell(struct table *table, struct cell cell);
void table_add_text(struct table *table, const char *text);
void table_add_note(struct table *table, const char *text);

bool table_shows_column(const struct table *table, size_t column);
