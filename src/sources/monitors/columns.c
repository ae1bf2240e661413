#include "sources/monitors/columns.h"

/* Of a time before a line: "Sat Jan 2 03:04:05 PM UTC 2027". */
#define MOST_STAMP_WORDS 7

struct header {
    struct span words[MOST_COLUMNS + 1];
    size_t count;
    size_t stamp_words, lead; /* before the '#', and before the column of the GPU */
    bool has_date, has_time;
};

static bool parse_header(const struct dialect *dialect, struct span line, struct header *header)
{
    const char *mark = memchr(line.bytes, '#', line.size);
    if (!mark)
        return false;
    size_t before = (size_t)(mark - line.bytes);
    struct span *words = header->words;
    size_t at = header->stamp_words = fields_split((struct span){line.bytes, before}, words, MOST_STAMP_WORDS + 1);
    header->count = at + fields_split(span_from(line, before + 1), words + at, COUNT(header->words) - at);
    at += header->has_date = at < header->count && span_is_like(words[at], "Date");
    at += header->has_time = at < header->count && span_is_like(words[at], "Time");
    header->lead = at;
    return header->stamp_words <= MOST_STAMP_WORDS && header->count < MOST_COLUMNS && at + 1 < header->count &&
           dialect->is_header(words + at, header->count - at);
}

/* The line, or a copy of it in `room` that has no escape sequences. */
static struct span uncoloured(struct span line, struct buffer *room)
{
    if (!memchr(line.bytes, '\033', line.size))
        return line;
    room->size = 0;
    while (line.size) {
        size_t escape = escape_size(line);
        buffer_add(room, (struct span){line.bytes, !escape});
        line = span_from(line, greater(escape, 1));
    }
    return buffer_span(room);
}

static bool find_header(const struct dialect *dialect, struct span head, struct buffer *room, struct span *line)
{
    char newline = memchr(head.bytes, '\n', head.size) ? '\n' : '\r';
    struct header header;
    while (head.size) {
        *line = uncoloured(span_take(&head, newline), room);
        line->size -= span_ends(*line, "\r");
        if (parse_header(dialect, *line, &header))
            return true;
    }
    return false;
}

bool columns_judge(const struct dialect *dialect, struct span head)
{
    AUTO(buffer_free) struct buffer room = {0};
    return find_header(dialect, head, &room, &(struct span){0});
}

static bool take_header(struct columns *columns, struct span line)
{
    struct header header;
    if (!parse_header(columns->dialect, line, &header))
        return false;
    struct span names = fields_join(header.words[header.lead], header.words[header.count - 1]);
    if (header.lead == columns->lead && span_same(names, buffer_span(&columns->header)))
        return true;
    columns->header.size = columns->stamp.size = columns->untried.size = 0;
    buffer_add(&columns->untried, line);
    columns->untried_line = columns->recorder.source->input->line;
    buffer_add(&columns->header, names);
    columns->count = fields_split(buffer_span(&columns->header), columns->names, MOST_COLUMNS);
    for (size_t i = 0; i < columns->count; i++) {
        const struct meaning *meaning = columns->dialect->meanings;
        while (meaning->name && !span_is_like(columns->names[i], meaning->name))
            meaning++;
        columns->meanings[i] = meaning->name ? meaning : NULL;
    }
    columns->lead = header.lead;
    columns->stamp_words = header.stamp_words;
    columns->alignment = ALIGNED_NOT;
    columns->clock = header.has_time && header.has_date      ? CLOCK_FULL
                     : header.has_time || header.stamp_words ? CLOCK_OF_DAY
                                                             : CLOCK_NONE;
    columns->layouts++;
    return true;
}

bool columns_open(struct columns *columns, struct source *source, const struct dialect *dialect)
{
    *columns = (struct columns){.recorder = {.source = source}, .dialect = dialect, .round = 1};
    struct span line;
    return find_header(dialect, input_ahead(source->input), &columns->plain, &line) && take_header(columns, line);
}

bool columns_assume(struct columns *columns, struct span names)
{
    AUTO(buffer_free) struct buffer line = {0};
    buffer_printf(&line, "#%.*s", SPAN_ARGUMENTS(names));
    return take_header(columns, buffer_span(&line));
}

void columns_close(struct columns *columns)
{
    recorder_close(&columns->recorder);
    buffer_free(&columns->header);
    buffer_free(&columns->untried);
    buffer_free(&columns->proven);
    buffer_free(&columns->stamp);
    buffer_free(&columns->plain);
}

size_t columns_place(const struct columns *columns, const char *name)
{
    for (size_t i = 1; i < columns->count; i++)
        if (span_is_like(columns->names[i], name))
            return i;
    return 0;
}

