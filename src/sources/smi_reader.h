/* The state of reading nvidia-smi's CSV, which smi_csv.c, smi_series.c and smi_rows.c share. */
#pragma once

#include "sources/pattern.h"
#include "sources/smi_rounds.h"
#include "sources/source.h"
#include "usage/feed.h"

#define SMI_MOST_TABLES 64

struct smi_series {
    struct subject *subject;
    struct feed *feed;           /* NULL while a process is gone */
    struct smi_series *follower; /* that of the row after its last */
    uint64_t round;              /* of its last row, from 1 */
    size_t position;
    double total; /* of memory */
    struct pattern pattern;
    double numbers[]; /* of its last row, for each column, and one for those that are passed over */
};

struct smi_column {
    size_t place;
    enum smi_field field;
    size_t track;
    bool shares_track; /* with an earlier column; the greater value counts */
};

struct smi_table {
    struct span header;
    struct smi_layout layout;
    struct smi_rounds rounds;
    size_t keys[SMI_PID - SMI_HOST + 1], key_count; /* the places that tell series apart */
    struct smi_column columns[SMI_FIELD_COUNT];
    size_t column_count;
    enum gauge gauges[SMI_FIELD_COUNT];
    size_t gauge_count;
    bool plain; /* each column is a gauge as it stands */

    json_t *places; /* in `series`, by key */
    struct buffer series;
    struct buffer open; /* those with a feed */
    size_t swept;       /* how many they were after the last sweep */
    bool has_whole_uuid;
    struct smi_series *last;
    size_t position; /* in the round, where that is all that tells GPUs apart */
    uint64_t round;
    int64_t period; /* with no clock */
};

struct smi_reader {
    struct source *source;
    struct arena *arena;
    struct smi_table *tables[SMI_MOST_TABLES], *table;
    size_t table_count;
    struct buffer split, key;
    int64_t time; /* the last, or 0 */
    char ending;  /* of the last good row */
    bool under_mig;
};

static inline bool smi_names_gpus(const struct smi_layout *layout)
{
    return smi_has(layout, SMI_UUID) || smi_has(layout, SMI_BUS) || smi_has(layout, SMI_INDEX);
}

static inline struct span smi_cell_of(const struct smi_table *table, const struct csv_cell *cells, enum smi_field field)
{
    return smi_has(&table->layout, field) ? cells[table->layout.places[field]].text : span_of("");
}

static inline void smi_pass_row(struct smi_table *table)
{
    table->position = table->position + 1 < table->rounds.size ? table->position + 1 : 0;
}

/* Settles which columns tell series apart, and which gauge each of the others gives. */
void smi_plan_columns(struct smi_table *table);

/* Counts its last readings, and frees what it needs only while its rows keep coming. */
void smi_series_close(struct smi_series *series);

/* Finds or makes that of a row: 1, or 0 if the row is damaged. */
int smi_find_series(struct smi_reader *reader, const struct csv_cell *cells, struct smi_series **out,
                    struct error *err);

/* 1, or 0 if the line is no row of the present table. */
int smi_read_row(struct smi_reader *reader, struct span line, struct error *err);

/* Takes lines from the input for as long as they match their patterns. */
int smi_read_expected_rows(struct smi_reader *reader, struct error *err);

/* Whether it has nothing but separators. */
bool smi_is_blank(struct span line);
