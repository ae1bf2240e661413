/* A chart is a stretched SVG over a hatched ground, which shows wherever there is no reading. Its words are HTML. */
#include "render/report/charts.h"

#include "render/html.h"
#include "render/report/timeline.h"
#include "render/text.h"

#include <math.h>

#define MOST_STRIPS 32
#define MOST_TICKS 7
#define WIDEST_LABEL 26
#define FINE 100
#define COARSE 20
#define DAY 86400

struct drawing {
    struct buffer *out;
    const struct sheet *sheet;
    struct timeline timeline;
};

static void row_begin(const struct drawing *drawing, const char *class, const char *label, const char *detail,
                      int height)
{
    AUTO(buffer_free) struct buffer brief = {0};
    text_shorten(&brief, span_of(label), WIDEST_LABEL);
    html_printf(
        drawing->out,
        "<div class=\"chart %s\"><p><b title=\"%s\">%s</b> <small>%s</small></p><svg class=\"unseen\" role=\"img\" "
        "aria-label=\"%s over time\" viewBox=\"0 0 %zu %d\" preserveAspectRatio=\"none\">",
        class, label, buffer_string(&brief), detail, label, drawing->timeline.count, height);
}

static void row_end(const struct drawing *drawing)
{
    html_printf(drawing->out, "</svg></div>\n");
}

/* Steps, each as high as its share. */
static void area(const struct drawing *drawing, const char *class, const double *shares, int height)
{
    long level = 0;
    size_t drawn = 0;
    html_printf(drawing->out, "<path class=\"%s\" d=\"M0 %d", class, height);
    for (size_t i = 0; i <= drawing->timeline.count; i++) {
        long next = i < drawing->timeline.count ? lround(fmin(fmax(shares[i], 0), 1) * height) : 0;
        if (next == level)
            continue;
        buffer_printf(drawing->out, "h%zuv%ld", i - drawn, level - next);
        level = next;
        drawn = i;
    }
    html_printf(drawing->out, "z\"/>");
}

static void stack(const struct drawing *drawing, const struct load *loads, int height)
{
    double seen[MOST_STEPS], held[MOST_STEPS], busy[MOST_STEPS];
    for (size_t i = 0; i < drawing->timeline.count; i++) {
        seen[i] = loads[i].seen / loads[i].all;
        held[i] = loads[i].held / loads[i].all;
        busy[i] = loads[i].busy / loads[i].all;
    }
    area(drawing, "free", seen, height);
    area(drawing, "idle", held, height);
    area(drawing, "busy", busy, height);
}

static void tips(const struct drawing *drawing, const struct load *loads)
{
    const struct sheet *sheet = drawing->sheet;
    const struct timeline *timeline = &drawing->timeline;
    for (size_t i = 0; i < timeline->count; i++) {
        const char *busy = phrase_percent(sheet, 100 * loads[i].busy / loads[i].seen);
        html_printf(drawing->out, "<path class=\"tip\" d=\"M%zu 0h1v%dh-1\"><title>%s: %s</title></path>", i, FINE,
                    phrase_time(sheet, timeline->start + (double)i * timeline->step,
                                timeline->step < 60 ? DATE_SECOND : DATE_FULL),
                    busy ? phrase(sheet, "%s busy", busy) : "unobserved");
    }
}

static void axis(const struct drawing *drawing)
{
    static const double steps[] = {1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14400, 21600, 43200};
    const struct sheet *sheet = drawing->sheet;
    double start = drawing->timeline.start, length = drawing->timeline.step * (double)drawing->timeline.count;
    double step = DAY * ceil(length / (MOST_TICKS + 0.5) / DAY), origin = start;
    for (size_t i = 0; i < COUNT(steps); i++)
        step = length / steps[i] <= MOST_TICKS ? fmin(step, steps[i]) : step;
    struct tm parts;
    if (sheet->dated && localtime_r(&(time_t){(time_t)start}, &parts)) {
        double unit = fmin(step, DAY), offset = (double)parts.tm_gmtoff;
        origin = ceil((start + offset) / unit) * unit - offset;
    }
    html_printf(drawing->out, "<div class=\"chart axis\"><p></p><div>");
    for (int i = 0; origin + i * step < start + 0.94 * length; i++) {
        double time = origin + i * step;
        bool midnight = strcmp(phrase_time(sheet, time, DATE_SECOND), "00:00:00") == 0;
        enum date_style style = step > 30 * DAY           ? DATE_MONTH
                                : step >= DAY || midnight ? DATE_DAY
                                : step >= 60              ? DATE_MINUTE
                                                          : DATE_SECOND;
        /* At noon, a change of the clocks cannot change the date. */
        html_printf(drawing->out, "<small style=\"left:%.1f%%\">%s</small>", 100 * (time - start) / length,
                    phrase_time(sheet, time + (sheet->dated && step >= DAY ? DAY / 2.0 : 0), style));
    }
    html_printf(drawing->out, "</div></div>\n");
}

static const char *share_text(const struct sheet *sheet, double share)
{
    return phrase_percent(sheet, 100 * share);
}

