/*
 * The rows of nvidia-smi's CSV. They come in the same order in every round, so each is first tried against the pattern
 * of the series that came next last time. Only one that does not match is split and read cell by cell.
 */
#include "sources/smi_reader.h"

#include <errno.h>
#include <math.h>

/* Beyond so many series, their patterns would take more memory than they are worth. */
#define MOST_PATTERNS 20000

static bool read_numbers(const struct smi_table *table, const struct csv_cell *cells, double *numbers)
{
    for (size_t i = 0; i < table->column_count; i++) {
        enum smi_field field = table->columns[i].field;
        if (!smi_number(cells[table->columns[i].place].text, field, table->layout.scales[field], &numbers[i]))
            return false;
    }
    return true;
}

/* A number may change, unless it tells series apart. */
static void learn_cell(const struct smi_table *table, size_t place, struct span text, struct pattern *pattern)
{
    struct span number = {text.bytes, pattern_number_size(text)};
    size_t slot = 0;
    for (enum smi_field field = 0; field < SMI_BUSY && number.size; field++)
        number.size = table->layout.places[field] == place ? 0 : number.size;
    if (!number.size)
        return;
    while (slot < table->column_count && table->columns[slot].place != place)
        slot++;
    double scale = 1;
    if (slot < table->column_count)
        scale = smi_cell_scale(span_from(text, number.size), table->columns[slot].field,
                               table->layout.scales[table->columns[slot].field]);
    if (scale)
        pattern_number(pattern, number, slot, scale);
}

static void learn_row(const struct smi_reader *reader, struct span line, const struct csv_cell *cells, bool has_time,
                      struct pattern *pattern)
{
    const struct smi_table *table = reader->table;
    const struct input *input = reader->source->input;
    pattern_begin(pattern, line.bytes);
    if (smi_has(&table->layout, SMI_DATE) || BUFFER_COUNT(&table->open, struct smi_series *) > MOST_PATTERNS ||
        input->text.bytes[input->at - 1] != input->newline)
        return;
    for (size_t place = 0; place < table->layout.width; place++)
        if (place != table->layout.places[SMI_TIME])
            learn_cell(table, place, cells[place].text, pattern);
        else if (has_time)
            pattern_text(pattern, cells[place].text);
    pattern_end(pattern, input->text.bytes + input->at);
}

static void combine_numbers(const struct smi_table *table, const struct smi_series *series, double *values)
{
    values[0] = 1; /* a process's GAUGE_ALLOCATED, which has no column */
    for (size_t i = 0; i < table->column_count; i++) {
        const struct smi_column *column = &table->columns[i];
        double number = series->numbers[i], *value = &values[column->track];
        if (column->field == SMI_REASONS) {
            value[0] = isnan(number) ? number : ((unsigned)number & POWER_CAP_BITS) != 0;
            value[1] = isnan(number) ? number : ((unsigned)number & OVERHEATED_BITS) != 0;
        } else if (column->field == SMI_FREE) {
            *value = series->total - number;
        } else {
            *value = column->shares_track ? fmax(*value, number) : number;
        }
    }
}

static inline int count_row(struct smi_reader *reader, struct smi_series *series, struct error *err)
{
    struct smi_table *table = reader->table;
    table->last = series;
    table->round += series->round == table->round;
    series->round = table->round;
    smi_pass_row(table);
    int64_t time = reader->time;
    if (table->period && __builtin_mul_overflow(table->round - 1, table->period, &time))
        return error_set(err, ERANGE, "--period is too long for the rows of %s", reader->source->origin->name);
    double values[SMI_FIELD_COUNT];
    if (!table->plain)
        combine_numbers(table, series, values);
    feed_add(series->feed, time, table->plain ? series->numbers : values);
    reader->source->origin->rows++;
    return 1;
}

/* With the date, where that has a column of its own. */
static struct span time_text(struct smi_reader *reader, const struct csv_cell *cells)
{
    const struct smi_table *table = reader->table;
    struct span text = smi_cell_of(table, cells, SMI_TIME);
    if (!smi_has(&table->layout, SMI_DATE) || moment_read(&reader->source->moments, text, &(int64_t){0}))
        return text;
    reader->key.size = 0;
    buffer_add(&reader->key, smi_cell_of(table, cells, SMI_DATE));
    buffer_text(&reader->key, " ");
    buffer_add(&reader->key, text);
    return buffer_span(&reader->key);
}

