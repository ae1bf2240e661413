/* `nvidia-smi dmon`: a row for each GPU in each round. Its `sm` is utilization.gpu, not the activity of the SMs. */
#include "sources/monitors/columns.h"
#include "sources/monitors/monitors.h"

#include <errno.h>

static const struct meaning meanings[] = {
    {"sm", GAUGE_BUSY, 1, 100},
    {"mem", GAUGE_BANDWIDTH, 1, 100},
    {"enc", GAUGE_VIDEO, 1, 100},
    {"dec", GAUGE_VIDEO, 1, 100},
    {"jpg", GAUGE_VIDEO, 1, 100},
    {"ofa", GAUGE_VIDEO, 1, 100},
    {"pwr", GAUGE_POWER, 1, 1},
    {"temp", GAUGE_TEMPERATURE, 1, 1},
    {"gtemp", GAUGE_TEMPERATURE, 1, 1},
    {"pclk", GAUGE_CLOCK, 1, 1},
    {"fb", GAUGE_MEMORY, MIB, 1},
    {"pviol", GAUGE_POWER_CAPPED, 1, 100},
    {"tviol", GAUGE_OVERHEATED, 1, 1},
    {"rxpci", GAUGE_LINK_IN, MIB, 1},
    {"txpci", GAUGE_LINK_OUT, MIB, 1},
    /* Those of --gpm-metrics. */
    {"gract", GAUGE_ENGINE, 1, 100},
    {"smutil", GAUGE_SM, 1, 100},
    {"mmaact", GAUGE_TENSOR, 1, 100},
    {"pcirx", GAUGE_LINK_IN, MIB, 1},
    {"pcitx", GAUGE_LINK_OUT, MIB, 1},
    {0},
};

static bool is_header(const struct span *names, size_t count)
{
    if (!span_is(names[0], "gpu") || span_is(names[1], "pid"))
        return false;
    for (size_t i = 1; i < count; i++)
        for (const struct meaning *meaning = meanings; meaning->name; meaning++)
            if (span_is(names[i], meaning->name))
                return true;
    return false;
}

static const struct dialect dialect = {.is_header = is_header, .meanings = meanings};

/* What it prints when given no -s, in each generation of drivers. */
static const char *const usual_layouts[] = {
    [9] = "gpu   pwr  temp    sm   mem   enc   dec  mclk  pclk",
    [10] = "gpu   pwr gtemp mtemp    sm   mem   enc   dec  mclk  pclk",
    [12] = "gpu    pwr  gtemp  mtemp     sm    mem    enc    dec    jpg    ofa   mclk   pclk",
};

/* Of the rows of a log with no header. */
struct survey {
    size_t lines, rows, usual;
    size_t count; /* of columns, from that of the GPU on */
    bool has_date, has_time;
};

/* A temperature, shares, and then two clocks. */
static bool is_usual(const double *numbers, size_t count)
{
    if (count >= COUNT(usual_layouts) || !usual_layouts[count] || !(numbers[2] >= 5) || !(numbers[count - 2] >= 100) ||
        !(numbers[count - 1] >= 100 && numbers[count - 1] < 4000))
        return false;
    for (size_t i = 2; i < count - 2; i++)
        if (numbers[i] > (i < 4 ? 120 : 100))
            return false;
    return true;
}

static void survey_line(struct survey *survey, struct span line)
{
    struct span words[MOST_COLUMNS];
    size_t count = fields_split(line, words, COUNT(words));
    survey->lines += count > 0;
    if (count < 3 || line.bytes[0] != ' ' || memchr(line.bytes, ',', line.size))
        return;
    bool has_date = words[0].size == strlen("YYYYMMDD") && !isnan(field_number(words[0], ""));
    bool has_time = words[has_date].size == strlen("HH:MM:SS") && words[has_date].bytes[2] == ':';
    const struct span *fields = words + has_date + has_time;
    count -= (size_t)has_date + has_time;
    double numbers[MOST_COLUMNS] = {0};
    for (size_t i = 0; i < count; i++)
        if (isnan(numbers[i] = field_number(fields[i], "")) && (!i || !span_is(fields[i], "-")))
            return;
    /* The first line may be the tail of one. */
    if (survey->rows < 2 && count > survey->count)
        *survey = (struct survey){survey->lines, .count = count, .has_date = has_date, .has_time = has_time};
    survey->rows += count == survey->count;
    survey->usual += count == survey->count && is_usual(numbers, count);
}

static struct survey survey_head(struct span head)
{
    struct survey survey = {0};
    while (head.size && survey.lines < 200) {
        struct span line = span_take(&head, '\n');
        survey_line(&survey, (struct span){line.bytes, line.size - span_ends(line, "\r")});
    }
    return survey;
}

static bool is_evident(const struct survey *survey)
{
    return survey->usual && survey->usual >= survey->rows - survey->rows / 10;
}

static enum likeness judge(struct span head)
{
    if (columns_judge(&dialect, head))
        return LIKE_SURELY;
    struct survey survey = survey_head(head);
    return 2 * survey.rows <= survey.lines ? LIKE_NOT : is_evident(&survey) ? LIKE_SURELY : LIKE_PERHAPS;
}

static int assume_header(struct columns *columns, struct source *source, struct error *err)
{
    struct survey survey = survey_head(input_ahead(source->input));
    const char *given = source->options->columns, *name = source->origin->name;
    if (!given && !is_evident(&survey))
        return error_set(err, EINVAL,
                         "%s looks like nvidia-smi dmon, but has no header; name its %zu columns as dmon does, "
                         "such as --columns gpu,sm,mem,enc,dec",
                         name, survey.count);
    AUTO(buffer_free) struct buffer names = {0};
    if (!given || (!span_starts_like(span_of(given), "Date") && !span_starts_like(span_of(given), "Time")))
        buffer_printf(&names, "%s%s", survey.has_date ? "Date " : "", survey.has_time ? "Time " : "");
    buffer_text(&names, given ? given : usual_layouts[survey.count]);
    if (!columns_assume(columns, buffer_span(&names)) || columns->count != survey.count)
        return error_set(err, EINVAL,
                         "--columns must name the %zu columns of %s as dmon does, from gpu on, such as "
                         "gpu,sm,mem,enc,dec; write - for one to pass over",
                         survey.count, name);
    if (!given)
        source_note(source, "It has no header, and is taken to have dmon's usual columns.");
    return 0;
}

static bool read_values(const struct columns *columns, double *values)
{
    values_clear(values, DEVICE_GAUGES);
    for (size_t i = 1; i < columns->count; i++) {
        double number = field_number(columns->fields[i], "");
        if (isnan(number) && !span_is(columns->fields[i], "-") && !span_is(columns->fields[i], "N/A"))
            return false;
        columns_enter(columns, i, number, values);
    }
    return field_whole(columns->fields[0], &(uint32_t){0});
}

static int read_log(struct source *source, struct error *err)
{
    AUTO(columns_close) struct columns columns = {0};
    if (!columns_open(&columns, source, &dialect) && assume_header(&columns, source, err) < 0)
        return -1;
    int status;
    while ((status = columns_next(&columns, err)) > 0) {
        double values[DEVICE_GAUGES];
        if (!read_values(&columns, values)) {
            columns_reject(&columns);
            continue;
        }
        struct device *gpu = recorder_gpu(&columns.recorder, &(struct gpu_label){.index = columns.fields[0]}, err);
        if (!gpu || columns_commit(&columns, gpu, values, err) < 0)
            return -1;
    }
    return status;
}

const struct format dmon_format = {"nvidia-smi dmon", judge, read_log};
