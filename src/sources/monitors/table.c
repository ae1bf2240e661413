/*
 * The table that plain `nvidia-smi` prints, once or in a loop: a date, a banner, two lines for each GPU, and then the
 * MIG devices and the processes. Whatever else has been written between tables is passed over.
 */
#include "sources/monitors/fields.h"
#include "sources/monitors/monitors.h"
#include "sources/monitors/recorder.h"

#define BANNER "| NVIDIA-SMI "
#define MOST_CELLS 4
#define MOST_WORDS 40

enum section { OUTSIDE, GPUS, INSTANCES, PROCESSES };

struct reader {
    struct recorder recorder;
    enum section section;
    bool in_body;  /* below the section's rule of '=' */
    bool skipping; /* this table has been counted as damaged */
    size_t width;  /* of that rule */
    bool lines_up[PROCESSES + 1];
    bool has_instances, has_types; /* among the columns of processes */

    bool clocked, stamped;
    int64_t stamp, time;
    uint64_t round;

    struct buffer name_line; /* a GPU's first, while its second is awaited */
};

static enum likeness judge(struct span head)
{
    return memmem(head.bytes, head.size, BANNER, strlen(BANNER)) ? LIKE_SURELY : LIKE_NOT;
}

/* Without the escape sequences of `clear`, and spaces. */
static struct span tidy(struct span line)
{
    while (escape_size(line))
        line = span_from(line, escape_size(line));
    return span_trim(line);
}

static bool is_date(struct span line)
{
    enum moment_kind kind = line.size < 64 ? moment_read(&(struct moments){0}, line, &(int64_t){0}) : MOMENT_NONE;
    return kind == MOMENT_WALL || kind == MOMENT_ABSOLUTE;
}

/* nvidia-smi dates each table itself, unless that line has been filtered out. */
static bool has_clock(struct span head, char newline)
{
    for (struct span before = {"", 0}; head.size;) {
        struct span line = span_take(&head, newline);
        line = tidy((struct span){line.bytes, line.size - span_ends(line, "\r")});
        if ((span_starts(line, "+--") || span_starts(line, BANNER)) && is_date(before))
            return true;
        before = line.size ? line : before;
    }
    return false;
}

static void reject(struct reader *reader)
{
    source_damaged(reader->recorder.source, reader->recorder.source->input->line);
    reader->name_line.size = 0;
}

static int end_table(struct reader *reader, struct error *err)
{
    if (reader->name_line.size)
        reject(reader);
    reader->section = OUTSIDE;
    return recorder_commit_lists(&reader->recorder, reader->round++, reader->time, err);
}

/* One whose date or top is lost cannot be placed in time. */
static void skip_table(struct reader *reader)
{
    if (!reader->skipping)
        reject(reader);
    reader->skipping = true;
}

static int begin_table(struct reader *reader, struct error *err)
{
    if (end_table(reader, err) < 0)
        return -1;
    reader->skipping = reader->in_body = false;
    if (reader->clocked && !reader->stamped) {
        skip_table(reader);
        return 0;
    }
    reader->time = reader->clocked ? reader->stamp : reader->time + reader->recorder.period;
    reader->stamped = false;
    reader->section = GPUS;
    return 0;
}

/* What lies between its bars. 0 if it does not end in one, or has too many. */
static size_t split_cells(struct span line, struct span *cells)
{
    struct span rest = span_from(line, 1);
    size_t count = 0;
    while (rest.size && count < MOST_CELLS)
        cells[count++] = span_take(&rest, '|');
    return !rest.size && span_ends(line, "|") ? count : 0;
}

/* N/A, ERR! and the like are NAN. */
static bool parse_reading(struct span word, const char *unit, double *value)
{
    *value = field_number(word, unit);
    return !isnan(*value) || span_is(word, "N/A") || span_is(word, "ERR!");
}

static bool parse_size(struct span word, double *bytes)
{
    bool parsed = parse_reading(word, span_ends(word, "MiB") ? "MiB" : "MB", bytes);
    *bytes *= MIB;
    return parsed;
}

/* "1835MiB / 46068MiB", after a percentage in old drivers; or words, such as "Not Supported". */
static bool parse_memory(struct span cell, double *used, double *total)
{
    struct span words[5];
    size_t count = fields_split(cell, words, COUNT(words));
    *used = *total = NAN;
    if (count == 3 || (count == 4 && span_ends(words[0], "%")))
        return span_is(words[count - 2], "/") && parse_size(words[count - 3], used) &&
               parse_size(words[count - 1], total) && !(*used > *total);
    return count && (span_is(words[0], "Not") || span_is(words[0], "Unknown") || span_is(words[0], "N/A") ||
                     span_is(words[0], "ERR!") || span_is(words[0], "Insufficient"));
}

