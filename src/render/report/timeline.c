#include "render/report/timeline.h"

#include <math.h>

#define DAY 86400

/* Every time zone is a whole number of these from UTC. */
#define QUARTER 900

struct timeline timeline_cut(const struct sheet *sheet, const struct usage *usage, size_t most_steps)
{
    if (!(sheet->end > sheet->start))
        return (struct timeline){0};
    double width = clock_seconds(usage->width), first = floor(sheet->start / width);
    double slots = ceil(sheet->end / width) - first, in_step = ceil(slots / (double)most_steps);
    return (struct timeline){first * width,   in_step * width,  (size_t)ceil(slots / in_step), sheet->start, sheet->end,
                             (uint32_t)first, (uint32_t)in_step};
}

static uint32_t first_slot(const struct timeline *timeline, size_t step)
{
    return (uint32_t)lesser(timeline->first_slot + step * timeline->slots_in_step, UINT32_MAX);
}

void timeline_add(const struct timeline *timeline, const struct fleet_gpu *gpu, struct load *loads)
{
    for (size_t i = 0; i < timeline->count; i++) {
        double start = timeline->start + (double)i * timeline->step;
        loads[i].all += gpu->weight * (fmin(start + timeline->step, timeline->to) - fmax(start, timeline->from));
    }
    for (size_t i = 0; gpu->busy && i < BUFFER_COUNT(&gpu->busy->cells, struct cell); i++) {
        const struct cell *cell = BUFFER_ITEMS(&gpu->busy->cells, struct cell) + i;
        struct load *load =
            &loads[lesser(excess(cell->slot, timeline->first_slot) / timeline->slots_in_step, timeline->count - 1)];
        load->busy += gpu->weight * cell->sum;
        load->held += gpu->weight * fmin(fleet_held(gpu, cell), cell->seen);
        load->seen += gpu->weight * cell->seen;
    }
}

bool timeline_gauge(const struct timeline *timeline, const struct fleet *fleet, enum subject_kind kind,
                    enum gauge gauge, double *values)
{
    double sums[MOST_STEPS] = {0}, weights[MOST_STEPS] = {0};
    AUTO(buffer_free) struct buffer subjects = {0};
    for (size_t i = 0; kind == SUBJECT_GPU && i < fleet->count; i++)
        *BUFFER_PUSH(&subjects, const struct subject *) = fleet->gpus[i].subject;
    SUBJECTS_EACH (subject, fleet->usage)
        if (kind != SUBJECT_GPU && subject->kind == kind)
            *BUFFER_PUSH(&subjects, const struct subject *) = subject;
    LISTED_EACH (subject, &subjects) {
        for (size_t i = 0; i < timeline->count && subject_track(subject, gauge); i++) {
            struct cell cell = gauge_sum(subject, gauge, first_slot(timeline, i), first_slot(timeline, i + 1));
            if (cell.seen <= 0)
                continue;
            sums[i] += kind == SUBJECT_GPU ? cell.sum : cell_mean(cell);
            weights[i] = kind == SUBJECT_GPU ? weights[i] + cell.seen : 1;
        }
    }
    bool known = false;
    for (size_t i = 0; i < timeline->count; i++) {
        values[i] = weights[i] > 0 ? sums[i] / weights[i] : NAN;
        known |= weights[i] > 0;
    }
    return known;
}

/* A cell longer than a quarter of an hour is spread evenly. */
static void quarters_add(struct load *quarters, int64_t first, int64_t end, const struct fleet_gpu *gpu, int64_t width)
{
    int64_t spread = later(1, width / QUARTER);
    for (size_t i = 0; gpu->busy && i < BUFFER_COUNT(&gpu->busy->cells, struct cell); i++) {
        const struct cell *cell = BUFFER_ITEMS(&gpu->busy->cells, struct cell) + i;
        int64_t start = cell->slot * width / QUARTER;
        for (int64_t at = later(start, first); at < earlier(start + spread, end); at++) {
            quarters[at - first].busy += gpu->weight * cell->sum / (double)spread;
            quarters[at - first].seen += gpu->weight * cell->seen / (double)spread;
        }
    }
}

/* Since 1970, by the local clock. */
static int64_t local_hours(int64_t quarter)
{
    struct tm parts = {0};
    localtime_r(&(time_t){quarter * QUARTER}, &parts);
    return later(0, quarter * QUARTER + parts.tm_gmtoff) / 3600;
}

void calendar_fill(struct calendar *calendar, const struct sheet *sheet, const struct fleet *fleet)
{
    int64_t end = (int64_t)ceil(sheet->end / QUARTER),
            first = (int64_t)(fmax(sheet->start, sheet->end - 366 * DAY) / QUARTER);
    AUTO(memory_free) struct load *quarters = must_calloc((size_t)(end - first), sizeof *quarters);
    for (size_t i = 0; i < fleet->count; i++)
        quarters_add(quarters, first, end, &fleet->gpus[i], fleet->usage->width / SECOND);
    int64_t first_day = local_hours(first) / 24, days = local_hours(end - 1) / 24 - first_day + 1;
    *calendar = (struct calendar){.weekly = days > MOST_DAYS, .count = days > MOST_DAYS ? 7 : (size_t)days};
    for (int64_t at = first; at < end; at++) {
        /* 1970 began on a Thursday. */
        int64_t hours = local_hours(at), row = calendar->weekly ? (hours / 24 + 3) % 7 : hours / 24 - first_day;
        struct day *day = &calendar->days[earlier(later(row, 0), MOST_DAYS - 1)];
        day->when = (double)(at * QUARTER);
        day->hours[hours % 24].busy += quarters[at - first].busy;
        day->hours[hours % 24].seen += quarters[at - first].seen;
    }
}
