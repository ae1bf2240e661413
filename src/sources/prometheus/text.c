/* Prometheus' text format and OpenMetrics: one scrape, many in a row, or one series after another. */
#include "sources/prometheus/prometheus.h"

#include "sources/prometheus/series.h"

#include <ctype.h>
#include <xxhash.h>

#define LONGEST_DATE_LINE 100

/*
 * Where scrapes have no time, each unit counts its own, so that those of several machines or programs may be mixed.
 * A run is lines in a row of one metric and one unit. A unit's next scrape begins when one of its series comes again,
 * or when one of its metrics comes in a later run, as it does when the pod has changed.
 */
struct tally {
    uint32_t scrape; /* from 1 */
    struct sighting {
        uint32_t scrape, run, name;
    } seen[METRIC_MOST];
};

struct reader {
    struct source *source;
    struct collection *collection;
    const char *instance;
    int64_t time; /* of lines that have none, in milliseconds; 0 if unknown */
    int64_t period;
    struct series *previous;
    uint32_t first_run;     /* of the present metric, or 0 */
    struct buffer stranger; /* the last name that means nothing here */
    struct buffer started;  /* the first process_start_time_seconds */
    struct buffer key, unescaped;
};

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

static struct span take_word(struct span *rest)
{
    size_t start = 0;
    while (start < rest->size && is_blank(rest->bytes[start]))
        start++;
    size_t end = start;
    while (end < rest->size && !is_blank(rest->bytes[end]))
        end++;
    struct span word = {rest->bytes + start, end - start};
    *rest = span_from(*rest, end);
    return word;
}

static struct span leading_name(struct span text)
{
    size_t size = 0;
    while (size < text.size &&
           (isalnum((unsigned char)text.bytes[size]) || text.bytes[size] == '_' || text.bytes[size] == ':'))
        size++;
    return (struct span){text.bytes, size && !isdigit((unsigned char)text.bytes[0]) ? size : 0};
}

/* A name with odd characters is the first thing in the braces. */
static struct span metric_name(struct span line)
{
    if (!span_starts(line, "{\""))
        return leading_name(line);
    line = span_from(line, 2);
    return span_take(&line, '"');
}

/* The name with its labels, if what follows them begins with a value; otherwise empty. Only an exemplar has more
 * braces. */
static struct span series_text(struct span line, struct span name)
{
    struct span rest = span_trim(span_from(line, name.bytes == line.bytes ? name.size : 0));
    size_t size = name.size;
    if (span_starts(rest, "{")) {
        const char *exemplar = memchr(rest.bytes, '#', rest.size) ? memmem(rest.bytes, rest.size, " # {", 4) : NULL;
        const char *end = memrchr(rest.bytes, '}', exemplar ? (size_t)(exemplar - rest.bytes) : rest.size);
        size = end ? (size_t)(end + 1 - line.bytes) : 0;
    }
    double value;
    rest = span_from(line, size);
    return (struct span){line.bytes, name.size && sample_value(take_word(&rest), &value) ? size : 0};
}

/* A bare name, or a quoted text. `room` has enough, and does not move. */
static bool take_text(struct span *rest, struct buffer *room, struct span *text)
{
    *rest = span_trim(*rest);
    if (!span_starts(*rest, "\"")) {
        *text = leading_name(*rest);
        *rest = span_trim(span_from(*rest, text->size));
        return text->size;
    }
    size_t start = room->size, at = 1;
    for (; at < rest->size && rest->bytes[at] != '"'; at++) {
        bool escaped = rest->bytes[at] == '\\' && at + 1 < rest->size;
        at += escaped;
        room->bytes[room->size++] = (char)(escaped && rest->bytes[at] == 'n' ? '\n' : rest->bytes[at]);
    }
    *text = (struct span){room->bytes + start, room->size - start};
    if (at == rest->size)
        return false;
    *rest = span_trim(span_from(*rest, at + 1));
    return true;
}

