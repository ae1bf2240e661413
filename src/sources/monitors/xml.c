/*
 * `nvidia-smi -q -x`, once or in a loop.
 *
 * A log is many documents, of which some are cut short, so expat is given each <gpu> by itself and damage costs only
 * that one. It never sees a DOCTYPE: no entity can be declared, and nothing is fetched.
 */
#include "sources/monitors/fields.h"
#include "sources/monitors/monitors.h"
#include "sources/monitors/recorder.h"

#include <expat.h>

#define ROOT "<nvidia_smi_log"
#define LONGEST_GPU (4 * MIB)
#define LONGEST_TAG 256
#define MOST_PARTS 16384
#define DEEPEST 8

/* An element's place. The first are where a gauge's value goes. */
enum place {
    TOTAL = DEVICE_GAUGES,
    POWER_NOW,
    LIMIT,
    ENFORCED_LIMIT,
    TOP_CLOCK,
    NUMBER_COUNT,
    MODEL = NUMBER_COUNT,
    UUID,
    BUS,
    INSTANCE_ID,
    PID,
    TYPE,
    COMMAND,
    TEXT_END,
    TOP = TEXT_END,
    GPU,
    PCI,
    REASONS,
    MEMORY,
    UTILISATION,
    TEMPERATURE,
    POWER,
    CLOCKS,
    TOP_CLOCKS,
    INSTANCES,
    INSTANCE,
    PROCESSES,
    PROCESS,
};

#define REASON(name, gauge)                                     \
    {REASONS, "clocks_event_reason_" name, .place = gauge},     \
    {                                                           \
        REASONS, "clocks_throttle_reason_" name, .place = gauge \
    }

/* In the order of their parents. Where several give one number, the greatest counts. */
static const struct element {
    int parent;
    const char *name;
    int place;
    const char *unit;
    double scale; /* 0 for a percentage */
} elements[] = {
    {TOP, "gpu", .place = GPU},
    {GPU, "product_name", .place = MODEL},
    {GPU, "uuid", .place = UUID},
    {GPU, "mig_devices", .place = INSTANCES},
    {GPU, "pci", .place = PCI},
    {GPU, "clocks_event_reasons", .place = REASONS},
    {GPU, "clocks_throttle_reasons", .place = REASONS},
    {GPU, "fb_memory_usage", .place = MEMORY},
    {GPU, "memory_usage", .place = MEMORY},
    {GPU, "utilization", .place = UTILISATION},
    {GPU, "temperature", .place = TEMPERATURE},
    {GPU, "gpu_power_readings", .place = POWER},
    {GPU, "power_readings", .place = POWER},
    {GPU, "clocks", .place = CLOCKS},
    {GPU, "max_clocks", .place = TOP_CLOCKS},
    {GPU, "processes", .place = PROCESSES},
    {GPU, "compute_processes", .place = PROCESSES},
    {PCI, "rx_util", GAUGE_LINK_IN, "KB/s", KIB},
    {PCI, "tx_util", GAUGE_LINK_OUT, "KB/s", KIB},
    REASON("sw_power_cap", GAUGE_POWER_CAPPED),
    REASON("hw_slowdown", GAUGE_OVERHEATED),
    REASON("hw_thermal_slowdown", GAUGE_OVERHEATED),
    REASON("hw_power_brake_slowdown", GAUGE_OVERHEATED),
    REASON("sw_thermal_slowdown", GAUGE_OVERHEATED),
    {MEMORY, "total", TOTAL, "MiB", MIB},
    {MEMORY, "used", GAUGE_MEMORY, "MiB", MIB},
    {UTILISATION, "gpu_util", GAUGE_BUSY, "%", 0},
    {UTILISATION, "memory_util", GAUGE_BANDWIDTH, "%", 0},
    {UTILISATION, "encoder_util", GAUGE_VIDEO, "%", 0},
    {UTILISATION, "decoder_util", GAUGE_VIDEO, "%", 0},
    {UTILISATION, "jpeg_util", GAUGE_VIDEO, "%", 0},
    {UTILISATION, "ofa_util", GAUGE_VIDEO, "%", 0},
    {TEMPERATURE, "gpu_temp", GAUGE_TEMPERATURE, "C", 1},
    {POWER, "power_draw", GAUGE_POWER, "W", 1},
    {POWER, "average_power_draw", GAUGE_POWER, "W", 1},
    {POWER, "instant_power_draw", POWER_NOW, "W", 1},
    {POWER, "power_limit", LIMIT, "W", 1},
    {POWER, "enforced_power_limit", ENFORCED_LIMIT, "W", 1},
    {POWER, "current_power_limit", ENFORCED_LIMIT, "W", 1},
    {CLOCKS, "sm_clock", GAUGE_CLOCK, "MHz", 1},
    {TOP_CLOCKS, "sm_clock", TOP_CLOCK, "MHz", 1},
    {INSTANCES, "mig_device", .place = INSTANCE},
    {INSTANCE, "gpu_instance_id", .place = INSTANCE_ID},
    {INSTANCE, "fb_memory_usage", .place = MEMORY},
    {PROCESSES, "process_info", .place = PROCESS},
    {PROCESS, "gpu_instance_id", .place = INSTANCE_ID},
    {PROCESS, "pid", .place = PID},
    {PROCESS, "type", .place = TYPE},
    {PROCESS, "process_name", .place = COMMAND},
    {PROCESS, "used_memory", GAUGE_MEMORY, "MiB", MIB},
};
_Static_assert(COUNT(elements) <= 64, "a part has a bit for each");

