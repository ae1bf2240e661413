/*
 * A log of `nvidia-smi --format=csv`, of GPUs (--query-gpu) or of their processes (--query-compute-apps).
 *
 * Each header begins a table, or goes back to one, so a loop may write both queries into one file. Within a table each
 * GPU or process is a series. Rows come in the same order in every round, so the next is first tried against the
 * pattern of the series that came next last time.
 */
#include "base/numeral.h"
#include "sources/pattern.h"
#include "sources/smi_rounds.h"
#include "sources/source.h"
#include "usage/feed.h"

#include <errno.h>
#include <math.h>

#define MOST_TABLES 64

/* Beyond so many series, their patterns would take more memory than they are worth. */
#define MOST_PATTERNS 20000

struct series {
    struct feed *feed;
    struct series *follower; /* that of the row after its last */
    uint64_t round;          /* of its last row, from 1 */
    size_t position;
    double total; /* of memory */
    struct pattern pattern;
    double numbers[]; /* of its last row, for each column, and one for those that are passed over */
};

struct column {
    size_t place;
    enum smi_field field;
    size_t track;
    bool shares_track; /* with an earlier column; the greater value counts */
};

struct table {
    struct span header;
    struct smi_layout layout;
    struct smi_rounds rounds;
    size_t keys[SMI_PID - SMI_HOST + 1], key_count; /* the places that tell series apart */
    struct column columns[SMI_FIELD_COUNT];
    size_t column_count;
    enum gauge gauges[SMI_FIELD_COUNT];
    size_t gauge_count;
    bool plain; /* each column is a gauge as it stands */

    json_t *places; /* in `series`, by key */
    struct buffer series;
    struct series *last;
    size_t position; /* in the round, where that is all that tells GPUs apart */
    uint64_t round;
    int64_t period; /* with no clock */
};

struct reader {
    struct source *source;
    struct arena *arena;
    struct table *tables[MOST_TABLES], *table;
    size_t table_count;
    struct buffer split, key;
    int64_t time; /* the last, or 0 */
    char ending;  /* of the last good row */
    bool under_mig;
};

static size_t track_for(struct table *table, enum gauge gauge)
{
    size_t track = 0;
    while (track < table->gauge_count && table->gauges[track] != gauge)
        track++;
    table->gauges[track] = gauge;
    table->gauge_count = greater(table->gauge_count, track + 1);
    return track;
}

static void plan_columns(struct table *table)
{
    static const enum gauge gauges[SMI_FIELD_COUNT] = {
        [SMI_BUSY] = GAUGE_BUSY,
        [SMI_BANDWIDTH] = GAUGE_BANDWIDTH,
        [SMI_ENCODER] = GAUGE_VIDEO,
        [SMI_DECODER] = GAUGE_VIDEO,
        [SMI_USED] = GAUGE_MEMORY,
        [SMI_FREE] = GAUGE_MEMORY,
        [SMI_POWER] = GAUGE_POWER,
        [SMI_CLOCK] = GAUGE_CLOCK,
        [SMI_TEMPERATURE] = GAUGE_TEMPERATURE,
        [SMI_REASONS] = GAUGE_POWER_CAPPED,
        [SMI_POWER_CAP] = GAUGE_POWER_CAPPED,
        [SMI_SLOWDOWN] = GAUGE_OVERHEATED,
        [SMI_SOFT_THERMAL] = GAUGE_OVERHEATED,
        [SMI_HARD_THERMAL] = GAUGE_OVERHEATED,
        [SMI_POWER_BRAKE] = GAUGE_OVERHEATED,
    };
    const struct smi_layout *layout = &table->layout;
    for (enum smi_field field = SMI_HOST; field <= SMI_PID; field++)
        if (smi_has(layout, field))
            table->keys[table->key_count++] = layout->places[field];
    table->plain = !smi_has(layout, SMI_PID);
    if (smi_has(layout, SMI_PID))
        track_for(table, GAUGE_ALLOCATED);
    for (enum smi_field field = SMI_BUSY; field < SMI_FIELD_COUNT; field++) {
        if (!smi_has(layout, field) ||
            (field == SMI_FREE && (smi_has(layout, SMI_USED) || !smi_has(layout, SMI_TOTAL))))
            continue;
        size_t known = table->gauge_count, track = track_for(table, gauges[field]);
        table->columns[table->column_count++] = (struct column){layout->places[field], field, track, track < known};
        /* It gives two gauges, side by side. */
        if (field == SMI_REASONS)
            track_for(table, GAUGE_OVERHEATED);
        table->plain &= track == table->column_count - 1 && field != SMI_REASONS && field != SMI_FREE;
    }
}

