/*
 * The JSON of Prometheus' query API, of promtool and of VictoriaMetrics' export, read as it streams past.
 * Whatever surrounds them, an object with a member "metric" is a series.
 */
#include "sources/prometheus/prometheus.h"

#include "sources/prometheus/series.h"

#include <errno.h>
#include <math.h>

/* Of a text, and of a series' labels together. */
#define LONGEST_TOKEN (64 * KIB)
#define LONGEST_SAMPLE (4 * KIB)
#define MOST_LISTED 4000000

enum place { ELSEWHERE, IN_PAIRS, IN_VALUES, IN_TIMES };

struct reader {
    struct source *source;
    struct input *input;
    int64_t from, to;
    const char *at, *end;
    uint64_t line;
    int64_t depth;
    enum place place;
    struct series *series, stranger;
    struct buffer values, times; /* of samples that are listed apart, or before their labels */
};

static int look_ahead(struct reader *reader, size_t size, struct error *err)
{
    struct input *input = reader->input;
    while ((size_t)(reader->end - reader->at) < size && !input->ended) {
        input->at = (size_t)(reader->at - input->text.bytes);
        if (input_refill(input, err) < 0)
            return -1;
        reader->at = input->text.bytes;
        reader->end = reader->at + input->text.size;
    }
    return 0;
}

static bool is_space(char byte)
{
    return (unsigned char)byte <= ' ';
}

/* The next byte that is no space, or a newline at the end. */
static char peek(struct reader *reader)
{
    for (; is_space(*reader->at) && reader->at < reader->end; reader->at++)
        reader->line += *reader->at == '\n';
    return *reader->at;
}

static bool skip(struct reader *reader, char byte)
{
    bool found = peek(reader) == byte;
    reader->at += found;
    return found;
}

/* With its escapes as they are. A text that is cut off ends with its line. */
static struct span take_text(struct reader *reader)
{
    const char *start = ++reader->at;
    for (; *reader->at != '"' && *reader->at != '\n'; reader->at++)
        reader->at += *reader->at == '\\' && reader->at[1] != '\n';
    struct span text = {start, (size_t)(reader->at - start)};
    reader->at += *reader->at == '"';
    return text;
}

static bool is_bracket(char byte)
{
    return byte == '[' || byte == ']' || byte == '{' || byte == '}';
}

static struct span take_scalar(struct reader *reader)
{
    if (peek(reader) == '"')
        return take_text(reader);
    const char *start = reader->at, *at = start;
    while ((*at >= '-' && *at <= '9') || (!is_space(*at) && *at != ',' && *at != '"' && !is_bracket(*at)))
        at++;
    reader->at = at;
    return (struct span){start, (size_t)(at - start)};
}

static int add_sample(struct reader *reader, int64_t time, double value, struct error *err)
{
    if (time <= reader->from || time > reader->to)
        return 0;
    reader->source->origin->rows++;
    return series_add(reader->source, reader->series, time, value, err);
}

static int hold_back(struct reader *reader, struct buffer *list, const void *item, struct error *err)
{
    if (list->size == MOST_LISTED * sizeof(double))
        return error_set(err, E2BIG,
                         "%s has a series of over %d samples in one list; export with max_rows_per_line=100000",
                         reader->input->name, MOST_LISTED);
    buffer_add(list, (struct span){item, sizeof(double)});
    return 0;
}

/* After its bracket. */
static int read_pair(struct reader *reader, struct error *err)
{
    int64_t time;
    double value;
    if (!sample_time(take_scalar(reader), &time) || !skip(reader, ',') || !sample_value(take_scalar(reader), &value) ||
        !skip(reader, ']')) {
        source_damaged(reader->source, reader->line);
        return 0;
    }
    reader->depth--;
    if (reader->series)
        return add_sample(reader, time, value, err);
    return hold_back(reader, &reader->times, &time, err) < 0 ? -1 : hold_back(reader, &reader->values, &value, err);
}

static int read_listed(struct reader *reader, struct span text, struct error *err)
{
    int64_t time = 0;
    double value = NAN;
    bool is_time = reader->place == IN_TIMES;
    if (is_time ? !sample_time(text, &time) : !sample_value(text, &value))
        source_damaged(reader->source, reader->line);
    return is_time ? hold_back(reader, &reader->times, &time, err) : hold_back(reader, &reader->values, &value, err);
}

/* At a brace. */
static int end_series(struct reader *reader, struct error *err)
{
    if (reader->values.size != reader->times.size)
        source_damaged(reader->source, reader->line);
    else if (reader->series)
        for (size_t i = 0; i < BUFFER_COUNT(&reader->values, double); i++)
            if (add_sample(reader, BUFFER_ITEMS(&reader->times, int64_t)[i], BUFFER_ITEMS(&reader->values, double)[i],
                           err) < 0)
                return -1;
    reader->values.size = reader->times.size = 0;
    reader->place = ELSEWHERE;
    reader->series = NULL;
    return 0;
}

/* A query with a function or an operator loses the name, and no unit can be told from values. */
static int name_series(const struct reader *reader, struct labels *labels, struct error *err)
{
    const char *name = reader->source->options->columns;
    const struct metric *metric = name ? metric_find(span_of(name)) : NULL;
    if (!metric)
        return error_set(err, EINVAL,
                         "%s has series without a name, as a query with a function gives; say which metric they are, "
                         "as in --columns DCGM_FI_DEV_GPU_UTIL",
                         reader->input->name);
    if (metric->scope != OF_SERVER && !labels->of[LABEL_UUID].size && !labels->of[LABEL_INDEX].size)
        return error_set(err, EINVAL,
                         "%s has a series that names no GPU; query without sum() or avg(), or keep the label UUID",
                         reader->input->name);
    labels->of[LABEL_NAME] = span_of(name);
    return 0;
}

