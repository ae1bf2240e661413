/* Which column of nvidia-smi's CSV is which: by a header, or else by what the cells look like. */
#pragma once

#include "base/csv.h"

#define SMI_ABSENT SIZE_MAX

/* How many lines at the start of a log are looked at before it is read. */
#define SMI_HEAD_LINES 400

/* Columns, in a log with no header. */
#define SMI_MOST_GUESSED 256

enum smi_field {
    SMI_TIME,
    SMI_DATE, /* where the time has none */
    SMI_HOST,
    SMI_UUID,
    SMI_BUS,
    SMI_INDEX,
    SMI_PID,
    SMI_MODEL,
    SMI_COMMAND,
    SMI_COUNT, /* of GPUs */
    SMI_MIG,
    SMI_TOTAL,
    SMI_POWER_LIMIT,
    SMI_TOP_CLOCK,

    /* These change from row to row. */
    SMI_BUSY,
    SMI_BANDWIDTH,
    SMI_ENCODER,
    SMI_DECODER,
    SMI_USED,
    SMI_FREE,
    SMI_POWER,
    SMI_CLOCK,
    SMI_TEMPERATURE,
    SMI_REASONS, /* for slowing down, as bits; the rest are each Active or Not Active */
    SMI_POWER_CAP,
    SMI_SLOWDOWN,
    SMI_SOFT_THERMAL,
    SMI_HARD_THERMAL,
    SMI_POWER_BRAKE,
    SMI_FIELD_COUNT,
};

struct smi_layout {
    char separator;
    size_t width;
    size_t places[SMI_FIELD_COUNT];
    double scales[SMI_FIELD_COUNT]; /* to the usage's unit, for a cell that names none */
    bool genuine;                   /* a column has a name that only nvidia-smi would give it */
};

static inline bool smi_has(const struct smi_layout *layout, enum smi_field field)
{
    return layout->places[field] != SMI_ABSENT;
}

/* With no column yet. */
struct smi_layout smi_layout_empty(char separator, size_t width);

/* Whether the line is a header that names a reading. It lies in an input's text, as for csv_split(). */
bool smi_layout_of_header(struct span line, struct smi_layout *layout);

/* To the usage's unit, by what follows a number: `scale` if that is nothing, and 0 if it is no unit of the field. */
double smi_cell_scale(struct span rest, enum smi_field field, double scale);

/* A cell's number in the usage's unit, or NAN if it says that it has none. False if it is garbage. */
bool smi_number(struct span text, enum smi_field field, double scale, double *value);

enum smi_guess { GUESS_FOREIGN, GUESS_UNCLEAR, GUESS_EVIDENT };

/* For a log with no header. Unless it is foreign, gives at least the separator and the width. */
enum smi_guess smi_layout_guess(struct span head, struct smi_layout *layout);

/* As --columns would name them. */
void smi_layout_describe(const struct smi_layout *layout, struct buffer *out);

/* Takes a line from the start of an input's text. False when none is left. */
bool smi_head_line(struct span *head, struct span *line);