/* A GPU, or an instance or a process of the GPU before it. */
struct part {
    enum place kind;
    uint64_t seen; /* its elements, of which none comes twice unless the log is spliced */
    double numbers[NUMBER_COUNT];
    struct {
        size_t start, size;
    } texts[TEXT_END - MODEL];
};

struct reader {
    struct recorder recorder;
    XML_Parser parser;
    uint64_t line;

    /* Of the document. Its GPUs wait until its end shows whether their order is their index. */
    struct buffer parts, texts;
    size_t gpus;
    double attached;
    bool damaged, in_wreck; /* the second, while passing over a GPU that has been counted as damaged */
    bool clocked, stamped;
    int64_t time;
    uint64_t round;

    /* Of the GPU that is being parsed. */
    const struct element *path[DEEPEST];
    size_t depth, passed; /* of the elements that matter, and of those within them that do not */
    size_t gpu, part, text_start;
    bool wrong;
};

static enum likeness judge(struct span head)
{
    return memmem(head.bytes, head.size, ROOT, strlen(ROOT)) ? LIKE_SURELY : LIKE_NOT;
}

static struct part *part_at(const struct reader *reader, size_t index)
{
    return BUFFER_ITEMS(&reader->parts, struct part) + index;
}

static struct span text_of(const struct reader *reader, const struct part *part, enum place place)
{
    return (struct span){buffer_span(&reader->texts).bytes + part->texts[place - MODEL].start,
                         part->texts[place - MODEL].size};
}

static void add_part(struct reader *reader, enum place kind)
{
    reader->part = BUFFER_COUNT(&reader->parts, struct part);
    struct part *part = BUFFER_PUSH(&reader->parts, struct part);
    *part = (struct part){.kind = kind};
    values_clear(part->numbers, NUMBER_COUNT);
}

static void XMLCALL on_text(void *context, const char *bytes, int size)
{
    struct reader *reader = context;
    size_t room = excess(LONGEST_TAG, reader->texts.size - reader->text_start);
    buffer_add(&reader->texts, (struct span){bytes, lesser((size_t)size, room)});
}

static void keep_text(struct reader *reader, int place)
{
    struct span all = buffer_span(&reader->texts), text = span_trim(span_from(all, reader->text_start));
    part_at(reader, reader->part)->texts[place - MODEL].start = (size_t)(text.bytes - all.bytes);
    part_at(reader, reader->part)->texts[place - MODEL].size = text.size;
}