void columns_reject(struct columns *columns)
{
    source_damaged(columns->recorder.source, columns->recorder.source->input->line);
}

static const char *end_of(struct span span)
{
    return span.bytes + span.size;
}

/* A value that is too wide for its column pushes the rest along. */
static bool lines_up(const struct columns *columns, enum alignment alignment, bool may_overflow)
{
    const struct span *names = columns->names, *fields = columns->fields;
    size_t count = columns->count - columns->dialect->ends_in_text;
    for (size_t i = 1 + columns->dialect->has_entities; i < count; i++) {
        ptrdiff_t beyond = alignment == ALIGNED_RIGHT
                               ? (end_of(fields[i]) - end_of(fields[i - 1])) - (end_of(names[i]) - end_of(names[i - 1]))
                               : (fields[i].bytes - fields[i - 1].bytes) - (names[i].bytes - names[i - 1].bytes);
        if (beyond && !(may_overflow && beyond > 0 && fields[i].bytes == end_of(fields[i - 1]) + 1))
            return false;
    }
    return true;
}

static bool is_whole(struct columns *columns, struct span line)
{
    struct span last = columns->fields[columns->count - 1];
    bool padded = end_of(last) < end_of(line);
    if (!columns->alignment) {
        enum alignment usual = columns->dialect->has_entities ? ALIGNED_LEFT : ALIGNED_RIGHT;
        bool spaced = memmem(columns->header.bytes, columns->header.size, "  ", 2);
        columns->alignment = spaced && lines_up(columns, usual, false) ? usual : ALIGNED_NOT;
        columns->padded = padded;
    } else if (!lines_up(columns, columns->alignment, true)) {
        return false;
    }
    if (columns->alignment == ALIGNED_RIGHT || padded)
        return true;
    /* Nothing else shows where its last number was to end. */
    const struct input *input = columns->recorder.source->input;
    bool cut = input->ended && end_of(line) == end_of(buffer_span(&input->text)) && last.size < columns->last_size;
    columns->last_size = last.size;
    return !cut && !(columns->alignment && columns->padded);
}

static struct span unbracketed(struct span text)
{
    bool bracketed = text.size > 2 && text.bytes[0] == '[' && span_ends(text, "]");
    return bracketed ? (struct span){text.bytes + 1, text.size - 2} : text;
}

/* 0 if the row's time is damaged. */
static int read_time(struct columns *columns, struct error *err)
{
    const struct span *words = columns->words;
    bool own = columns->clock == CLOCK_FULL || !columns->stamp_words;
    struct span last = words[(own ? columns->lead : columns->stamp_words) - 1];
    struct span text = unbracketed(fields_join(words[own ? columns->stamp_words : 0], last));
    if (span_same(text, buffer_span(&columns->stamp)))
        return 1;
    int found = source_time(columns->recorder.source, text, &columns->time, err);
    columns->dated |= found > 0;
    if (!found && columns->clock == CLOCK_OF_DAY && !columns->dated)
        found = source_time_of_day(columns->recorder.source, unbracketed(last), &columns->time);
    if (found > 0) {
        columns->stamp.size = 0;
        buffer_add(&columns->stamp, text);
    }
    return found;
}

/* Joins each run of words that are one space apart, as those of "GPU 0" and of a model's name are. */
static size_t join_entity(struct columns *columns, size_t count)
{
    struct span *words = columns->words;
    size_t kept = columns->lead + 1;
    for (size_t i = kept; i < count; i++) {
        bool spare = count - i + kept > columns->lead + columns->count;
        spare &= kept > columns->lead + 1 || i == columns->lead + 1;
        if (spare && words[i].bytes == end_of(words[kept - 1]) + 1)
            words[kept - 1] = fields_join(words[kept - 1], words[i]);
        else
            words[kept++] = words[i];
    }
    return kept;
}

static bool split_row(struct columns *columns, struct span line, size_t count)
{
    struct span *words = columns->words;
    size_t wanted = columns->lead + columns->count;
    if (count > wanted && columns->dialect->has_entities)
        count = join_entity(columns, count);
    if (count > wanted && columns->dialect->ends_in_text) {
        words[wanted - 1] = fields_join(words[wanted - 1], words[count - 1]);
        count = memmem(words[wanted - 1].bytes, words[wanted - 1].size, "  ", 2) ? 0 : wanted;
    }
    columns->fields = words + columns->lead;
    return count == wanted && is_whole(columns, line);
}

