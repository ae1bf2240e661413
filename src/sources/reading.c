/* What the readers of all formats share, but for the identity of GPUs. */
#include "base/csv.h"
#include "sources/source.h"

#include <errno.h>

#define HOUR (60 * MINUTE)

void source_damaged(struct source *source, uint64_t line)
{
    if (!source->origin->damaged++)
        source->origin->first_damaged_line = line;
}

void source_note(struct source *source, const char *format, ...)
{
    AUTO(buffer_free) struct buffer note = {0};
    const char *before = source->origin->note ? source->origin->note : "";
    buffer_printf(&note, "%s%s", before, *before ? " " : "");
    size_t start = note.size;
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&note, format, arguments);
    va_end(arguments);
    if (!strstr(before, buffer_string(&note) + start))
        source->origin->note = arena_copy(source->usage->arena, buffer_span(&note));
}

/* Clocks are put back by an hour, between 23:00 and 04:00, from Thursday night to Sunday, in spring or autumn. */
static bool is_put_back(int64_t before, int64_t after)
{
    if (before - after <= HOUR / 2 || before - after > HOUR || before / HOUR != after / HOUR)
        return false;
    struct tm parts;
    gmtime_r(&(time_t){after / SECOND + 3600}, &parts);
    return parts.tm_hour <= 4 && (parts.tm_wday == 0 || parts.tm_wday >= 5) &&
           (parts.tm_mon == 2 || parts.tm_mon == 3 || parts.tm_mon == 9 || parts.tm_mon == 10);
}

static bool ends_cell(char byte)
{
    return byte && strchr(CSV_SEPARATORS "\"\r\n", byte);
}

/* A later date in what has been read may show whether the day comes first. */
static bool find_order_ahead(struct source *source)
{
    struct span ahead = source->input ? input_ahead(source->input) : span_of("");
    for (size_t start = 0, at = 0; at < ahead.size && !source->moments.order; at++) {
        if (!ends_cell(ahead.bytes[at]))
            continue;
        moment_parse(&source->moments, span_trim((struct span){ahead.bytes + start, at - start}), &(int64_t){0});
        start = at + 1;
    }
    return source->moments.order;
}

int source_time(struct source *source, struct span text, int64_t *time, struct error *err)
{
    enum moment_kind kind = moment_read(&source->moments, text, time);
    if (kind == MOMENT_AMBIGUOUS && find_order_ahead(source))
        kind = moment_read(&source->moments, text, time);
    if (kind == MOMENT_AMBIGUOUS)
        return error_set(err, EINVAL,
                         "%s has the time '%.*s', whose day and month cannot be told apart; "
                         "save its dates as 2025-12-31",
                         source->origin->name, SPAN_ARGUMENTS(text));
    if (kind == MOMENT_WALL) {
        source->origin->no_zone = true;
        if (is_put_back(source->last_wall_time, *time)) {
            source->clock_shift += HOUR;
            source_note(source, "Its clock was put back for the winter; later times are shown an hour ahead of it.");
        }
        /* In spring it catches up, by the same step the other way. */
        if (source->clock_shift && is_put_back(source->last_wall_time, *time - 2 * HOUR))
            source->clock_shift -= HOUR;
        source->last_wall_time = *time;
        *time += source->clock_shift;
    }
    if (kind == MOMENT_NONE)
        return 0;
    source->last_time = *time;
    return 1;
}

bool source_time_of_day(struct source *source, struct span text, int64_t *time)
{
    if (!moment_of_day(text, time))
        return false;
    if (!source->origin->no_clock)
        source_note(source, "Its times have no date.");
    if (!source->origin->no_clock || *time < source->last_wall_time - 12 * HOUR)
        source->clock_shift += 24 * HOUR;
    source->origin->no_clock = true;
    source->last_wall_time = *time;
    *time += source->clock_shift;
    return true;
}

int64_t source_period(struct source *source)
{
    source->origin->no_clock = true;
    if (source->options->period)
        return source->options->period;
    source_note(source, "Its readings are taken to be a second apart; if they are not, give --period.");
    return SECOND;
}

int source_too_many(const struct source *source, struct error *err)
{
    return error_set(err, E2BIG, "%s names over %d GPUs and processes; report on a part of it", source->origin->name,
                     USAGE_MOST_SUBJECTS);
}