static const struct element *find_element(int parent, const char *name)
{
    for (const struct element *element = elements; element < elements + COUNT(elements); element++) {
        if (element->parent > parent)
            break;
        if (element->parent == parent && element->name[0] == name[0] && strcmp(element->name, name) == 0)
            return element;
    }
    return NULL;
}

static void XMLCALL on_start(void *context, const char *name, const char **attributes)
{
    struct reader *reader = context;
    int parent = reader->depth ? reader->path[reader->depth - 1]->place : TOP;
    const struct element *element = reader->passed ? NULL : find_element(parent, name);
    reader->wrong |= parent < TEXT_END || BUFFER_COUNT(&reader->parts, struct part) >= MOST_PARTS;
    if (!element || reader->wrong) {
        reader->passed++;
        return;
    }
    reader->path[reader->depth++] = element;
    reader->text_start = reader->texts.size;
    if (element->place == GPU || element->place == INSTANCE || element->place == PROCESS)
        add_part(reader, (enum place)element->place);
    if (element->place == GPU && attributes[0] && strcmp(attributes[0], "id") == 0) {
        on_text(reader, attributes[1], (int)strlen(attributes[1]));
        keep_text(reader, BUS);
    }
    uint64_t bit = UINT64_C(1) << (element - elements), *seen = &part_at(reader, reader->part)->seen;
    reader->wrong |= (*seen & bit) != 0;
    *seen |= bit;
    if (element->place < TEXT_END)
        XML_SetCharacterDataHandler(reader->parser, on_text);
}

/* Words, such as N/A or Insufficient Permissions, are NAN. */
static bool parse_number(const struct element *element, struct span text, double *number)
{
    if (!element->unit) {
        *number = span_is(text, "Active") ? 1 : span_is(text, "Not Active") ? 0 : NAN;
        return true;
    }
    *number = field_take_number(&text);
    *number = element->scale ? *number * element->scale : *number / 100;
    if (!isnan(*number))
        return span_is(span_trim(text), element->unit) || (element->scale == MIB && span_is(text, " MB"));
    return !span_ends(text, element->unit);
}

static void XMLCALL on_end(void *context, const char *name)
{
    (void)name;
    struct reader *reader = context;
    if (reader->passed) {
        reader->passed--;
        return;
    }
    const struct element *element = reader->path[--reader->depth];
    XML_SetCharacterDataHandler(reader->parser, NULL);
    if (element->place < NUMBER_COUNT) {
        double number, *kept = &part_at(reader, reader->part)->numbers[element->place];
        reader->wrong |=
            !parse_number(element, span_trim(span_from(buffer_span(&reader->texts), reader->text_start)), &number);
        *kept = fmax(*kept, number);
        reader->texts.size = reader->text_start;
    } else if (element->place < TEXT_END) {
        keep_text(reader, element->place);
    } else if (element->place == INSTANCE || element->place == PROCESS) {
        reader->part = reader->gpu;
    }
}

static const char *find(struct span text, const char *part)
{
    return memmem(text.bytes, text.size, part, strlen(part));
}

static uint64_t count_lines(struct span text)
{
    uint64_t count = 0;
    size_t at = 0;
    /* In runs of a fixed length, which compilers turn into vector instructions. */
    for (; at + 128 <= text.size; at += 128) {
        unsigned char in_run = 0;
        for (size_t i = 0; i < 128; i++)
            in_run += text.bytes[at + i] == '\n';
        count += in_run;
    }
    for (; at < text.size; at++)
        count += text.bytes[at] == '\n';
    return count;
}

static void advance(struct reader *reader, size_t size)
{
    struct input *input = reader->recorder.source->input;
    reader->line += count_lines((struct span){input_ahead(input).bytes, size});
    input->at += size;
}

static void reject(struct reader *reader)
{
    source_damaged(reader->recorder.source, reader->line);
    reader->damaged = true;
}

