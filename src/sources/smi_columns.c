#include "sources/smi_columns.h"

#include "base/numeral.h"
#include "base/words.h"

#include <ctype.h>
#include <math.h>

#define REASON(name) "clocks_event_reasons." name "|clocks_throttle_reasons." name

/* Names are in order of preference: nvidia-smi's own, and after them those that people give. */
static const struct {
    const char *names;
    double scale;
} fields[SMI_FIELD_COUNT] = {
    [SMI_TIME] = {"timestamp|time|datetime|ts|epoch|unix_time|timestamp_ms|timestamp_utc|time_utc|date", 0},
    [SMI_DATE] = {"date", 0},
    [SMI_HOST] = {"hostname|host|node|node_name|machine", 0},
    [SMI_UUID] = {"uuid|gpu_uuid", 0},
    [SMI_BUS] = {"pci.bus_id|gpu_bus_id|bus_id", 0},
    [SMI_INDEX] = {"index|gpu_index|gpu_id|gpu|gpu_idx", 0},
    [SMI_PID] = {"pid", 0},
    [SMI_MODEL] = {"gpu_name|name|gpu_model", 0},
    [SMI_COMMAND] = {"process_name|name", 0},
    [SMI_COUNT] = {"count", 1},
    [SMI_MIG] = {"mig.mode.current", 0},
    [SMI_TOTAL] = {"memory.total|mem_total|total_memory|gpu_memory_total|gpu_mem_total", MIB},
    [SMI_POWER_LIMIT] = {"enforced.power.limit|power.limit", 1},
    [SMI_TOP_CLOCK] = {"clocks.max.sm|clocks.max.graphics|clocks.max.gr", 1},
    [SMI_BUSY] = {"utilization.gpu|utilisation.gpu|gpu_utilization|gpu_utilisation|gpu_util|util_gpu|gpu_usage|"
                  "gpu_load|utilization|utilisation|util",
                  0.01},
    [SMI_BANDWIDTH] = {"utilization.memory|memory_utilization|mem_util|util_mem", 0.01},
    [SMI_ENCODER] = {"utilization.encoder", 0.01},
    [SMI_DECODER] = {"utilization.decoder", 0.01},
    [SMI_USED] = {"memory.used|used_gpu_memory|used_memory|mem_used|gpu_memory_used|gpu_mem_used", MIB},
    [SMI_FREE] = {"memory.free|mem_free", MIB},
    [SMI_POWER] = {"power.draw|power.draw.average|power.draw.instant|gpu_power|power", 1},
    [SMI_CLOCK] = {"clocks.current.sm|clocks.sm|clocks.current.graphics|clocks.gr|sm_clock", 1},
    [SMI_TEMPERATURE] = {"temperature.gpu|gpu_temp|temperature|temp", 1},
    [SMI_REASONS] = {REASON("active"), 0},
    [SMI_POWER_CAP] = {REASON("sw_power_cap"), 0},
    [SMI_SLOWDOWN] = {REASON("hw_slowdown"), 0},
    [SMI_SOFT_THERMAL] = {REASON("sw_thermal_slowdown"), 0},
    [SMI_HARD_THERMAL] = {REASON("hw_thermal_slowdown"), 0},
    [SMI_POWER_BRAKE] = {REASON("hw_power_brake_slowdown"), 0},
};

/* 0 if it is no unit of that field. Those who write MB have copied nvidia-smi's MiB. */
static double unit_scale(struct span unit, enum smi_field field)
{
    static const struct {
        const char *name;
        enum smi_field field;
        double scale;
    } units[] = {
        {"%", SMI_BUSY, 0.01}, {"pct", SMI_BUSY, 0.01}, {"percent", SMI_BUSY, 0.01}, {"MiB", SMI_USED, MIB},
        {"MB", SMI_USED, MIB}, {"GiB", SMI_USED, GIB},  {"GB", SMI_USED, GIB},       {"bytes", SMI_USED, 1},
        {"W", SMI_POWER, 1},   {"watts", SMI_POWER, 1}, {"MHz", SMI_CLOCK, 1},       {"C", SMI_TEMPERATURE, 1},
    };
    for (size_t i = 0; i < COUNT(units); i++)
        if (fields[units[i].field].scale == fields[field].scale &&
            (span_is(unit, units[i].name) || (units[i].name[0] != '%' && csv_same_name(unit, span_of(units[i].name)))))
            return units[i].scale;
    return 0;
}

