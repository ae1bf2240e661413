/*
 * A log of `nvidia-smi --format=csv`, of GPUs (--query-gpu) or of their processes (--query-compute-apps).
 *
 * Each header begins a table, or goes back to one, so a loop may write both queries into one file. Within a table each
 * GPU or process is a series.
 */
#include "sources/smi_reader.h"

#include <errno.h>

static int begin_table(struct smi_reader *reader, struct span header, const struct smi_layout *layout,
                       struct error *err)
{
    struct source *source = reader->source;
    if (reader->table_count == SMI_MOST_TABLES)
        return error_set(err, E2BIG, "%s has over %d different headers", source->origin->name, SMI_MOST_TABLES);
    struct smi_table *table = arena_allocate(reader->arena, 1, sizeof *table);
    *table = (struct smi_table){.header = {arena_copy(reader->arena, header), header.size},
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
    smi_plan_columns(table);
    if (smi_names_gpus(layout) || smi_has(layout, SMI_PID))
        table->rounds.size = 1;
    if (smi_has(layout, SMI_PID) && reader->table_count == 1) {
        source->origin->format = "nvidia-smi CSV of processes";
        source->of_processes = true;
    }
    if (!smi_names_gpus(layout) && table->rounds.size > 1)
        source_note(source,
                    "It has no index or uuid; its rows come in rounds of %zu, which are read as that many GPUs.",
                    table->rounds.size);
    else if (!smi_names_gpus(layout))
        source_note(source, "It has no %s.",
                    smi_has(layout, SMI_PID) ? "gpu_uuid, so it does not say which GPU a process is on"
                                             : "index or uuid, so it is read as one GPU");
    return 0;
}

/* 1 if it is a header. */
static int read_header(struct smi_reader *reader, struct span line, struct error *err)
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

static int read_line(struct smi_reader *reader, struct span line, struct error *err)
{
    struct smi_table *table = reader->table;
    bool maybe_stamp = table && table->rounds.stamped && !smi_has(&table->layout, SMI_TIME);
    int found = maybe_stamp ? source_time(reader->source, span_trim(line), &reader->time, err) : 0;
    if (found) {
        table->position = 0;
        return found;
    }
    if (table && !span_same(line, table->header) && (found = smi_read_row(reader, line, err)))
        return found;
    if (smi_is_blank(line) || (found = read_header(reader, line, err)))
        return found;
    /* Above the first header, it is a title. */
    if (table && !moment_read(&(struct moments){0}, span_trim(line), &(int64_t){0})) {
        source_damaged(reader->source, reader->source->input->line);
        smi_pass_row(table);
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

static int begin_with_columns(struct smi_reader *reader, struct error *err)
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

/* As in "node1: 2025/06/13 00:27:52.195, ...", which would read as one machine with no clock. */
static bool has_machines_mixed(struct span head)
{
    struct span line;
    if (!smi_head_line(&head, &line))
        return false;
    struct span cell = span_take(&line, ','), machine = span_take(&cell, ' ');
    return machine.size > 1 && machine.bytes[machine.size - 1] == ':' &&
           (span_is(cell, "timestamp") || moment_parse(&(struct moments){0}, cell, &(int64_t){0}));
}

/* A log whose start was cut off has rows above its first header, and they are of that header. */
static int begin(struct smi_reader *reader, struct error *err)
{
    struct source *source = reader->source;
    struct span above = input_ahead(source->input), line;
    struct smi_layout layout, guessed;
    if (has_machines_mixed(above))
        return error_set(err, EINVAL,
                         "%s has a machine's name before each line, as from pdsh or clush; give each machine a file, "
                         "as with `dshbak -f -d logs <FILE`, and report on that folder",
                         source->origin->name);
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

static void reader_close(struct smi_reader *reader)
{
    for (size_t i = 0; i < reader->table_count; i++) {
        struct smi_table *table = reader->tables[i];
        for (size_t j = 0; j < BUFFER_COUNT(&table->open, struct smi_series *); j++)
            smi_series_close(BUFFER_ITEMS(&table->open, struct smi_series *)[j]);
        buffer_free(&table->open);
        buffer_free(&table->series);
        json_decref(table->places);
    }
    buffer_free(&reader->split);
    buffer_free(&reader->key);
    arena_drop(&reader->arena);
}

static void note_what_lacks(const struct smi_reader *reader)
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
    AUTO(reader_close) struct smi_reader reader = {.source = source, .arena = arena_create()};
    struct span line;
    int more = begin(&reader, err);
    while (more >= 0 && (more = input_line(source->input, &line, err)) > 0)
        if (line.size && (more = read_line(&reader, line, err)) > 0)
            more = smi_read_expected_rows(&reader, err);
    note_what_lacks(&reader);
    return more;
}

const struct format smi_csv_format = {"nvidia-smi CSV", judge, read_log};