/* Of the GPUs whose size is known. */
static double mean_memory(const struct fleet *fleet)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < fleet->count; i++) {
        sum += fleet->gpus[i].subject->memory;
        count += fleet->gpus[i].subject->memory > 0;
    }
    return count ? sum / count : 0;
}

static void gauges(const struct drawing *drawing, const struct fleet *fleet)
{
    static const struct {
        const char *title, *class;
        enum subject_kind kind;
        enum gauge gauge;
        const char *(*text)(const struct sheet *sheet, double value);
    } rows[] = {
        {"SM activity", "busy", SUBJECT_GPU, GAUGE_SM, share_text},
        {"Tensor activity", "busy", SUBJECT_GPU, GAUGE_TENSOR, share_text},
        {"Memory held", "memory", SUBJECT_GPU, GAUGE_MEMORY, phrase_bytes},
        {"Power", "other", SUBJECT_GPU, GAUGE_POWER, phrase_watts},
        {"Requests a second", "other", SUBJECT_SERVER, GAUGE_SUCCESSES, phrase_large},
        {"Requests queued", "other", SUBJECT_SERVER, GAUGE_QUEUED, phrase_large},
    };
    for (size_t row = 0; row < COUNT(rows); row++) {
        double values[MOST_STEPS], seen[MOST_STEPS],
            top = rows[row].text == share_text      ? 1
                  : rows[row].gauge == GAUGE_MEMORY ? mean_memory(fleet)
                                                    : 0;
        if (!timeline_gauge(&drawing->timeline, fleet, rows[row].kind, rows[row].gauge, values))
            continue;
        for (size_t i = 0; i < drawing->timeline.count; i++)
            top = fmax(top, values[i]);
        for (size_t i = 0; i < drawing->timeline.count; i++) {
            seen[i] = !isnan(values[i]);
            values[i] /= top;
        }
        bool mean = rows[row].kind == SUBJECT_GPU && fleet->count > 1;
        row_begin(drawing, "gauge", rows[row].title,
                  phrase(drawing->sheet, "0 to %s%s", rows[row].text(drawing->sheet, top), mean ? " a GPU" : ""), FINE);
        area(drawing, "ground", seen, FINE);
        area(drawing, rows[row].class, values, FINE);
        row_end(drawing);
    }
}

struct strip {
    const char *label;
    size_t place;
    double busy, seen;
};

static int by_idleness(const void *a, const void *b)
{
    const struct strip *x = a, *y = b;
    double first = x->seen - x->busy, second = y->seen - y->busy;
    return first != second ? (first < second ? 1 : -1) : (x->place > y->place) - (x->place < y->place);
}

/* A strip for each GPU, or in a larger fleet for each host. `places` says which each GPU is in. */
static size_t strips_find(const struct fleet *fleet, struct strip *strips, size_t *places, bool by_host)
{
    json_auto_t *known = json_object();
    size_t count = 0;
    for (size_t i = 0; i < fleet->count; i++) {
        const struct fleet_gpu *gpu = &fleet->gpus[i];
        const char *host = by_host ? (gpu->subject->parent ? gpu->subject->parent : gpu->subject)->host : NULL;
        const json_t *place = host ? json_object_get(known, host) : NULL;
        places[i] = place ? (size_t)json_integer_value(place) : count++;
        if (host && !place)
            json_object_set_new_nocheck(known, host, json_integer((json_int_t)places[i]));
        struct strip *strip = &strips[places[i]];
        struct cell all = fleet_busy(gpu, ALL_TIME);
        *strip = (struct strip){host ? host : gpu->label, places[i], strip->busy + gpu->weight * all.sum,
                                strip->seen + gpu->weight * all.seen};
    }
    return count;
}

static void strips(const struct drawing *drawing, const struct fleet *fleet)
{
    const struct sheet *sheet = drawing->sheet;
    struct strip *all = arena_allocate(sheet->arena, fleet->count, sizeof *all);
    size_t *places = arena_allocate(sheet->arena, fleet->count, sizeof *places);
    size_t count = strips_find(fleet, all, places, fleet->count > MOST_STRIPS);
    if (count == 1) {
        *all = (struct strip){0};
        count = strips_find(fleet, all, places, false);
    }
    const char *noun = count < fleet->count ? "host" : "GPU";
    if (count > MOST_STRIPS)
        qsort(all, count, sizeof *all, by_idleness);
    html_printf(drawing->out, "<h3>%s <small>percent busy</small></h3>\n",
                count > MOST_STRIPS
                    ? phrase(sheet, "The %d most idle of %s", MOST_STRIPS, phrase_count(sheet, (double)count, noun))
                    : phrase(sheet, "Each %s", noun));
    for (const struct strip *strip = all; strip < all + lesser(count, MOST_STRIPS); strip++) {
        struct load loads[MOST_STEPS] = {0};
        for (size_t i = 0; i < fleet->count; i++)
            if (places[i] == strip->place)
                timeline_add(&drawing->timeline, &fleet->gpus[i], loads);
        row_begin(drawing, "strip", strip->label, share_text(sheet, strip->busy / strip->seen), COARSE);
        stack(drawing, loads, COARSE);
        row_end(drawing);
    }
    axis(drawing);
}