struct smi_layout smi_layout_empty(char separator, size_t width)
{
    struct smi_layout layout = {.separator = separator, .width = width};
    for (size_t field = 0; field < SMI_FIELD_COUNT; field++) {
        layout.places[field] = SMI_ABSENT;
        layout.scales[field] = fields[field].scale;
    }
    return layout;
}

/* Splits "memory.used [MiB]", "GPU util (%)" and "mem_used_mb". */
static struct span take_unit(struct span *name, enum smi_field field)
{
    for (size_t at = name->size; at--;) {
        bool bracket = name->bytes[at] == '[' || name->bytes[at] == '(';
        struct span unit = span_from(*name, at + 1);
        unit.size -= bracket && unit.size;
        if (bracket || ((name->bytes[at] == '_' || name->bytes[at] == ' ') && unit_scale(unit, field))) {
            name->size = at;
            return unit;
        }
    }
    return span_of("");
}

/* A quick first test, since every line of words in a log is tried as a header. */
static bool may_be(struct span name, struct span wanted)
{
    for (size_t at = 0; at < lesser(name.size, 2) && isalpha((unsigned char)name.bytes[at]); at++)
        if (tolower((unsigned char)name.bytes[at]) != wanted.bytes[at])
            return false;
    return name.size >= 2;
}

static void find_field(const struct csv_cell *cells, enum smi_field field, struct smi_layout *layout)
{
    struct span names = span_of(fields[field].names);
    for (bool own = true; names.size; own = false) {
        struct span wanted = span_take(&names, '|');
        for (size_t place = 0; place < layout->width; place++) {
            struct span name = cells[place].text;
            if (!may_be(name, wanted))
                continue;
            struct span unit = take_unit(&name, field);
            /* "GPU [%]" is no index. */
            if (!csv_same_name(name, wanted) || (unit.size && field > SMI_DATE && !unit_scale(unit, field)))
                continue;
            layout->places[field] = place;
            layout->scales[field] = unit.size ? unit_scale(unit, field) : layout->scales[field];
            layout->genuine |= field >= SMI_BUSY && (own || span_has_like(wanted, "gpu"));
            return;
        }
    }
}

static bool names_a_reading(const struct smi_layout *layout)
{
    for (enum smi_field field = SMI_BUSY; field < SMI_FIELD_COUNT; field++)
        if (smi_has(layout, field))
            return true;
    return smi_has(layout, SMI_PID) && smi_has(layout, SMI_COMMAND);
}

/* Spares the damaged lines of a log the search for names. */
static bool has_number(const struct csv_cell *cells, size_t count)
{
    for (size_t place = 0; place < count; place++)
        if (cells[place].text.size && isdigit((unsigned char)cells[place].text.bytes[0]))
            return true;
    return false;
}

bool smi_layout_of_header(struct span line, struct smi_layout *layout)
{
    AUTO(buffer_free) struct buffer split = {0};
    char separator = ',';
    size_t width = 1;
    for (const char *other = CSV_SEPARATORS; *other; other++)
        if (csv_split(line, *other, &split) > width) {
            width = BUFFER_COUNT(&split, struct csv_cell);
            separator = *other;
        }
    width = csv_split(line, separator, &split);
    const struct csv_cell *cells = BUFFER_ITEMS(&split, struct csv_cell);
    while (width && !cells[width - 1].text.size)
        width--;
    if (!width || has_number(cells, width))
        return false;
    struct smi_layout found = smi_layout_empty(separator, width);
    for (enum smi_field field = 0; field < SMI_FIELD_COUNT; field++)
        find_field(cells, field, &found);
    /* A bare "name" is a process's where there is a pid, and otherwise a GPU's. */
    if (found.places[SMI_MODEL] == found.places[SMI_COMMAND])
        found.places[smi_has(&found, SMI_PID) ? SMI_MODEL : SMI_COMMAND] = SMI_ABSENT;
    if (found.places[SMI_DATE] == found.places[SMI_TIME])
        found.places[SMI_DATE] = SMI_ABSENT;
    if (!names_a_reading(&found))
        return false;
    *layout = found;
    return true;
}

