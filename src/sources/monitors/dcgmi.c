/*
 * `dcgmi dmon`: a row for each entity in each round. A GPU instance follows its board, where that is listed. Compute
 * instances are parts of a GPU instance, and are passed over, as are switches and CPUs.
 */
#include "sources/monitors/columns.h"
#include "sources/monitors/monitors.h"

static const struct meaning meanings[] = {
    {"GPUTL", GAUGE_BUSY, 1, 100},
    {"GRACT", GAUGE_ENGINE, 1, 1},
    {"SMACT", GAUGE_SM, 1, 1},
    {"TENSO", GAUGE_TENSOR, 1, 1},
    {"MCUTL", GAUGE_BANDWIDTH, 1, 100},
    {"DRAMA", GAUGE_BANDWIDTH, 1, 1},
    {"ECUTL", GAUGE_VIDEO, 1, 100},
    {"DCUTL", GAUGE_VIDEO, 1, 100},
    {"FBUSD", GAUGE_MEMORY, MIB, 1},
    {"POWER", GAUGE_POWER, 1, 1},
    {"SMCLK", GAUGE_CLOCK, 1, 1},
    {"TMPTR", GAUGE_TEMPERATURE, 1, 1},
    {"PCIRX", GAUGE_LINK_IN, 1, 1},
    {"PCITX", GAUGE_LINK_OUT, 1, 1},
    {"RXTPT", GAUGE_LINK_IN, KIB, 1},
    {"TXTPT", GAUGE_LINK_OUT, KIB, 1},
    {0},
};

/* Columns that are no gauge as they stand. */
enum fact { MODEL, UUID, TOTAL, LIMIT, ENFORCED_LIMIT, TOP_CLOCK, REASONS, FACT_COUNT };
static const char *const fact_names[FACT_COUNT] = {"DVNAM", "UUID#", "FBTTL", "PMLMT", "EPLMT", "SMMAX", "DVCCTR"};

/* Version 1 has a column of bare indexes. */
static bool is_header(const struct span *names, size_t count)
{
    if (span_is(names[0], "Entity"))
        return true;
    for (size_t i = 1; i < count && span_is(names[0], "GPU"); i++)
        for (const struct meaning *meaning = meanings; meaning->name; meaning++)
            if (span_is(names[i], meaning->name))
                return true;
    return false;
}

static const struct dialect dialect = {is_header, meanings, .has_entities = true};

struct reader {
    struct columns columns;
    uint64_t layouts;
    size_t places[FACT_COUNT];
    struct device *board; /* the last that was listed */
};

static enum likeness judge(struct span head)
{
    return columns_judge(&dialect, head) ? LIKE_SURELY : LIKE_NOT;
}

/* DCGM's marks for a missing value are the top 16 of 32 bits, and all from 2^47. One too wide ends in dots. */
static bool parse_number(struct span field, double *number)
{
    *number = field_number(field, "");
    if ((*number >= 0x7ffffff0 && *number <= 0x7fffffff) || *number >= 0x1p47)
        *number = NAN;
    else if (isnan(*number))
        return span_is(field, "N/A") || span_ends(field, "...") || span_starts(field, "<<<");
    return true;
}

static bool parse_values(const struct reader *reader, double *values, double *facts)
{
    const struct columns *columns = &reader->columns;
    values_clear(values, DEVICE_GAUGES);
    values_clear(facts, FACT_COUNT);
    for (size_t i = 1; i < columns->count; i++) {
        double number = NAN;
        if (columns->meanings[i] && !parse_number(columns->fields[i], &number))
            return false;
        columns_enter(columns, i, number, values);
    }
    for (size_t i = TOTAL; i < FACT_COUNT; i++)
        if (reader->places[i] && !parse_number(columns->fields[reader->places[i]], &facts[i]))
            return false;
    if (facts[REASONS] < 0x10000) {
        values[GAUGE_POWER_CAPPED] = ((unsigned)facts[REASONS] & POWER_CAP_BITS) != 0;
        values[GAUGE_OVERHEATED] = ((unsigned)facts[REASONS] & OVERHEATED_BITS) != 0;
    }
    return true;
}