/* Most of its bytes list the clocks that it supports, which expat is spared. */
static bool parse_gpu(struct reader *reader, struct span text)
{
    XML_ParserReset(reader->parser, "UTF-8");
    XML_SetUserData(reader->parser, reader);
    XML_SetElementHandler(reader->parser, on_start, on_end);
    size_t parts = reader->parts.size, texts = reader->texts.size;
    reader->gpu = parts / sizeof(struct part);
    reader->depth = reader->passed = 0;
    reader->wrong = false;
    const char *list = find(text, "<supported_clocks>");
    size_t before = list ? (size_t)(list - text.bytes) : 0;
    const char *list_end = list ? find(span_from(text, before), "</supported_clocks>") : NULL;
    struct span after =
        list_end ? span_from(text, (size_t)(list_end - text.bytes) + strlen("</supported_clocks>")) : text;
    if ((!list_end || XML_Parse(reader->parser, text.bytes, (int)before, false) == XML_STATUS_OK) &&
        XML_Parse(reader->parser, after.bytes, (int)after.size, true) == XML_STATUS_OK && !reader->wrong)
        return true;
    reader->parts.size = parts;
    reader->texts.size = texts;
    return false;
}

static int take_gpu(struct reader *reader, struct error *err)
{
    struct input *input = reader->recorder.source->input;
    const char *next;
    while (!(next = find(span_from(input_ahead(input), 1), "<gpu ")) && !input->ended &&
           input_ahead(input).size < LONGEST_GPU && !find(input_ahead(input), "</gpu>"))
        if (input_refill(input, err) < 0)
            return -1;
    struct span text = input_ahead(input);
    text.size = next ? (size_t)(next - text.bytes) : text.size;
    const char *end = find(text, "</gpu>");
    text.size = end ? (size_t)(end - text.bytes) + strlen("</gpu>") : 0;
    reader->in_wreck = !end || (reader->clocked && !reader->stamped) || !parse_gpu(reader, text);
    if (reader->in_wreck)
        reject(reader);
    reader->gpus += !reader->in_wreck;
    advance(reader, reader->in_wreck ? 1 : text.size);
    return 0;
}

/* Gives NULL for one that the document has had already, which is from a later one that has lost its start. */
static int enter_gpu(struct reader *reader, const struct part *part, size_t index, struct device **out,
                     struct error *err)
{
    char digits[24] = "";
    if (!reader->damaged && (reader->attached == (double)reader->gpus || isnan(reader->attached)))
        snprintf(digits, sizeof digits, "%zu", index);
    struct gpu_label label = {.uuid = text_of(reader, part, UUID),
                              .bus = text_of(reader, part, BUS),
                              .index = span_of(digits),
                              .model = text_of(reader, part, MODEL)};
    struct device *gpu = recorder_gpu(&reader->recorder, &label, err);
    if (!gpu)
        return -1;
    *out = gpu->round == reader->round ? NULL : gpu;
    if (!*out) {
        source_damaged(reader->recorder.source, reader->line);
        return 0;
    }
    const double *numbers = part->numbers;
    gpu->round = reader->round;
    gpu->marks = 0;
    memcpy(gpu->values, numbers, sizeof gpu->values);
    gpu->values[GAUGE_POWER] = isnan(numbers[GAUGE_POWER]) ? numbers[POWER_NOW] : numbers[GAUGE_POWER];
    device_size(gpu, numbers[TOTAL]);
    device_limits(gpu, isnan(numbers[ENFORCED_LIMIT]) ? numbers[LIMIT] : numbers[ENFORCED_LIMIT], numbers[TOP_CLOCK]);
    reader->recorder.source->origin->rows++;
    return 0;
}

static int enter_within(struct reader *reader, struct device *gpu, const struct part *part, struct error *err)
{
    struct span id = text_of(reader, part, INSTANCE_ID);
    bool has_id = field_whole(id, &(uint32_t){0});
    if (part->kind == INSTANCE)
        return has_id
                   ? recorder_split(&reader->recorder, gpu, id, part->numbers[GAUGE_MEMORY], part->numbers[TOTAL], err)
                   : 0;
    struct device *device = gpu->marks == DEVICE_SPLIT && has_id ? recorder_find(&reader->recorder, gpu, id) : gpu;
    struct process process;
    bool parsed = process_parse(text_of(reader, part, PID), text_of(reader, part, TYPE), text_of(reader, part, COMMAND),
                                &process);
    process.memory = part->numbers[GAUGE_MEMORY];
    if (!parsed || !device || device->round != reader->round || !device_list(device, &process))
        source_damaged(reader->recorder.source, reader->line);
    return 0;
}