/* A new header that its first row does not fit, though the one before does, was that one with damage. */
static bool fit_row(struct columns *columns, struct span line, size_t count)
{
    bool fits = split_row(columns, line, count);
    if (!columns->untried.size)
        return fits;
    if (!fits && columns->proven.size) {
        AUTO(buffer_free) struct buffer doubted = columns->untried;
        uint64_t doubted_line = columns->untried_line;
        columns->untried = (struct buffer){0};
        take_header(columns, buffer_span(&columns->proven));
        fits = split_row(columns, line, fields_split(line, columns->words, COUNT(columns->words)));
        if (fits)
            source_damaged(columns->recorder.source, doubted_line);
        else
            take_header(columns, buffer_span(&doubted));
        columns->untried_line = doubted_line;
    }
    if (fits) {
        buffer_free(&columns->proven);
        columns->proven = columns->untried;
        columns->untried = (struct buffer){0};
    }
    return fits;
}

static bool has_digit(struct span line)
{
    for (size_t i = 0; i < line.size; i++)
        if ((unsigned)(line.bytes[i] - '0') < 10)
            return true;
    return false;
}

/* Digits would be those of a row that has been joined to it. */
static bool is_line_of_units(struct span line)
{
    return !has_digit(line) && span_has_like(line, "id");
}

/* A blank line, a header, or the line below one. */
static bool is_remark(struct columns *columns, struct span line, size_t count)
{
    if (count <= columns->stamp_words)
        return !count;
    struct span first = columns->words[columns->stamp_words];
    if (columns->words[0].bytes[0] != '#' && first.bytes[0] != '#' && !span_is_like(first, "ID"))
        return columns->dialect->has_entities && span_starts(line, "dmon was stopped");
    if (!take_header(columns, line) && !is_line_of_units(fields_join(first, columns->words[count - 1])) &&
        columns->recorder.source->origin->rows)
        columns_reject(columns);
    return true;
}

/* A title may have as many words as a row, but a row has digits, and begins in ASCII. */
static bool is_title(const struct columns *columns, struct span line, size_t count)
{
    if (columns->recorder.source->origin->rows || memchr(line.bytes, '#', line.size))
        return false;
    struct span start = fields_join(columns->words[0], columns->words[count > 1]);
    for (size_t i = 0; i < start.size; i++)
        if (start.bytes[i] & 0x80)
            return true;
    return !has_digit(line);
}

/* Neither a row nor a remark. Text above the first row is a title. */
static int take_stray(struct columns *columns, struct span line, struct error *err)
{
    struct source *source = columns->recorder.source;
    int64_t time;
    int found = source_time(source, unbracketed(span_trim(line)), &time, err);
    if (found > 0 && !columns->clock) {
        columns->time = time;
        columns->dated = true;
        columns->round++;
    }
    bool title = !source->origin->rows && (unsigned)(columns->words[0].bytes[0] - '0') >= 10 &&
                 !span_starts(columns->words[0], "GPU");
    if (!found && !take_header(columns, line) && !title)
        columns_reject(columns);
    return found;
}

int columns_next(struct columns *columns, struct error *err)
{
    struct source *source = columns->recorder.source;
    struct span line;
    int status;
    while ((status = input_line(source->input, &line, err)) > 0) {
        line = uncoloured(line, &columns->plain);
        size_t count = fields_split(line, columns->words, COUNT(columns->words));
        if (is_remark(columns, line, count) || is_title(columns, line, count))
            continue;
        /* A line of `date` can have as many words as a row. */
        bool is_date = !columns->clock && memchr(line.bytes, ':', line.size) &&
                       moment_parse(&(struct moments){0}, span_trim(line), &(int64_t){0});
        if (is_date || !fit_row(columns, line, count)) {
            if (take_stray(columns, line, err) < 0)
                return -1;
            continue;
        }
        if (!columns->clock && !columns->dated && !columns->period)
            columns->recorder.period = columns->period = source_period(source);
        if (!columns->clock || (status = read_time(columns, err)))
            return status;
        columns_reject(columns);
    }
    return status;
}

void columns_turn(struct columns *columns)
{
    columns->round++;
    if (columns->clock)
        return;
    struct source *source = columns->recorder.source;
    if (!columns->period) {
        columns->period = source_period(source);
        source->origin->no_clock = false;
    }
    columns->time = columns->time < NEVER / 2 ? columns->time + columns->period : columns->time;
}

int columns_commit(struct columns *columns, struct device *device, const double *values, struct error *err)
{
    if (device->round == columns->round)
        columns_turn(columns);
    device->round = columns->round;
    columns->recorder.source->origin->rows++;
    memcpy(device->values, values, sizeof device->values);
    return recorder_commit(&columns->recorder, device, columns->time, err);
}