static bool is_missing(struct span text)
{
    return !text.size || (text.bytes[0] == '[' && text.bytes[text.size - 1] == ']') || span_is(text, "-") ||
           span_is_like(text, "N/A") || span_is_like(text, "NA") || span_is_like(text, "NaN") ||
           span_is_like(text, "null") || span_is(text, "#N/A") || span_is(text, "ERR!") ||
           span_is(text, "Not Supported") || span_is(text, "Unknown Error");
}

static bool read_reason(struct span text, enum smi_field field, double *value)
{
    if (field != SMI_REASONS) {
        *value = span_is_like(text, "Active");
        return *value || span_is_like(text, "Not Active");
    }
    /* Only the last three digits have bits that matter. */
    unsigned bits = 0;
    for (size_t at = excess(text.size, 3); at < text.size; at++) {
        int digit = text.bytes[at] | 0x20;
        bits = 16 * bits + (unsigned)(digit <= '9' ? digit - '0' : digit - 'a' + 10) % 16;
    }
    *value = bits;
    return text.size == strlen("0x0000000000000000") && span_starts_like(text, "0x");
}

static struct span without_space(struct span text)
{
    return span_trim(span_from(text, span_starts(text, NO_BREAK_SPACE) ? strlen(NO_BREAK_SPACE) : 0));
}

double smi_cell_scale(struct span rest, enum smi_field field, double scale)
{
    struct span unit = without_space(rest);
    return unit.size ? unit_scale(unit, field) : scale;
}

bool smi_number(struct span text, enum smi_field field, double scale, double *value)
{
    text = without_space(text);
    if (field >= SMI_REASONS && read_reason(text, field, value))
        return true;
    *value = NAN;
    if (!text.size || !isdigit((unsigned char)text.bytes[text.bytes[0] == '-' && text.size > 1]) ||
        field >= SMI_REASONS)
        return is_missing(text);
    struct span digits = text;
    while (digits.size && !isdigit((unsigned char)digits.bytes[digits.size - 1]))
        digits.size--;
    scale = smi_cell_scale(span_from(text, digits.size), field, scale);
    /* nvidia-smi's MiB and MHz are whole, so in 32.768 a spreadsheet has set the thousands apart. */
    char first = scale == MIB || field == SMI_CLOCK || field == SMI_TOP_CLOCK ? ',' : '.';
    if (first == ',' && (memchr(digits.bytes, ',', digits.size) || span_has_like(digits, "e")))
        first = '.';
    double number;
    if (!scale || (!numeral_parse(digits, first, &number) && !numeral_parse(digits, first == '.' ? ',' : '.', &number)))
        return false;
    *value = number * scale;
    return true;
}

void smi_layout_describe(const struct smi_layout *layout, struct buffer *out)
{
    for (size_t place = 0; place < layout->width; place++) {
        struct span names = span_of("-");
        for (size_t field = 0; field < SMI_FIELD_COUNT; field++)
            names = layout->places[field] == place ? span_of(fields[field].names) : names;
        buffer_text(out, place ? "," : "");
        buffer_add(out, span_take(&names, '|'));
    }
}

bool smi_head_line(struct span *head, struct span *line)
{
    while (head->size && (head->bytes[0] == '\r' || head->bytes[0] == '\n'))
        *head = span_from(*head, 1);
    *line = (struct span){head->bytes, 0};
    while (line->size < head->size && head->bytes[line->size] != '\r' && head->bytes[line->size] != '\n')
        line->size++;
    *head = span_from(*head, line->size);
    return line->size;
}