static struct span text_of(const struct reader *reader, enum fact fact)
{
    struct span text = reader->places[fact] ? reader->columns.fields[reader->places[fact]] : span_of("");
    return span_starts(text, "<<<") || span_is(text, "N/A") ? span_of("") : text;
}

static struct device *find_board(struct reader *reader, struct span index, const double *facts, struct error *err)
{
    struct gpu_label label = {.uuid = text_of(reader, UUID), .index = index, .model = text_of(reader, MODEL)};
    struct device *board = reader->board = recorder_gpu(&reader->columns.recorder, &label, err);
    if (board)
        device_limits(board, isnan(facts[ENFORCED_LIMIT]) ? facts[LIMIT] : facts[ENFORCED_LIMIT], facts[TOP_CLOCK]);
    return board;
}

/* Their numbers are the machine's, so one keeps its board even where that board's row is lost. */
static struct device *find_instance(struct reader *reader, struct span id, struct error *err)
{
    struct recorder *recorder = &reader->columns.recorder;
    struct device *known = reader->board ? recorder_find(recorder, reader->board, id) : NULL;
    if (known)
        return known;
    DEVICES_EACH (device, recorder)
        if (device->board && span_same(buffer_span(&device->key), id))
            return device;
    if (!reader->board) {
        source_note(recorder->source, "It does not say which GPU its MIG instances are on, so they count as equal "
                                      "parts of one; list the GPUs too, as with -i 0,i:0,i:1.");
        reader->board = recorder_gpu(recorder, &(struct gpu_label){.index = span_of("?")}, err);
    }
    return reader->board ? recorder_instance(recorder, reader->board, id, err) : NULL;
}

static bool is_other_entity(struct span kind)
{
    static const char *const kinds[] = {"GPU-CI", "vGPU", "Switch", "Link", "CPU", "Core", "ConnectX", "UNKNOWN"};
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (span_starts_like(kind, kinds[i]))
            return true;
    return false;
}

static int add_row(struct reader *reader, struct error *err)
{
    struct columns *columns = &reader->columns;
    struct span id = columns->fields[0], kind = span_is(columns->names[0], "GPU") ? span_of("GPU") : field_take(&id);
    bool is_board = span_is(kind, "GPU"), is_instance = span_is(kind, "GPU-I");
    double values[DEVICE_GAUGES], facts[FACT_COUNT];
    id = span_trim(id);
    if (!(is_board || is_instance) || !field_whole(id, &(uint32_t){0}) || !parse_values(reader, values, facts)) {
        if (!is_other_entity(kind))
            columns_reject(columns);
        return 0;
    }
    struct device *device = is_board ? find_board(reader, id, facts, err) : find_instance(reader, id, err);
    if (!device)
        return -1;
    device_size(device, facts[TOTAL] * MIB);
    /* Each instance repeats what is its board's. */
    if (is_instance)
        values_clear(values + GAUGE_POWER, DEVICE_GAUGES - GAUGE_POWER);
    return columns_commit(columns, device, values, err);
}

static int read_log(struct source *source, struct error *err)
{
    struct reader reader = {0};
    columns_open(&reader.columns, source, &dialect);
    int status;
    while ((status = columns_next(&reader.columns, err)) > 0) {
        for (size_t i = 0; i < FACT_COUNT && reader.layouts != reader.columns.layouts; i++)
            reader.places[i] = columns_place(&reader.columns, fact_names[i]);
        reader.layouts = reader.columns.layouts;
        if ((status = add_row(&reader, err)) < 0)
            break;
    }
    columns_close(&reader.columns);
    return status;
}

const struct format dcgmi_format = {"dcgmi dmon", judge, read_log};