static bool parse_labels(struct reader *reader, struct span text, struct labels *labels)
{
    buffer_extend(&reader->unescaped, text.size);
    reader->unescaped.size = 0;
    span_take(&text, '{');
    while (text.size && !span_is(span_trim(text), "}")) {
        struct span name, value;
        if (!take_text(&text, &reader->unescaped, &name))
            return false;
        if (span_starts(text, "=")) {
            text = span_trim(span_from(text, 1));
            if (!span_starts(text, "\"") || !take_text(&text, &reader->unescaped, &value))
                return false;
            labels_add(labels, name, value);
        } else if (!span_same(name, labels->of[LABEL_NAME])) {
            return false;
        }
        if (!span_starts(text, ",") && !span_is(text, "}"))
            return false;
        text = span_from(text, text.bytes[0] == ',');
    }
    return true;
}

/* Leaves `out` NULL if its labels are damaged. */
static int find_series(struct reader *reader, struct span text, struct span name, struct series **out,
                       struct error *err)
{
    reader->key.size = 0;
    buffer_add(&reader->key, reader->instance ? span_of(reader->instance) : buffer_span(&reader->started));
    buffer_text(&reader->key, "\n");
    buffer_add(&reader->key, text);
    struct span key = buffer_span(&reader->key);
    *out = series_find(reader->collection, key);
    struct labels labels = {.of = {[LABEL_NAME] = name, [LABEL_STARTED] = buffer_span(&reader->started)}};
    if (*out || !parse_labels(reader, text, &labels))
        return 0;
    if (reader->instance)
        labels_add(&labels, span_of("instance"), span_of(reader->instance));
    *out = series_make(reader->source, key, &labels, err);
    if (!*out)
        return -1;
    (*out)->text = (struct span){arena_copy(reader->collection->arena, text), text.size};
    (*out)->name = XXH32(name.bytes, name.size, 0);
    return 0;
}

static int64_t assumed_time(struct reader *reader, struct series *series)
{
    const struct series *previous = reader->previous;
    struct unit *unit = series->unit;
    if (!unit->tally) {
        unit->tally = arena_allocate(reader->collection->arena, 1, sizeof *unit->tally);
        unit->tally->scrape = 1;
    }
    struct tally *tally = unit->tally;
    bool same_name = previous && previous->name == series->name;
    uint32_t run = reader->collection->runs += !same_name || previous->unit != unit;
    reader->first_run = same_name && reader->first_run ? reader->first_run : run;
    struct sighting *seen = &tally->seen[series->metric - metrics];
    bool returns = series->metric->dialect == DCGM && seen->name == series->name && seen->scrape == tally->scrape &&
                   seen->run < (series->interleaved ? reader->first_run : run);
    tally->scrape += returns || series->scrape == tally->scrape;
    series->scrape = tally->scrape;
    *seen = (struct sighting){tally->scrape, run, series->name};
    if (tally->scrape > 1 && !reader->period)
        reader->period = source_period(reader->source);
    return (tally->scrape - 1) * reader->period / MILLISECOND;
}

/* `rest` follows the labels. */
static int add_sample(struct reader *reader, struct series *series, struct span rest, struct error *err)
{
    double value;
    bool whole = sample_value(take_word(&rest), &value);
    struct span stamp = take_word(&rest);
    if (!whole || (stamp.size && stamp.bytes[0] != '#' && !sample_time(stamp, &reader->time))) {
        source_damaged(reader->source, reader->source->input->line);
        return 0;
    }
    reader->source->origin->rows++;
    int64_t time = reader->time || !series->unit ? reader->time : assumed_time(reader, series);
    if (reader->previous)
        reader->previous->follower = series;
    reader->previous = series;
    return series_add(reader->source, series, time, value, err);
}

static struct span without_frame(struct span text)
{
    while (text.size && !isalnum((unsigned char)text.bytes[0]))
        text = span_from(text, 1);
    while (text.size && !isalnum((unsigned char)text.bytes[text.size - 1]))
        text.size--;
    return text;
}

