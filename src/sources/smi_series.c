/* The GPUs and processes of nvidia-smi's CSV, and their tracks. */
#include "base/numeral.h"
#include "sources/smi_reader.h"

#include <math.h>

#define UUID_SIZE (sizeof "GPU-01234567-89ab-cdef-0123-456789abcdef" - 1)

/* A process that has missed so many rounds is gone. They are looked for when so many more series have begun. */
#define GONE_ROUNDS 8
#define SWEEP_SERIES 1024

static size_t track_for(struct smi_table *table, enum gauge gauge)
{
    size_t track = 0;
    while (track < table->gauge_count && table->gauges[track] != gauge)
        track++;
    table->gauges[track] = gauge;
    table->gauge_count = greater(table->gauge_count, track + 1);
    return track;
}

void smi_plan_columns(struct smi_table *table)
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
        table->columns[table->column_count++] = (struct smi_column){layout->places[field], field, track, track < known};
        /* It gives two gauges, side by side. */
        if (field == SMI_REASONS)
            track_for(table, GAUGE_OVERHEATED);
        table->plain &= track == table->column_count - 1 && field != SMI_REASONS && field != SMI_FREE;
    }
}

/* 0 if unknown. */
static double fact_of(const struct smi_table *table, const struct csv_cell *cells, enum smi_field field)
{
    double value;
    bool known = smi_number(smi_cell_of(table, cells, field), field, table->layout.scales[field], &value);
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

static void note_facts(struct smi_reader *reader, const struct csv_cell *cells, struct subject *gpu)
{
    const struct smi_table *table = reader->table;
    double parts =
        fact_of(table, cells, SMI_FREE) ? fact_of(table, cells, SMI_FREE) + fact_of(table, cells, SMI_USED) : 0;
    gpu->memory =
        fmax(gpu->memory, fmax(fact_of(table, cells, SMI_TOTAL), smi_has(&table->layout, SMI_USED) ? parts : 0));
    gpu->power_limit = fmax(gpu->power_limit, fact_of(table, cells, SMI_POWER_LIMIT));
    gpu->top_clock = fmax(gpu->top_clock, fact_of(table, cells, SMI_TOP_CLOCK));
    reader->under_mig |= span_is(smi_cell_of(table, cells, SMI_MIG), "Enabled");
}

/* 1, or 0 if the row is damaged. */
static int find_subject(struct smi_reader *reader, const struct csv_cell *cells, struct subject **out,
                        struct error *err)
{
    struct smi_table *table = reader->table;
    struct usage *usage = reader->source->usage;
    struct gpu_label label = {smi_cell_of(table, cells, SMI_HOST), smi_cell_of(table, cells, SMI_UUID),
                              smi_cell_of(table, cells, SMI_BUS), smi_cell_of(table, cells, SMI_INDEX),
                              smi_cell_of(table, cells, SMI_MODEL)};
    struct span pid = smi_cell_of(table, cells, SMI_PID), command = smi_cell_of(table, cells, SMI_COMMAND);
    char index_text[12], pid_text[12];
    if (span_starts(label.index, "GPU-"))
        label = (struct gpu_label){label.host, label.index, label.bus, span_of(""), label.model};
    if (table->rounds.size > 1)
        label.index =
            (struct span){index_text, (size_t)snprintf(index_text, sizeof index_text, "%zu", table->position)};
    else if (!tidy_number(&label.index, index_text) || !tidy_number(&pid, pid_text))
        return 0;
    if (smi_names_gpus(&table->layout) && !label.uuid.size && !label.bus.size && !label.index.size)
        return 0;
    /* A UUID that has lost a part would be a GPU of its own. */
    table->has_whole_uuid |= label.uuid.size == UUID_SIZE;
    if (table->has_whole_uuid && label.uuid.size && label.uuid.size < UUID_SIZE && label.uuid.bytes[0] != '[')
        return 0;
    if (smi_has(&table->layout, SMI_PID) && !label.uuid.size && !label.bus.size && !label.index.size)
        label.index = span_of("?");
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

void smi_series_close(struct smi_series *series)
{
    feed_close(&series->feed);
    pattern_free(&series->pattern);
}

static void close_gone(struct smi_table *table)
{
    struct smi_series **open = BUFFER_ITEMS(&table->open, struct smi_series *);
    size_t count = BUFFER_COUNT(&table->open, struct smi_series *);
    if (!smi_has(&table->layout, SMI_PID) || count < 2 * table->swept + SWEEP_SERIES)
        return;
    table->swept = 0;
    for (size_t i = 0; i < count; i++) {
        if (open[i]->round + GONE_ROUNDS < table->round)
            smi_series_close(open[i]);
        else
            open[table->swept++] = open[i];
    }
    table->open.size = table->swept * sizeof(struct smi_series *);
}

static void open_series(struct smi_reader *reader, struct smi_series *series)
{
    struct smi_table *table = reader->table;
    struct source *source = reader->source;
    struct track *tracks[SMI_FIELD_COUNT];
    for (size_t i = 0; i < table->gauge_count; i++)
        tracks[i] = usage_track(source->usage, series->subject, table->gauges[i], 0, "");
    close_gone(table);
    series->feed = feed_open(source->usage, source->origin, tracks, table->gauge_count, table->period);
    *BUFFER_PUSH(&table->open, struct smi_series *) = series;
}

int smi_find_series(struct smi_reader *reader, const struct csv_cell *cells, struct smi_series **out, struct error *err)
{
    struct smi_table *table = reader->table;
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
        *out = BUFFER_ITEMS(&table->series, struct smi_series *)[json_integer_value(place)];
        if (!(*out)->feed)
            open_series(reader, *out);
        return 1;
    }
    struct subject *subject;
    int found = find_subject(reader, cells, &subject, err);
    if (found <= 0)
        return found;
    size_t count = BUFFER_COUNT(&table->series, struct smi_series *);
    if (count == USAGE_MOST_SUBJECTS)
        return source_too_many(source, err);
    *out = *BUFFER_PUSH(&table->series, struct smi_series *) =
        arena_allocate(reader->arena, 1, sizeof **out + (table->column_count + 1) * sizeof(double));
    (*out)->subject = subject;
    open_series(reader, *out);
    (*out)->position = table->position;
    (*out)->total = fact_of(table, cells, SMI_TOTAL);
    json_object_setn_new_nocheck(table->places, key->bytes, key->size, json_integer((json_int_t)count));
    return 1;
}