/* "|   0  NVIDIA A40    On  |   00000000:31:00.0 Off |   0 |" */
static bool parse_label(struct span line, struct gpu_label *label)
{
    struct span cells[MOST_CELLS], words[MOST_WORDS];
    size_t count = split_cells(line, cells) == 3 ? fields_split(cells[0], words, COUNT(words)) : 0;
    if (count < 2 || !field_whole(words[0], &(uint32_t){0}))
        return false;
    struct span last = words[count - 1];
    count -= count > 2 && (span_is(last, "On") || span_is(last, "Off") || span_is(last, "WDDM") ||
                           span_is(last, "TCC") || span_is(last, "MCDM") || span_is(last, "N/A"));
    *label = (struct gpu_label){
        .index = words[0], .model = fields_join(words[1], words[count - 1]), .bus = field_take(&cells[1])};
    return span_is(label->bus, "N/A") || memchr(label->bus.bytes, ':', label->bus.size);
}

struct readings {
    double temperature, power, limit, used, total, busy;
};

/* "|  0%   38C    P0    97W /  300W |    1835MiB /  46068MiB |     29%      Default |" */
static bool parse_readings(const struct span *cells, struct readings *of)
{
    struct span words[7], busy = cells[2];
    return fields_split(cells[0], words, COUNT(words)) == 6 && parse_reading(words[1], "C", &of->temperature) &&
           parse_reading(words[3], "W", &of->power) && span_is(words[4], "/") &&
           parse_reading(words[5], "W", &of->limit) && parse_memory(cells[1], &of->used, &of->total) &&
           parse_reading(field_take(&busy), "%", &of->busy);
}

/* The add_ functions give 0 for a damaged line. */
static int add_gpu(struct reader *reader, const struct readings *readings, struct error *err)
{
    struct gpu_label label;
    if (!reader->name_line.size || !parse_label(buffer_span(&reader->name_line), &label))
        return 0;
    reader->name_line.size = 0;
    struct device *gpu = recorder_gpu(&reader->recorder, &label, err);
    if (!gpu)
        return -1;
    if (gpu->round == reader->round) {
        skip_table(reader);
        return end_table(reader, err) < 0 ? -1 : 1;
    }
    gpu->round = reader->round;
    gpu->marks = 0;
    gpu->values[GAUGE_BUSY] = readings->busy / 100;
    gpu->values[GAUGE_MEMORY] = readings->used;
    gpu->values[GAUGE_POWER] = readings->power;
    gpu->values[GAUGE_TEMPERATURE] = readings->temperature;
    device_size(gpu, readings->total);
    device_limits(gpu, readings->limit, NAN);
    reader->recorder.source->origin->rows++;
    return 1;
}

static int add_gpu_line(struct reader *reader, struct span line, struct error *err)
{
    struct span cells[MOST_CELLS];
    struct readings readings;
    if (split_cells(line, cells) != 3)
        return 0;
    if (!span_trim(cells[0]).size)
        return !reader->name_line.size;
    if (reader->name_line.size && parse_readings(cells, &readings))
        return add_gpu(reader, &readings, err);
    if (!parse_label(line, &(struct gpu_label){0}))
        return 0;
    if (reader->name_line.size)
        reject(reader);
    buffer_add(&reader->name_line, line);
    return 1;
}

static struct device *find_listed(struct reader *reader, const struct device *board, struct span id)
{
    struct device *device = recorder_find(&reader->recorder, board, id);
    return device && device->round == reader->round ? device : NULL;
}

/* "|  0    2   0   0  |  11091MiB / 40448MiB  | 60   0 | ... |", once for each of its compute instances. */
static int add_instance(struct reader *reader, struct span line, struct error *err)
{
    struct span cells[MOST_CELLS], words[5];
    size_t cell_count = split_cells(line, cells), count = cell_count ? fields_split(cells[0], words, COUNT(words)) : 0;
    if (cell_count && (!count || span_is(words[0], "No")))
        return 1;
    double used = NAN, total = NAN;
    if (cell_count < 3 || count != 4 || !field_whole(words[1], &(uint32_t){0}) ||
        (span_trim(cells[1]).size && !parse_memory(cells[1], &used, &total)))
        return 0;
    struct device *board = find_listed(reader, NULL, words[0]);
    if (!board)
        return 0;
    return recorder_split(&reader->recorder, board, words[1], used, total, err) < 0 ? -1 : 1;
}

