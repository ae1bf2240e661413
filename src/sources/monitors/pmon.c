/*
 * `nvidia-smi pmon`: in each round a row for each process, or a row of dashes for a GPU with none.
 *
 * A dash stands for an idle process, but also for any process under MIG, and nothing in the log says which a GPU is.
 * So dashes are entered as idle, and taken back at the end from each GPU that has never shown a number.
 */
#include "sources/monitors/columns.h"
#include "sources/monitors/monitors.h"

static const struct meaning meanings[] = {
    {"sm", GAUGE_BUSY, 1, 100},   {"mem", GAUGE_BANDWIDTH, 1, 100},
    {"enc", GAUGE_VIDEO, 1, 100}, {"dec", GAUGE_VIDEO, 1, 100},
    {"jpg", GAUGE_VIDEO, 1, 100}, {"ofa", GAUGE_VIDEO, 1, 100},
    {"fb", GAUGE_MEMORY, MIB, 1}, {0},
};

static const enum gauge shares[] = {GAUGE_BUSY, GAUGE_BANDWIDTH, GAUGE_VIDEO};

static bool is_header(const struct span *names, size_t count)
{
    return count > 3 && span_is(names[0], "gpu") && span_is(names[1], "pid") && span_is(names[2], "type") &&
           span_is(names[count - 1], "command");
}

static const struct dialect dialect = {is_header, meanings, .ends_in_text = true};

enum { GPU, PID, TYPE, FIRST_NUMBER };

/* In a device's marks. */
enum { HAS_PROCESSES = 1, HAS_NUMBERS = 2 };

struct reader {
    struct columns columns;
    const struct device *last; /* of the row before */
    uint64_t round;            /* that is being gathered */
    int64_t time;
    uint64_t damaged; /* lines, before the last row of the round before */
    uint64_t damaged_at_last;
    bool sees_processes; /* from a container it may not */
};

struct row {
    bool vacant, has_numbers;
    struct process process;
    double values[DEVICE_GAUGES];
};

static enum likeness judge(struct span head)
{
    return columns_judge(&dialect, head) ? LIKE_SURELY : LIKE_NOT;
}

static bool parse_row(const struct columns *columns, struct row *row)
{
    const struct span *fields = columns->fields;
    row->vacant = span_is(fields[PID], "-") && span_is(fields[TYPE], "-");
    row->has_numbers = false;
    if (!field_whole(fields[GPU], &(uint32_t){0}) ||
        (!row->vacant && !process_parse(fields[PID], fields[TYPE], fields[columns->count - 1], &row->process)))
        return false;
    values_clear(row->values, DEVICE_GAUGES);
    for (size_t i = FIRST_NUMBER; i + 1 < columns->count; i++) {
        double number = field_number(fields[i], "");
        if (isnan(number) && !span_is(fields[i], "-"))
            return false;
        bool is_share = columns->meanings[i] && columns->meanings[i]->gauge != GAUGE_MEMORY;
        row->has_numbers |= is_share && !isnan(number);
        columns_enter(columns, i, isnan(number) && (is_share || row->vacant) ? 0 : number, row->values);
    }
    row->process.busy = row->values[GAUGE_BUSY];
    row->process.memory = row->values[GAUGE_MEMORY];
    return true;
}

/* A GPU's figures are sums, which a lost row would falsify. */
static int end_round(struct reader *reader, struct error *err)
{
    struct recorder *recorder = &reader->columns.recorder;
    bool whole = recorder->source->origin->damaged == reader->damaged;
    DEVICES_EACH (gpu, recorder) {
        if (gpu->round != reader->round)
            continue;
        if (!whole || !reader->sees_processes)
            values_clear(gpu->values, DEVICE_GAUGES);
        else if (!gpu->processes.size)
            gpu->values[GAUGE_ALLOCATED] = 0;
        if (recorder_commit(recorder, gpu, reader->time, err) < 0)
            return -1;
    }
    reader->damaged = reader->damaged_at_last;
    return 0;
}

static bool is_listed_again(const struct reader *reader, const struct device *gpu, const struct row *row)
{
    if (gpu->round != reader->columns.round)
        return false;
    if (gpu != reader->last || row->vacant || !gpu->processes.size)
        return true;
    BUFFER_EACH (const struct process, listed, &gpu->processes)
        if (listed->pid == row->process.pid)
            return true;
    return false;
}