static bool names_gpus(const struct smi_layout *layout)
{
    return smi_has(layout, SMI_UUID) || smi_has(layout, SMI_BUS) || smi_has(layout, SMI_INDEX);
}

static int begin_table(struct reader *reader, struct span header, const struct smi_layout *layout, struct error *err)
{
    struct source *source = reader->source;
    if (reader->table_count == MOST_TABLES)
        return error_set(err, E2BIG, "%s has over %d different headers", source->origin->name, MOST_TABLES);
    struct table *table = arena_allocate(reader->arena, 1, sizeof *table);
    *table = (struct table){.header = {arena_copy(reader->arena, header), header.size},
                            .layout = *layout,
                            .rounds = smi_rounds_find(input_ahead(source->input), layout),
                            .places = json_object(),
                            .round = 1};
    reader->table = reader->tables[reader->table_count++] = table;
    if (table->rounds.useless_time.size && !smi_has(layout, SMI_DATE)) {
        struct span sample = table->rounds.useless_time;
        source_note(source, "Its times are passed over: '%.*s' is not a whole date and time, or a count since 1970.",
                    (int)lesser(sample.size, 40), sample.bytes);
        table->layout.places[SMI_TIME] = SMI_ABSENT;
        table->rounds = smi_rounds_find(input_ahead(source->input), &table->layout);
    }
    plan_columns(table);
    if (names_gpus(layout) || smi_has(layout, SMI_PID))
        table->rounds.size = 1;
    if (smi_has(layout, SMI_PID) && reader->table_count == 1)
        source->origin->format = "nvidia-smi CSV of processes";
    if (!names_gpus(layout) && table->rounds.size > 1)
        source_note(source,
                    "It has no index or uuid; its rows come in rounds of %zu, which are read as that many GPUs.",
                    table->rounds.size);
    else if (!names_gpus(layout))
        source_note(source, "It has no %s, so it is read as one GPU.",
                    smi_has(layout, SMI_PID) ? "gpu_uuid" : "index or uuid");
    return 0;
}

static struct span cell_of(const struct table *table, const struct csv_cell *cells, enum smi_field field)
{
    return smi_has(&table->layout, field) ? cells[table->layout.places[field]].text : span_of("");
}

/* 0 if unknown. */
static double fact_of(const struct table *table, const struct csv_cell *cells, enum smi_field field)
{
    double value;
    bool known = smi_number(cell_of(table, cells, field), field, table->layout.scales[field], &value);
    return known && value > 0 && value < 1e13 ? value : 0;
}

/* Writes an index or a pid as nvidia-smi does. False if it is garbage. */
static bool tidy_number(struct span *text, char room[static 12])
{
    double number;
    if (!text->size || text->bytes[0] == '[')
        return true;
    *text = span_trim(span_from(*text, span_starts_like(*text, "gpu") ? 3 : span_starts(*text, "cuda:") ? 5 : 0));
    if ((!numeral_parse(*text, '.', &number) && !numeral_parse(*text, ',', &number)) || number < 0 ||
        number > INT32_MAX || number != floor(number))
        return false;
    *text = (struct span){room, (size_t)snprintf(room, 12, "%d", (int)number)};
    return true;
}