/* "|    0   N/A  N/A    851083      C   /opt/bin/python    1826MiB |" */
static int add_process(struct reader *reader, struct span line)
{
    struct span words[MOST_WORDS];
    size_t count = line.size > 1 ? fields_split((struct span){line.bytes + 1, line.size - 2}, words, COUNT(words)) : 0;
    if (!span_ends(line, "|") || count < 3)
        return 0;
    if (span_is(words[0], "No") || span_is(words[1], "Not"))
        return 1;
    size_t pid = reader->has_instances ? 3 : 1, name = pid + 1 + reader->has_types;
    struct process process;
    if (count <= name ||
        !process_parse(words[pid], reader->has_types ? words[pid + 1] : span_of(""),
                       count > name + 1 ? fields_join(words[name], words[count - 2]) : span_of(""), &process) ||
        !parse_size(words[count - 1], &process.memory))
        return 0;
    struct device *device = find_listed(reader, NULL, words[0]);
    if (device && device->marks == DEVICE_SPLIT && reader->has_instances)
        device = find_listed(reader, device, words[1]);
    return device && device_list(device, &process);
}

/* Once a line has been as wide as its rule, one that is not has lost or gained something. A long PID widens its own. */
static bool is_whole(struct reader *reader, struct span line)
{
    bool fits = line.size == reader->width;
    reader->lines_up[reader->section] |= fits;
    for (size_t i = 0; !fits && reader->section == PROCESSES && i < line.size; i++)
        fits = line.bytes[i] & 0x80;
    return fits || !reader->lines_up[reader->section] ||
           (reader->section == PROCESSES && line.size > reader->width && line.size <= reader->width + 2);
}

static bool take_heading(struct reader *reader, struct span line)
{
    bool processes = span_starts(line, "| Processes:") || span_starts(line, "| Compute processes:");
    if (processes || span_starts(line, "| MIG devices:")) {
        reader->section = processes ? PROCESSES : INSTANCES;
        reader->in_body = false;
    } else if (span_starts(line, "|==")) {
        reader->in_body = true;
        reader->width = line.size;
    } else if (reader->in_body) {
        return span_starts(line, "|--");
    } else if (reader->section == PROCESSES && memmem(line.bytes, line.size, " PID ", 5)) {
        reader->has_instances = memmem(line.bytes, line.size, " GI ", 4);
        reader->has_types = memmem(line.bytes, line.size, " Type ", 6);
    } else if (memmem(line.bytes, line.size, "MiB ", 4)) {
        reject(reader);
    }
    return true;
}

static int take_text(struct reader *reader, struct span line, struct error *err)
{
    if (!is_date(line)) {
        if (reader->section && span_ends(line, "|"))
            reject(reader);
        return 0;
    }
    reader->stamped = true;
    return end_table(reader, err) < 0 ? -1 : source_time(reader->recorder.source, line, &reader->stamp, err);
}

static int take_line(struct reader *reader, struct span line, struct error *err)
{
    if (span_starts(line, "+-") && span_ends(line, "+")) {
        if (reader->name_line.size)
            reject(reader);
        return reader->section == PROCESSES && reader->in_body ? end_table(reader, err) : 0;
    }
    if (!span_starts(line, "|"))
        return line.size ? take_text(reader, line, err) : 0;
    if (span_starts(line, BANNER))
        return begin_table(reader, err);
    if (!reader->section) {
        if (memmem(line.bytes, line.size, "MiB ", 4))
            skip_table(reader);
        return 0;
    }
    if (take_heading(reader, line))
        return 0;
    int added = !is_whole(reader, line)        ? 0
                : reader->section == GPUS      ? add_gpu_line(reader, line, err)
                : reader->section == INSTANCES ? add_instance(reader, line, err)
                                               : add_process(reader, line);
    if (!added)
        reject(reader);
    return added;
}

static void reader_close(struct reader *reader)
{
    recorder_close(&reader->recorder);
    buffer_free(&reader->name_line);
}

static int read_log(struct source *source, struct error *err)
{
    AUTO(reader_close)
    struct reader reader = {.recorder = {.source = source},
                            .round = 1,
                            .clocked = has_clock(input_ahead(source->input), source->input->newline)};
    reader.recorder.period = reader.clocked ? 0 : source_period(source);
    reader.time = -reader.recorder.period;
    struct span line;
    int status;
    while ((status = input_line(source->input, &line, err)) > 0)
        if (take_line(&reader, tidy(line), err) < 0)
            return -1;
    return status < 0 ? -1 : end_table(&reader, err);
}

const struct format smi_table_format = {"nvidia-smi table", judge, read_log};
