/*
 * Rows under a header that begins with '#' and recurs, as dmon, pmon and dcgmi print them, each with its time.
 *
 * The time is that of the Date and Time columns; or one that `ts` has put before each line; or that of a line which
 * `date` has written, and a period for each round since. Once a row has lined up with the header, one that does not is
 * damaged: that is how a number which has lost digits shows.
 */
#pragma once

#include "sources/monitors/fields.h"
#include "sources/monitors/recorder.h"

#define MOST_COLUMNS 128

/* What a column of that name gives. Where several give one gauge, the greatest counts. */
struct meaning {
    const char *name;
    enum gauge gauge;
    double unit, parts; /* a value is multiplied by the one and divided by the other */
};

struct dialect {
    bool (*is_header)(const struct span *names, size_t count); /* from the column of the GPU on */
    const struct meaning *meanings;                            /* ends with a NULL name */
    bool ends_in_text;                                         /* its last column may have spaces */
    bool has_entities;                                         /* a row may begin with two words, and have text */
};

enum alignment { ALIGNED_NOT, ALIGNED_RIGHT, ALIGNED_LEFT };

struct columns {
    struct recorder recorder;
    const struct dialect *dialect;

    /* Of the header, from the column of the GPU on. `layouts` counts its changes. */
    struct buffer header;
    struct span names[MOST_COLUMNS];
    const struct meaning *meanings[MOST_COLUMNS];
    size_t count;
    uint64_t layouts;

    /* Of the row, one for each name. */
    const struct span *fields;
    uint64_t round; /* from 1 */

    struct span words[MOST_COLUMNS + 1];
    struct buffer untried, proven; /* the lines of a header that no row has fitted yet, and of the last that one has */
    struct buffer plain;           /* a line without its colours */
    uint64_t untried_line;
    size_t lead, stamp_words, last_size;
    enum alignment alignment;
    bool padded;
    enum { CLOCK_NONE, CLOCK_FULL, CLOCK_OF_DAY } clock;
    struct buffer stamp;
    int64_t time, period;
    bool dated; /* it has shown a date */
};

/* Whether `head` has a header of that dialect. */
bool columns_judge(const struct dialect *dialect, struct span head);

/* Takes the first header in the input's head, which may come after some rows. False if it has none. */
bool columns_open(struct columns *columns, struct source *source, const struct dialect *dialect);

/* For a log with no header: `names` as a header has them, from the column of the GPU on, or from a Date or Time. */
bool columns_assume(struct columns *columns, struct span names);

void columns_close(struct columns *columns);

/* The place of the column, or 0 if it has none. */
size_t columns_place(const struct columns *columns, const char *name);

/* 1 for a row with a field for each name, 0 at the end. Other lines are passed over, and counted if damaged. */
int columns_next(struct columns *columns, struct error *err);

/* Counts the row as damaged. */
void columns_reject(struct columns *columns);

/* Says that the row begins another round, which moves the time of a log with no clock. */
void columns_turn(struct columns *columns);

/* Enters the row's number in `values`, by its column's meaning if it has one. */
static inline void columns_enter(const struct columns *columns, size_t place, double number, double *values)
{
    const struct meaning *meaning = columns->meanings[place];
    if (!meaning)
        return;
    double value = number * meaning->unit / meaning->parts;
    if (!(values[meaning->gauge] >= value) && !isnan(value))
        values[meaning->gauge] = value;
}

/* Enters a row that is all there is of a device in its round. */
int columns_commit(struct columns *columns, struct device *device, const double *values, struct error *err);