static int make_series(struct reader *reader, struct span text, struct error *err)
{
    json_auto_t *object = json_loadb(text.bytes, text.size, 0, NULL);
    if (!object) {
        source_damaged(reader->source, reader->line);
        return 0;
    }
    struct labels labels = {0};
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value)
        labels_add(&labels, span_of(name), (struct span){json_string_value(value), json_string_length(value)});
    if (!labels.of[LABEL_NAME].size && name_series(reader, &labels, err) < 0)
        return -1;
    bool known = collection_metric(reader->source, labels.of[LABEL_NAME]);
    reader->series = known ? series_make(reader->source, text, &labels, err) : &reader->stranger;
    return reader->series ? 0 : -1;
}

static int read_labels(struct reader *reader, struct error *err)
{
    const char *start = reader->at++;
    while (peek(reader) != '\n' && !strchr("{}", *reader->at)) {
        if (*reader->at == '"')
            take_text(reader);
        else
            reader->at++;
    }
    skip(reader, '}');
    struct span text = {start, (size_t)(reader->at - start)};
    reader->series = series_find(collection_of(reader->source->usage), text);
    return reader->series ? 0 : make_series(reader, text, err);
}

/* After its colon. */
static int read_member(struct reader *reader, struct span key, struct error *err)
{
    char next = peek(reader);
    reader->place = ELSEWHERE;
    if (span_is(key, "metric") && next == '{')
        return read_labels(reader, err);
    if (span_is(key, "error") && next == '"') {
        struct span text = take_text(reader);
        return error_set(
            err, EINVAL,
            "%s holds no data but an error from Prometheus: %.*s; correct the query, or give gpudoze the server's URL",
            reader->input->name, (int)lesser(text.size, 200), text.bytes);
    }
    bool warns = span_is(key, "warnings") && skip(reader, '[');
    reader->depth += warns;
    if ((warns && peek(reader) == '"') || (span_is(key, "isPartial") && next == 't'))
        source_note(reader->source, "The server warned that its answer may be incomplete.");
    if (next != '[')
        return 0;
    if (span_is(key, "value") || span_is(key, "timestamps"))
        reader->place = span_is(key, "value") ? IN_PAIRS : IN_TIMES;
    if (span_is(key, "values")) {
        reader->depth += skip(reader, '[');
        reader->place = peek(reader) == '[' ? IN_PAIRS : IN_VALUES;
    }
    return 0;
}

static int read_token(struct reader *reader, struct error *err)
{
    char byte = *reader->at;
    if (is_bracket(byte) || byte == ',') {
        reader->at++;
        reader->depth += byte == ',' ? 0 : byte == '[' || byte == '{' ? 1 : -1;
        if (byte == '{' || byte == '}')
            return end_series(reader, err);
        return byte == '[' && reader->place == IN_PAIRS ? read_pair(reader, err) : 0;
    }
    if (byte == '"' && look_ahead(reader, LONGEST_TOKEN, err) < 0)
        return -1;
    struct span text = take_scalar(reader);
    if (byte == '"' && skip(reader, ':'))
        return read_member(reader, text, err);
    return reader->place == IN_VALUES || reader->place == IN_TIMES ? read_listed(reader, text, err) : 0;
}

static int read_all(struct reader *reader, struct error *err)
{
    for (;;) {
        peek(reader);
        if (look_ahead(reader, LONGEST_SAMPLE, err) < 0)
            return -1;
        if (reader->at == reader->end)
            break;
        if (!is_space(*reader->at) && read_token(reader, err) < 0)
            return -1;
    }
    if (reader->depth > 0) {
        source_note(reader->source, "It is cut off, so whole series may be missing.");
        if (!reader->source->origin->damaged)
            source_damaged(reader->source, reader->line);
    }
    return 0;
}

int reply_read(struct source *source, int64_t from, int64_t to, struct error *err)
{
    struct span ahead = input_ahead(source->input);
    struct reader reader = {source, source->input, from, to, ahead.bytes, ahead.bytes + ahead.size, .line = 1};
    int result = read_all(&reader, err);
    buffer_free(&reader.values);
    buffer_free(&reader.times);
    return result;
}

static bool has(struct span head, const char *text)
{
    return memmem(head.bytes, head.size, text, strlen(text));
}

static enum likeness judge(struct span head)
{
    head.size = lesser(head.size, 128 * KIB);
    bool has_series = has(head, "\"metric\"") && (has(head, "\"value\"") || has(head, "\"values\""));
    return has_series || has(head, "\"resultType\"") || has(head, "\"errorType\"") ? LIKE_SURELY : LIKE_NOT;
}

static int read_json(struct source *source, struct error *err)
{
    if (reply_read(source, 0, NEVER, err) < 0)
        return -1;
    if (!source->origin->rows && !source->origin->damaged)
        return error_set(err, ENODATA,
                         "%s is Prometheus' answer to a query that matched no series; check its name and its times",
                         source->input->name);
    return 0;
}

const struct format prometheus_json_format = {"Prometheus JSON", judge, read_json};