/* Processes are sampled one by one, so their shares can come to a little over the whole. */
static void add_values(struct device *gpu, const double *values, bool first)
{
    for (size_t i = 0; i < COUNT(shares); i++) {
        double *sum = &gpu->values[shares[i]], value = values[shares[i]] <= 1 ? values[shares[i]] : NAN;
        *sum = first ? value : *sum + value;
        *sum = *sum > 1 ? 1 : *sum;
    }
    gpu->values[GAUGE_MEMORY] = values[GAUGE_MEMORY] + (first ? 0 : gpu->values[GAUGE_MEMORY]);
}

static int add_row(struct reader *reader, const struct row *row, struct error *err)
{
    struct columns *columns = &reader->columns;
    struct origin *origin = columns->recorder.source->origin;
    struct device *gpu = recorder_gpu(&columns->recorder, &(struct gpu_label){.index = columns->fields[GPU]}, err);
    if (!gpu)
        return -1;
    if (!gpu->round && subject_track(gpu->subject, GAUGE_BUSY))
        gpu->marks |= HAS_NUMBERS;
    if (is_listed_again(reader, gpu, row) || (columns->clock && llabs(columns->time - reader->time) > SECOND / 2))
        columns_turn(columns);
    if (columns->round != reader->round) {
        if (reader->round && end_round(reader, err) < 0)
            return -1;
        reader->round = columns->round;
        reader->time = columns->time;
    }
    if (!row->vacant && !device_list(gpu, &row->process)) {
        columns_reject(columns);
        return 0;
    }
    add_values(gpu, row->values, gpu->round != reader->round);
    gpu->round = reader->round;
    gpu->marks |= (row->vacant ? 0 : HAS_PROCESSES) | (row->has_numbers && !row->vacant ? HAS_NUMBERS : 0);
    reader->sees_processes |= !row->vacant;
    reader->last = gpu;
    reader->damaged_at_last = origin->damaged;
    origin->rows++;
    return 0;
}

static void take_back_dashes(struct source *source, const struct subject *gpu)
{
    SUBJECTS_EACH (subject, source->usage)
        if (subject == gpu || (subject->kind == SUBJECT_HOLDER && subject->parent == gpu))
            for (size_t i = 0; i < COUNT(shares); i++)
                usage_forget(source->usage, subject, shares[i]);
    source_note(source, "Some GPU's processes show only dashes, as idle ones do and as all do under MIG; to tell "
                        "which, give a log of nvidia-smi dmon before it.");
}

static int finish(struct reader *reader, struct error *err)
{
    struct recorder *recorder = &reader->columns.recorder;
    struct source *source = recorder->source;
    if (reader->round && end_round(reader, err) < 0)
        return -1;
    AUTO(buffer_free) struct buffer doubtful = {0};
    DEVICES_EACH (gpu, recorder)
        if (gpu->marks == HAS_PROCESSES)
            *BUFFER_PUSH(&doubtful, struct subject *) = gpu->subject;
    recorder_close(recorder);
    for (size_t i = 0; i < BUFFER_COUNT(&doubtful, struct subject *); i++)
        take_back_dashes(source, BUFFER_ITEMS(&doubtful, struct subject *)[i]);
    if (!reader->sees_processes)
        source_note(source, "It lists no process, which in a container does not show that a GPU is free; record "
                            "nvidia-smi dmon too.");
    return 0;
}

/* So that the rounds before the first process count too. */
static bool shows_process(struct span head)
{
    return memmem(head.bytes, head.size, "  C  ", 5) || memmem(head.bytes, head.size, "  G  ", 5);
}

static int read_log(struct source *source, struct error *err)
{
    source->of_processes = true;
    struct reader reader = {.sees_processes = shows_process(input_ahead(source->input))};
    columns_open(&reader.columns, source, &dialect);
    int status;
    while ((status = columns_next(&reader.columns, err)) > 0) {
        struct row row;
        if (!parse_row(&reader.columns, &row))
            columns_reject(&reader.columns);
        else if ((status = add_row(&reader, &row, err)) < 0)
            break;
    }
    status = status < 0 ? -1 : finish(&reader, err);
    columns_close(&reader.columns);
    return status;
}

const struct format pmon_format = {"nvidia-smi pmon", judge, read_log};