/* A date, perhaps in a comment, in a frame or after a few words, is the time of what follows. */
static int read_remark(struct reader *reader, struct span line, struct error *err)
{
    struct span text = without_frame(line);
    reader->collection->runs++;
    reader->first_run = 0;
    if (!text.size || span_starts(text, "HELP ") || span_starts(text, "TYPE "))
        return 0;
    bool dated = line.size <= LONGEST_DATE_LINE && !memchr(line.bytes, '"', line.size) &&
                 !memchr(line.bytes, '}', line.size) && !metric_find(leading_name(line));
    for (; dated && text.size; take_word(&text), text = without_frame(text)) {
        int64_t time;
        int found = source_time(reader->source, text, &time, err);
        reader->time = found > 0 ? time / MILLISECOND : reader->time;
        if (found)
            return found;
        dated = !isdigit((unsigned char)text.bytes[0]);
    }
    /* Before the first sample it is a title. */
    if (line.bytes[0] != '#' && (reader->source->origin->rows || memchr(line.bytes, '"', line.size)))
        source_damaged(reader->source, reader->source->input->line);
    return 0;
}

static bool begins_with(struct span line, struct span start)
{
    return line.size > start.size && memcmp(line.bytes, start.bytes, start.size) == 0;
}

static int read_line(struct reader *reader, struct span line, struct error *err)
{
    /* Lines come in the same order each time. */
    struct series *series = reader->previous ? reader->previous->follower : NULL;
    if (series && begins_with(line, series->text) && is_blank(line.bytes[series->text.size]))
        return add_sample(reader, series, span_from(line, series->text.size), err);

    line = span_trim(line);
    struct span stranger = buffer_span(&reader->stranger);
    bool same = stranger.size && begins_with(line, stranger) && line.bytes[stranger.size] == '{';
    struct span name = same ? (struct span){line.bytes, stranger.size} : metric_name(line);
    struct span text = series_text(line, name);
    if (!text.size)
        return read_remark(reader, line, err);
    if (same || !collection_metric(reader->source, name)) {
        if (!reader->previous && !reader->started.size && span_is(text, "process_start_time_seconds")) {
            struct span rest = span_from(line, text.size);
            buffer_add(&reader->started, take_word(&rest));
        }
        reader->stranger.size = 0;
        buffer_add(&reader->stranger, name);
        reader->source->origin->rows++;
        return 0;
    }
    if (find_series(reader, text, name, &series, err) < 0)
        return -1;
    if (series)
        return add_sample(reader, series, span_from(line, text.size), err);
    source_damaged(reader->source, reader->source->input->line);
    return 0;
}

int scrape_read(struct source *source, const char *instance, struct error *err)
{
    struct reader reader = {source, collection_of(source->usage), instance,
                            .time = instance ? clock_wall() / MILLISECOND : 0};
    int result;
    for (struct span line; (result = input_line(source->input, &line, err)) > 0;)
        if ((result = read_line(&reader, line, err)) < 0)
            break;
    if (!reader.previous)
        source_note(source, "It has no metrics of GPUs or of an inference server.");
    buffer_free(&reader.stranger);
    buffer_free(&reader.started);
    buffer_free(&reader.key);
    buffer_free(&reader.unescaped);
    return result;
}

static struct span take_line(struct span *text)
{
    size_t size = 0;
    while (size < text->size && text->bytes[size] != '\n' && text->bytes[size] != '\r')
        size++;
    struct span line = {text->bytes, size};
    *text = span_from(*text, size + (size < text->size));
    return span_trim(line);
}

bool scrape_is_useful(struct span text)
{
    while (text.size) {
        struct span line = take_line(&text), name = metric_name(line);
        if (series_text(line, name).size && metric_find(name))
            return true;
    }
    return false;
}

static enum likeness judge(struct span head)
{
    for (size_t i = 0; i < 100 && head.size; i++) {
        struct span line = take_line(&head), name = metric_name(line), text = series_text(line, name);
        if (span_starts(line, "# HELP ") || span_starts(line, "# TYPE ") || span_ends(text, "\"}") ||
            (text.size && metric_find(name)))
            return LIKE_SURELY;
    }
    return LIKE_NOT;
}

static int read_text(struct source *source, struct error *err)
{
    return scrape_read(source, NULL, err);
}

const struct format prometheus_text_format = {"Prometheus text", judge, read_text};
