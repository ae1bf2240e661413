/*
 * Reads GPU telemetry of any known format into a usage. Each format is one file, and a line of the table in source.c.
 * The second half of this header is what their readers share.
 */
#pragma once

#include "base/input.h"
#include "base/moment.h"
#include "usage/usage.h"

/* All may be zero. */
struct source_options {
    const char *columns; /* --columns: the names of a log's columns, joined by commas */
    int64_t period;      /* --period: the time between readings that have no clock */
    const char *host;    /* --host: the machine of all logs that name none */
    bool machine_each;   /* each log of GPUs that names no machine is of another, whatever its format and dates */
    struct progress progress;
};

/* `place` is a file, a folder of them, a URL, or "-" for standard input. Adds an origin for each input. */
int sources_read(struct usage *usage, const char *place, const struct source_options *options, struct error *err);

/* How much the start of an input is like any known format. */
enum likeness { LIKE_NOT, LIKE_PERHAPS, LIKE_SURELY };
enum likeness sources_judge(struct span head);

/* As sources_read(), for an input that is open, and of which nothing has been taken. */
int sources_read_input(struct usage *usage, struct input *input, const struct source_options *options,
                       struct error *err);

/* After the last input. Only now is all that they hold in the usage. */
int sources_finish(struct usage *usage, struct error *err);

struct source {
    struct usage *usage;
    struct origin *origin; /* a reader counts its `rows`; an input with none is an error */
    const struct source_options *options;
    struct input *input;

    struct moments moments;
    int64_t last_wall_time, clock_shift;
    int64_t first_time, last_time; /* of those with a date, as of its first GPU and as of now; 0 if none */
    const char *machine, *model;   /* the latter of its first GPU */
    size_t machine_number;
    bool of_processes;
    uint64_t fingerprint; /* of its head */
};

struct format {
    const char *name;
    enum likeness (*judge)(struct span head); /* the first 128 KiB, which may end within a line */
    int (*read)(struct source *source, struct error *err);
};

/* Counts a line that is skipped. */
void source_damaged(struct source *source, uint64_t line);

/* Adds a sentence to the origin's note, unless it is there. */
void source_note(struct source *source, const char *format, ...) __attribute__((format(printf, 2, 3)));

/*
 * Reads all of `text` as a moment, or as a count since 1970: 1, or 0 if it is neither. Fails where day and month cannot
 * be told apart. Where a wall clock is put back for the winter, times run on.
 */
int source_time(struct source *source, struct span text, int64_t *time, struct error *err);

/* The same for a log whose times have no date. They are put on 2 January 1970 and the days after. */
bool source_time_of_day(struct source *source, struct span text, int64_t *time);

/* For a log with no clock, whose nth round of readings is at n times the result: --period, or else a second. */
int64_t source_period(struct source *source);

/* The error for a usage_subject() that gave NULL. */
int source_too_many(const struct source *source, struct error *err);

/* What a log says of a GPU. Any may be empty. */
struct gpu_label {
    struct span host, uuid, bus, index, model;
};

/*
 * Finds or makes the board, and fills in its host, index and model. Slow: call it once for each GPU. A MIG instance or
 * a holder is a usage_subject() with the board as its parent, and no host. NULL, with an error, if there are too many.
 */
struct subject *source_gpu(struct source *source, const struct gpu_label *label, struct error *err);

/* After its last line, so that the next log can be seen to continue it. */
void source_ended(const struct source *source);