static void note_facts(struct reader *reader, const struct csv_cell *cells, struct subject *gpu)
{
    const struct table *table = reader->table;
    double parts =
        fact_of(table, cells, SMI_FREE) ? fact_of(table, cells, SMI_FREE) + fact_of(table, cells, SMI_USED) : 0;
    gpu->memory =
        fmax(gpu->memory, fmax(fact_of(table, cells, SMI_TOTAL), smi_has(&table->layout, SMI_USED) ? parts : 0));
    gpu->power_limit = fmax(gpu->power_limit, fact_of(table, cells, SMI_POWER_LIMIT));
    gpu->top_clock = fmax(gpu->top_clock, fact_of(table, cells, SMI_TOP_CLOCK));
    reader->under_mig |= span_is(cell_of(table, cells, SMI_MIG), "Enabled");
}

/* 1, or 0 if the row is damaged. */
static int find_subject(struct reader *reader, const struct csv_cell *cells, struct subject **out, struct error *err)
{
    const struct table *table = reader->table;
    struct usage *usage = reader->source->usage;
    struct gpu_label label = {cell_of(table, cells, SMI_HOST), cell_of(table, cells, SMI_UUID),
                              cell_of(table, cells, SMI_BUS), cell_of(table, cells, SMI_INDEX),
                              cell_of(table, cells, SMI_MODEL)};
    struct span pid = cell_of(table, cells, SMI_PID), command = cell_of(table, cells, SMI_COMMAND);
    char index_text[12], pid_text[12];
    if (span_starts(label.index, "GPU-"))
        label = (struct gpu_label){label.host, label.index, label.bus, span_of(""), label.model};
    if (table->rounds.size > 1)
        label.index =
            (struct span){index_text, (size_t)snprintf(index_text, sizeof index_text, "%zu", table->position)};
    else if (!tidy_number(&label.index, index_text) || !tidy_number(&pid, pid_text))
        return 0;
    if (names_gpus(&table->layout) && !label.uuid.size && !label.bus.size && !label.index.size)
        return 0;
    struct subject *gpu = *out = source_gpu(reader->source, &label, err);
    if (!gpu)
        return -1;
    note_facts(reader, cells, gpu);
    if (!smi_has(&table->layout, SMI_PID))
        return 1;
    if (!(*out = usage_subject(usage, SUBJECT_HOLDER, gpu, span_of(""), pid)))
        return source_too_many(reader->source, err);
    if (!(*out)->name && command.size && command.bytes[0] != '[')
        (*out)->name = arena_copy(usage->arena, command);
    return 1;
}

/* As find_subject(). */
static int find_series(struct reader *reader, const struct csv_cell *cells, struct series **out, struct error *err)
{
    struct table *table = reader->table;
    struct source *source = reader->source;
    struct buffer *key = &reader->key;
    key->size = 0;
    *buffer_extend(key, 1) = (char)table->position;
    for (size_t i = 0; i < table->key_count; i++) {
        buffer_add(key, cells[table->keys[i]].text);
        buffer_text(key, "\n");
    }
    const json_t *place = json_object_getn(table->places, key->bytes, key->size);
    if (place) {
        *out = BUFFER_ITEMS(&table->series, struct series *)[json_integer_value(place)];
        return 1;
    }
    struct subject *subject;
    int found = find_subject(reader, cells, &subject, err);
    if (found <= 0)
        return found;
    size_t count = BUFFER_COUNT(&table->series, struct series *);
    if (count == USAGE_MOST_SUBJECTS)
        return source_too_many(source, err);
    struct track *tracks[SMI_FIELD_COUNT];
    for (size_t i = 0; i < table->gauge_count; i++)
        tracks[i] = usage_track(source->usage, subject, table->gauges[i], 0, "");
    *out = *BUFFER_PUSH(&table->series, struct series *) =
        arena_allocate(reader->arena, 1, sizeof **out + (table->column_count + 1) * sizeof(double));
    (*out)->feed = feed_open(source->usage, source->origin, tracks, table->gauge_count, table->period);
    (*out)->position = table->position;
    (*out)->total = fact_of(table, cells, SMI_TOTAL);
    json_object_setn_new_nocheck(table->places, key->bytes, key->size, json_integer((json_int_t)count));
    return 1;
}