static void legend(struct buffer *out, bool busy, bool held)
{
    html_printf(out, "<p class=\"legend\">");
    if (busy)
        html_printf(out, "<span><i class=\"busy\"></i>busy</span> <span><i class=\"idle\"></i>%s</span> ",
                    held ? "allocated, but idle" : "idle");
    if (busy && held)
        html_printf(out, "<span><i class=\"free\"></i>not allocated</span> ");
    html_printf(out, "<span><i class=\"unseen\"></i>unobserved</span></p>\n");
}

void charts_timelines(struct buffer *out, const struct sheet *sheet, const struct fleet *fleet)
{
    struct drawing drawing = {out, sheet, timeline_cut(sheet, fleet->usage, MOST_STEPS)};
    if (drawing.timeline.count < 2)
        return;
    bool busy = !isnan(figure(sheet->summary, "busy_gpu_hours"));
    html_printf(out, "<section id=\"timelines\"><h2>Over time <small>%s</small></h2>\n",
                phrase_join(sheet, phrase(sheet, "in steps of %s", phrase_seconds(sheet, drawing.timeline.step)), ", ",
                            phrase_zone(sheet)));
    legend(out, busy, !isnan(figure(sheet->summary, "allocated_pct")));
    if (busy) {
        struct load loads[MOST_STEPS] = {0};
        for (size_t i = 0; i < fleet->count; i++)
            timeline_add(&drawing.timeline, &fleet->gpus[i], loads);
        row_begin(&drawing, "whole", fleet->count > 1 ? "All GPUs" : fleet->gpus->label, "0 to 100% of the time", FINE);
        stack(&drawing, loads, FINE);
        tips(&drawing, loads);
        row_end(&drawing);
    }
    gauges(&drawing, fleet);
    axis(&drawing);
    if (busy && fleet->count > 1)
        strips(&drawing, fleet);
    html_printf(out, "</section>\n");
}

/* The shares that the colours span. A fleet's mean moves little, and would otherwise be of one colour. */
struct range {
    double low, high;
};

static struct range heat_range(const struct calendar *calendar)
{
    struct range range = {1, 0};
    for (const struct day *day = calendar->days; day < calendar->days + calendar->count; day++)
        for (const struct load *hour = day->hours; hour < day->hours + 24; hour++)
            range = (struct range){fmin(range.low, hour->busy / hour->seen), fmax(range.high, hour->busy / hour->seen)};
    range = (struct range){floor(10 * range.low) / 10, fmax(ceil(10 * range.high - 1e-6) / 10, 0.1)};
    return (struct range){fmax(0, fmin(range.low, range.high - 0.3)), range.high};
}

static void heat_row(struct buffer *out, const struct sheet *sheet, const struct day *day, const char *name,
                     struct range range)
{
    html_printf(out, "<tr><th>%s</th>", name);
    for (int hour = 0; hour < 24; hour++) {
        double share = day->hours[hour].busy / day->hours[hour].seen,
               heat = (share - range.low) / (range.high - range.low);
        if (day->hours[hour].seen <= 0)
            html_printf(out, "<td class=\"unseen\" title=\"%s, %d:00: unobserved\"></td>", name, hour);
        else
            html_printf(out, "<td class=\"%s\" style=\"--heat:%.0f%%\" title=\"%s, %d:00: %s busy\">%.0f</td>",
                        heat > 0.7 ? "hot" : "", 100 * heat, name, hour, share_text(sheet, share), 100 * share);
    }
    html_printf(out, "</tr>\n");
}

void charts_heat_map(struct buffer *out, const struct sheet *sheet, const struct fleet *fleet)
{
    if (!sheet->dated || sheet->end - sheet->start < 3600 || isnan(figure(sheet->summary, "busy_gpu_hours")))
        return;
    struct calendar calendar;
    calendar_fill(&calendar, sheet, fleet);
    struct range range = heat_range(&calendar);
    html_printf(out,
                "<section id=\"heat-map\"><h2>By hour and day <small>percent busy, %s</small></h2>\n"
                "<table class=\"heat\"><tr><th></th>",
                phrase_zone(sheet));
    for (int hour = 0; hour < 24; hour++)
        html_printf(out, "<th>%d</th>", hour);
    html_printf(out, "</tr>\n");
    for (const struct day *day = calendar.days; day < calendar.days + calendar.count; day++)
        heat_row(out, sheet, day, phrase_time(sheet, day->when, calendar.weekly ? DATE_WEEKDAY : DATE_DAY), range);
    html_printf(out,
                "</table>\n<p class=\"legend\"><span>%.0f<i class=\"scale\"></i>%.0f%% of the observed time</span> "
                "<span><i class=\"unseen\"></i>unobserved</span>",
                100 * range.low, 100 * range.high);
    if (calendar.weekly)
        html_printf(out, " <span>The weeks are averaged.</span>");
    if (fleet->usage->width > 60 * MINUTE)
        html_printf(out, " <span>So much data is kept only to %s.</span>",
                    phrase_seconds(sheet, clock_seconds(fleet->usage->width)));
    html_printf(out, "</p></section>\n");
}
