#include "sources/request_log.h"

#include "base/numeral.h"
#include "base/units.h"

#include <errno.h>
#include <math.h>

#define LONGEST_REQUEST (MINUTE * 60 * 24 * 30)

/* The year 2200, which leaves room in a count of nanoseconds. */
#define LATEST_SECOND 7.26e9

enum { TIME, TIME_MS, DATE, SERVICE, DURATION, DURATION_MS };

#define TIME_NAMES "timestamp|time|ts|datetime|time_s|timestamp_s|start_time|start|started_at|arrival|created_at"

static const struct csv_column columns[] = {
    [TIME] = {TIME_NAMES "|time_ms|timestamp_ms|date", false},
    [TIME_MS] = {"time_ms|timestamp_ms", true},
    [DATE] = {"date", true},
    [SERVICE] = {"service|service_name|model|model_name|model_id", true},
    [DURATION] = {"duration|duration_s|duration_seconds|latency|latency_s|latency_seconds|seconds|request_time", true},
    [DURATION_MS] = {"duration_ms|latency_ms", true},
};

int request_log_header(struct csv *csv, struct error *err)
{
    return csv_header(csv, columns, COUNT(columns), err);
}

/* These two return what follows, or NULL. */
static const char *read_date(const char *text, struct tm *parts)
{
    /* 01/02/2025 is not among them, since it can be read in two ways. */
    static const char *const formats[] = {"%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d/%b/%Y:"};
    for (size_t i = 0; i < COUNT(formats); i++) {
        const char *rest = strptime(text, formats[i], parts);
        if (rest && parts->tm_year >= 70)
            return rest;
    }
    return NULL;
}

static const char *read_clock(const char *text, struct tm *parts, int64_t *fraction)
{
    const char *rest = strptime(text, "%H:%M:%S", parts);
    if (!rest)
        return NULL;
    if (*rest == '.' || *rest == ',')
        for (int64_t unit = SECOND / 10; rest++, *rest >= '0' && *rest <= '9'; unit /= 10)
            *fraction += (*rest - '0') * unit;
    if (!*rest || !strcmp(rest + strspn(rest, " "), "UTC"))
        return "";
    return strptime(rest, " %z", parts);
}

/* The date may have a column of its own. A time without a zone is taken as UTC. */
static bool read_moment(const struct csv *csv, int64_t *time)
{
    struct tm parts = {0};
    int64_t fraction = 0;
    const char *text = csv_text(csv, TIME).bytes, *rest = read_date(text, &parts);
    if (!rest && !read_date(csv_text(csv, DATE).bytes, &parts))
        return false;
    rest = read_clock(rest ? rest + strspn(rest, "Tt ") : text, &parts, &fraction);
    long offset = parts.tm_gmtoff;
    time_t seconds = timegm(&parts) - offset;
    if (!rest || *rest || seconds < 0 || (double)seconds > LATEST_SECOND)
        return false;
    *time = seconds * SECOND + fraction;
    return true;
}

static int read_time(const struct csv *csv, int64_t *time, struct error *err)
{
    struct span text = csv_text(csv, TIME);
    double number;
    if (read_moment(csv, time))
        return 0;
    if (numeral_parse(text, '.', &number) || numeral_parse(text, ',', &number)) {
        if (csv_number(csv, TIME, &number, err) < 0)
            return -1;
        /* Beside another column of times, time_ms may be anything. */
        number /= csv_text(csv, TIME_MS).bytes == text.bytes ? 1000 : 1;
        /* Since 1970, in milliseconds, microseconds or nanoseconds. */
        for (int i = 0; i < 3 && number > 1e11; i++)
            number /= 1000;
        if (number >= 0 && number <= LATEST_SECOND) {
            *time = llround(number * 1e6) * 1000;
            return 0;
        }
    }
    error_set(err, EINVAL, "'%.40s' is not a time: write it as 2025-01-31 18:17:03.98, or as a number of seconds",
              text.bytes);
    return csv_blame(csv, err);
}

/* Returns 1 if the row has one. */
static int read_duration(const struct csv *csv, int64_t *duration, struct error *err)
{
    size_t column = csv_has(csv, DURATION_MS) ? DURATION_MS : DURATION;
    struct span text = csv_text(csv, column);
    double number;
    if (!text.size || span_is(text, "-"))
        return 0;
    if (strchr("smh", text.bytes[text.size - 1])) {
        if (duration_parse(text.bytes, duration, err) < 0)
            return csv_blame(csv, err);
        number = (double)*duration;
    } else if (csv_number(csv, column, &number, err) < 0) {
        return -1;
    } else {
        number *= (double)(column == DURATION_MS ? MILLISECOND : SECOND);
    }
    if (number < 0 || number > (double)LONGEST_REQUEST) {
        error_set(err, ERANGE, "a request cannot last '%.40s': the range is 0 to 30 days", text.bytes);
        return csv_blame(csv, err);
    }
    *duration = later(llround(number), 1);
    return 1;
}

static int read_row(const struct csv *csv, int64_t request, struct trace *trace, struct error *err)
{
    struct burst burst = {.duration = request, .count = 1};
    int timed = read_time(csv, &burst.first, err) < 0 ? -1 : read_duration(csv, &burst.duration, err);
    if (timed < 0)
        return -1;
    trace->timed |= timed;
    burst.last = burst.first;
    struct trace_service *service;
    struct span name = csv_has(csv, SERVICE) ? csv_text(csv, SERVICE) : span_of(csv_name(csv));
    if (!name.size)
        error_set(err, EINVAL, "the request names no service; name one, or remove the row");
    else if (trace_service(trace, name, &service, err) == 0 && trace_add(trace, service, burst, err) == 0)
        return 0;
    return csv_blame(csv, err);
}

int request_log_read(struct csv *csv, int64_t request, struct trace *trace, struct error *err)
{
    for (int more; (more = csv_next(csv, err)) != 0;)
        if (more < 0 || read_row(csv, request, trace, err) < 0)
            return -1;
    return 0;
}