static bool read_numbers(const struct table *table, const struct csv_cell *cells, double *numbers)
{
    for (size_t i = 0; i < table->column_count; i++) {
        enum smi_field field = table->columns[i].field;
        if (!smi_number(cells[table->columns[i].place].text, field, table->layout.scales[field], &numbers[i]))
            return false;
    }
    return true;
}

/* A number may change, unless it tells series apart. */
static void learn_cell(const struct table *table, size_t place, struct span text, struct pattern *pattern)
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

static void learn_row(const struct reader *reader, struct span line, const struct csv_cell *cells, bool has_time,
                      struct pattern *pattern)
{
    const struct table *table = reader->table;
    const struct input *input = reader->source->input;
    pattern_begin(pattern, line.bytes);
    if (smi_has(&table->layout, SMI_DATE) || BUFFER_COUNT(&table->series, struct series *) > MOST_PATTERNS ||
        input->text.bytes[input->at - 1] != input->newline)
        return;
    for (size_t place = 0; place < table->layout.width; place++)
        if (place != table->layout.places[SMI_TIME])
            learn_cell(table, place, cells[place].text, pattern);
        else if (has_time)
            pattern_text(pattern, cells[place].text);
    pattern_end(pattern, input->text.bytes + input->at);
}

static void combine_numbers(const struct table *table, const struct series *series, double *values)
{
    values[0] = 1; /* a process's GAUGE_ALLOCATED, which has no column */
    for (size_t i = 0; i < table->column_count; i++) {
        const struct column *column = &table->columns[i];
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

static void pass_row(struct table *table)
{
    table->position = table->position + 1 < table->rounds.size ? table->position + 1 : 0;
}

static inline int count_row(struct reader *reader, struct series *series, struct error *err)
{
    struct table *table = reader->table;
    table->last = series;
    table->round += series->round == table->round;
    series->round = table->round;
    pass_row(table);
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
static struct span time_text(struct reader *reader, const struct csv_cell *cells)
{
    const struct table *table = reader->table;
    struct span text = cell_of(table, cells, SMI_TIME);
    if (!smi_has(&table->layout, SMI_DATE) || moment_read(&reader->source->moments, text, &(int64_t){0}))
        return text;
    reader->key.size = 0;
    buffer_add(&reader->key, cell_of(table, cells, SMI_DATE));
    buffer_text(&reader->key, " ");
    buffer_add(&reader->key, text);
    return buffer_span(&reader->key);
}

/* Leaves the row's time in the reader, and its place in the round in the table. As source_time(). */
static inline int place_row(struct reader *reader, struct span text, struct error *err)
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
static bool place_timeless_row(struct reader *reader)
{
    struct table *table = reader->table;
    if (reader->time || table->period)
        return true;
    if (!table->rounds.stamped && !table->rounds.glued)
        table->period = source_period(reader->source);
    return table->period;
}

/* As many as match their patterns. */
static int read_expected_rows(struct reader *reader, struct error *err)
{
    struct input *input = reader->source->input;
    struct table *table = reader->table;
    for (struct series *series = table->last; series && (series = series->follower);) {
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
static const struct csv_cell *split_row(struct reader *reader, struct span line, bool *has_time)
{
    const struct table *table = reader->table;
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
static bool is_cut_short(const struct reader *reader, struct span line)
{
    char ending = line.bytes[line.size - 1];
    return line.bytes + line.size == reader->source->input->text.bytes + reader->source->input->text.size &&
           reader->ending && strchr("%BWz", reader->ending) && ending != reader->ending && ending != ']';
}

static bool is_blank(struct span line)
{
    while (line.size && line.bytes[0] && strchr(CSV_SEPARATORS " \"", line.bytes[0]))
        line = span_from(line, 1);
    return !line.size;
}

/* 1, or 0 if the line is no row of the present table. */
static int read_row(struct reader *reader, struct span line, struct error *err)
{
    struct table *table = reader->table;
    double numbers[SMI_FIELD_COUNT];
    bool has_time;
    const struct csv_cell *cells = split_row(reader, line, &has_time);
    if (!cells || is_blank(line) || is_cut_short(reader, line) || !read_numbers(table, cells, numbers))
        return 0;
    struct series *series = NULL;
    int found = has_time ? place_row(reader, time_text(reader, cells), err) : place_timeless_row(reader);
    if (found <= 0 || (found = find_series(reader, cells, &series, err)) <= 0)
        return found;
    if (table->last)
        table->last->follower = series;
    if (series->round)
        learn_row(reader, line, cells, has_time, &series->pattern);
    memcpy(series->numbers, numbers, table->column_count * sizeof *numbers);
    reader->ending = line.bytes[line.size - 1];
    return count_row(reader, series, err);
}

/* 1 if it is a header. */
static int read_header(struct reader *reader, struct span line, struct error *err)
{
    struct smi_layout layout;
    for (size_t i = 0; i < reader->table_count; i++)
        if (span_same(line, reader->tables[i]->header)) {
            reader->table = reader->tables[i];
            reader->table->position = 0;
            reader->table->round += reader->table->period && smi_has(&reader->table->layout, SMI_PID);
            return 1;
        }
    if (!smi_layout_of_header(line, &layout))
        return 0;
    /* --columns stands in for a header that someone has made up. */
    if (reader->source->options->columns && !layout.genuine && reader->table)
        return 1;
    return begin_table(reader, line, &layout, err) < 0 ? -1 : 1;
}

static int read_line(struct reader *reader, struct span line, struct error *err)
{
    struct table *table = reader->table;
    bool maybe_stamp = table && table->rounds.stamped && !smi_has(&table->layout, SMI_TIME);
    int found = maybe_stamp ? source_time(reader->source, span_trim(line), &reader->time, err) : 0;
    if (found) {
        table->position = 0;
        return found;
    }
    if (table && !span_same(line, table->header) && (found = read_row(reader, line, err)))
        return found;
    if (is_blank(line) || (found = read_header(reader, line, err)))
        return found;
    /* Above the first header, it is a title. */
    if (table && !moment_read(&(struct moments){0}, span_trim(line), &(int64_t){0})) {
        source_damaged(reader->source, reader->source->input->line);
        pass_row(table);
    }
    return 0;
}

/* Leaves what is above it in `head`. */
static bool find_header(struct span *head, struct smi_layout *layout)
{
    struct span rest = *head, line;
    for (size_t lines = 0; lines < SMI_HEAD_LINES && smi_head_line(&rest, &line); lines++)
        if (smi_layout_of_header(line, layout)) {
            head->size = (size_t)(line.bytes - head->bytes);
            return true;
        }
    return false;
}

static enum likeness judge(struct span head)
{
    struct smi_layout layout;
    struct span above = head;
    if (find_header(&above, &layout))
        return layout.genuine ? LIKE_SURELY : LIKE_PERHAPS;
    return smi_layout_guess(head, &layout) == GUESS_FOREIGN ? LIKE_NOT : LIKE_PERHAPS;
}

static int begin_with_columns(struct reader *reader, struct error *err)
{
    const struct source *source = reader->source;
    struct smi_layout named, found;
    AUTO(input_close) struct input *names = NULL;
    struct span line, head = input_ahead(source->input);
    if (input_of_text("--columns", span_of(source->options->columns), &names, err) < 0 ||
        input_line(names, &line, err) < 0)
        return -1;
    if (!smi_layout_of_header(line, &named))
        return error_set(err, EINVAL,
                         "--columns names no reading; give what followed --query-gpu, such as "
                         "timestamp,index,utilization.gpu,memory.used");
    smi_layout_guess(head, &found);
    if (found.width != named.width && !(found.width + 1 == named.width && named.places[SMI_TIME] == 0))
        return error_set(err, EINVAL, "--columns names %zu columns, but %s has %zu; write - for one to pass over",
                         named.width, source->origin->name, found.width);
    named.separator = found.separator;
    return begin_table(reader, span_of("\n"), &named, err);
}

/* A log whose start was cut off has rows above its first header, and they are of that header. */
static int begin(struct reader *reader, struct error *err)
{
    struct source *source = reader->source;
    struct span above = input_ahead(source->input), line;
    struct smi_layout layout, guessed;
    bool has_header = find_header(&above, &layout);
    if (source->options->columns && !(has_header && layout.genuine))
        return begin_with_columns(reader, err);
    enum smi_guess guess = smi_layout_guess(above, &guessed);
    if (has_header) {
        struct span rest = span_from(input_ahead(source->input), above.size);
        bool rows_above = guess != GUESS_FOREIGN && guessed.width == layout.width;
        smi_head_line(&rest, &line);
        if (!rows_above && !smi_rounds_find(input_ahead(source->input), &layout).stamped)
            return 0;
        return begin_table(reader, line, &layout, err);
    }
    if (guess != GUESS_EVIDENT)
        return error_set(err, ENOENT,
                         "%s has no header that gpudoze knows, and its %zu columns could be several things; name "
                         "them as for --query-gpu, such as --columns timestamp,index,utilization.gpu,memory.used",
                         source->origin->name, guessed.width);
    AUTO(buffer_free) struct buffer names = {0};
    smi_layout_describe(&guessed, &names);
    source_note(source, "It has no header, and is read as if with --columns %s.", buffer_string(&names));
    return begin_table(reader, span_of("\n"), &guessed, err);
}

static void reader_close(struct reader *reader)
{
    for (size_t i = 0; i < reader->table_count; i++) {
        struct table *table = reader->tables[i];
        for (size_t j = 0; j < BUFFER_COUNT(&table->series, struct series *); j++) {
            struct series *series = BUFFER_ITEMS(&table->series, struct series *)[j];
            feed_close(&series->feed);
            pattern_free(&series->pattern);
        }
        buffer_free(&table->series);
        json_decref(table->places);
    }
    buffer_free(&reader->split);
    buffer_free(&reader->key);
    arena_drop(&reader->arena);
}

static void note_what_lacks(const struct reader *reader)
{
    bool of_gpus = false, has_busy = false;
    for (size_t i = 0; i < reader->table_count; i++) {
        of_gpus |= !smi_has(&reader->tables[i]->layout, SMI_PID);
        has_busy |= smi_has(&reader->tables[i]->layout, SMI_BUSY);
    }
    if (of_gpus && !has_busy)
        source_note(reader->source, "It has no utilisation; add utilization.gpu to --query-gpu.");
    if (reader->under_mig)
        source_note(reader->source, "Under MIG, nvidia-smi has no utilisation; dcgmi dmon and dcgm-exporter have.");
}

static int read_log(struct source *source, struct error *err)
{
    AUTO(reader_close) struct reader reader = {.source = source, .arena = arena_create()};
    struct span line;
    int more = begin(&reader, err);
    while (more >= 0 && (more = input_line(source->input, &line, err)) > 0)
        if (line.size && (more = read_line(&reader, line, err)) > 0)
            more = read_expected_rows(&reader, err);
    note_what_lacks(&reader);
    return more;
}

const struct format smi_csv_format = {"nvidia-smi CSV", judge, read_log};