/* Leaves the row's time in the reader, and its place in the round in the table. As source_time(). */
static inline int place_row(struct smi_reader *reader, struct span text, struct error *err)
{
    int64_t time;
    int found = reader->table->rounds.dateless ? source_time_of_day(reader->source, text, &time)
                                               : source_time(reader->source, text, &time, err);
    if (found <= 0)
        return found;
    if (llabs(time - reader->time) > reader->table->rounds.pause)
        reader->table->position = 0;
    reader->time = time;
    return 1;
}

/* A row with no time has the last that the log gave, or else is counted in rounds. */
static bool place_timeless_row(struct smi_reader *reader)
{
    struct smi_table *table = reader->table;
    if (reader->time || table->period)
        return true;
    if (!table->rounds.stamped && !table->rounds.glued)
        table->period = source_period(reader->source);
    return table->period;
}

int smi_read_expected_rows(struct smi_reader *reader, struct error *err)
{
    struct input *input = reader->source->input;
    struct smi_table *table = reader->table;
    for (struct smi_series *series = table->last; series && (series = series->follower);) {
        struct span time = {0};
        size_t size = pattern_match(&series->pattern, input, series->numbers, &time);
        int found = size && time.size ? place_row(reader, time, err) : size > 0;
        if (found <= 0 || series->position != table->position)
            return found;
        input->at += size;
        input->line++;
        if (count_row(reader, series, err) < 0)
            return -1;
    }
    return 0;
}

/* The cells, as many as the table has columns, or NULL. */
static const struct csv_cell *split_row(struct smi_reader *reader, struct span line, bool *has_time)
{
    const struct smi_table *table = reader->table;
    size_t count = csv_split(line, table->layout.separator, &reader->split), width = table->layout.width;
    *has_time = smi_has(&table->layout, SMI_TIME);
    if (count + 1 == width && table->rounds.glued) {
        buffer_extend(&reader->split, sizeof(struct csv_cell));
        memmove(reader->split.bytes + sizeof(struct csv_cell), reader->split.bytes, count++ * sizeof(struct csv_cell));
        *has_time = false;
    }
    const struct csv_cell *cells = BUFFER_ITEMS(&reader->split, struct csv_cell);
    while (count > width && !cells[count - 1].text.size)
        count--;
    return count == width ? cells : NULL;
}

/* A logger that is killed leaves half a number, which only the lack of its unit gives away. */
static bool is_cut_short(const struct smi_reader *reader, struct span line)
{
    char ending = line.bytes[line.size - 1];
    return line.bytes + line.size == reader->source->input->text.bytes + reader->source->input->text.size &&
           reader->ending && strchr("%BWz", reader->ending) && ending != reader->ending && ending != ']';
}

bool smi_is_blank(struct span line)
{
    while (line.size && line.bytes[0] && strchr(CSV_SEPARATORS " \"", line.bytes[0]))
        line = span_from(line, 1);
    return !line.size;
}

int smi_read_row(struct smi_reader *reader, struct span line, struct error *err)
{
    struct smi_table *table = reader->table;
    double numbers[SMI_FIELD_COUNT];
    bool has_time;
    const struct csv_cell *cells = split_row(reader, line, &has_time);
    if (!cells || smi_is_blank(line) || is_cut_short(reader, line) || !read_numbers(table, cells, numbers))
        return 0;
    struct smi_series *series = NULL;
    int found = has_time ? place_row(reader, time_text(reader, cells), err) : place_timeless_row(reader);
    if (found <= 0 || (found = smi_find_series(reader, cells, &series, err)) <= 0)
        return found;
    if (table->last)
        table->last->follower = series;
    if (series->round)
        learn_row(reader, line, cells, has_time, &series->pattern);
    memcpy(series->numbers, numbers, table->column_count * sizeof *numbers);
    reader->ending = line.bytes[line.size - 1];
    return count_row(reader, series, err);
}