static int end_document(struct reader *reader, struct error *err)
{
    struct recorder *recorder = &reader->recorder;
    struct device *gpu = NULL;
    for (size_t i = 0, index = 0; i < BUFFER_COUNT(&reader->parts, struct part); i++) {
        const struct part *part = part_at(reader, i);
        if (part->kind == GPU ? enter_gpu(reader, part, index++, &gpu, err) < 0
                              : gpu && enter_within(reader, gpu, part, err) < 0)
            return -1;
    }
    if (reader->gpus && recorder_commit_lists(recorder, reader->round++, reader->time, err) < 0)
        return -1;
    reader->time += reader->gpus ? recorder->period : 0;
    reader->parts.size = reader->texts.size = reader->gpus = 0;
    reader->damaged = reader->stamped = false;
    return 0;
}

/* The text of an element that has nothing else, if `ahead` begins with it. */
static bool starts_with_leaf(struct span ahead, const char *tag, struct span *text)
{
    if (!span_starts(ahead, tag))
        return false;
    struct span rest = span_from((struct span){ahead.bytes, lesser(ahead.size, LONGEST_TAG)}, strlen(tag));
    *text = span_trim(span_take(&rest, '<'));
    text->size = span_starts(rest, "/") && span_starts(span_from(rest, 1), tag + 1) ? text->size : 0;
    return true;
}

static int take_tag(struct reader *reader, struct span ahead, struct error *err)
{
    struct span text;
    if (span_starts(ahead, "<gpu ") || span_starts(ahead, "<gpu>"))
        return take_gpu(reader, err);
    if (span_starts(ahead, "</gpu>")) {
        if (!reader->in_wreck)
            reject(reader);
        reader->in_wreck = false;
    } else if (span_starts(ahead, ROOT) || span_starts(ahead, "</nvidia_smi_log")) {
        if (end_document(reader, err) < 0)
            return -1;
    } else if (starts_with_leaf(ahead, "<attached_gpus>", &text)) {
        reader->attached = field_number(text, "");
    } else if (reader->clocked && starts_with_leaf(ahead, "<timestamp>", &text)) {
        int found = end_document(reader, err) < 0 ? -1 : source_time(reader->recorder.source, text, &reader->time, err);
        if (found < 0)
            return -1;
        reader->stamped = found;
    }
    advance(reader, 1);
    return 0;
}

static void reader_close(struct reader *reader)
{
    recorder_close(&reader->recorder);
    XML_ParserFree(reader->parser);
    buffer_free(&reader->parts);
    buffer_free(&reader->texts);
}

static int read_log(struct source *source, struct error *err)
{
    struct input *input = source->input;
    AUTO(reader_close)
    struct reader reader = {.recorder = {.source = source},
                            XML_ParserCreate("UTF-8"),
                            .line = 1,
                            .attached = NAN,
                            .clocked = find(input_ahead(input), "<timestamp>"),
                            .round = 1};
    if (!reader.parser)
        abort();
    reader.recorder.period = reader.clocked ? 0 : source_period(source);
    for (;;) {
        struct span ahead = input_ahead(input);
        const char *tag = memchr(ahead.bytes, '<', ahead.size);
        advance(&reader, tag ? (size_t)(tag - ahead.bytes) : ahead.size);
        if (!tag && input->ended)
            return end_document(&reader, err);
        ahead = input_ahead(input);
        if ((ahead.size < LONGEST_TAG && !input->ended ? input_refill(input, err) : take_tag(&reader, ahead, err)) < 0)
            return -1;
    }
}

const struct format smi_xml_format = {"nvidia-smi XML", judge, read_log};
