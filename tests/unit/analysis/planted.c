#include "planted.h"

#include "base/random.h"
#include "usage/feed.h"

#include <math.h>

static const double bounds[] = {0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, INFINITY};

double about(struct planting *at, double value, double spread)
{
    return fmax(0, value + spread * ((double)random_in(&at->seed, 0, 2000) / 1000 - 1));
}

void at_work(struct planting *at, double busy, double gib)
{
    busy = fmin(1, round(100 * busy) / 100);
    at->gpu[GAUGE_BUSY] = busy;
    at->gpu[GAUGE_MEMORY] = gib * about(at, 1, 0.01) * GIB;
    at->gpu[GAUGE_POWER] = about(at, 100 + 520 * busy, 25);
    at->gpu[GAUGE_BANDWIDTH] = busy * about(at, 0.45, 0.1);
    at->gpu[GAUGE_CLOCK] = busy > 0.02 ? about(at, 1900, 80) : 345;
}

void at_service(struct planting *at, double rate, double queued, double latency)
{
    at->server[GAUGE_SUCCESSES] = rate * about(at, 1, 0.3);
    at->server[GAUGE_QUEUED] = round(about(at, queued, queued / 2));
    at->latency = latency;
}

bool in_burst(struct planting *at, double burst, double pause)
{
    while (at->time >= at->until) {
        at->on = !at->on;
        at->until += (at->on ? burst : pause) * about(at, 1, 0.5);
    }
    return at->on;
}

/* One subject's feed, which is opened by its first reading. */
struct outlet {
    struct subject *subject;
    struct feed *feed;
    size_t count;
    struct track *tracks[GAUGE_COUNT];
    double values[GAUGE_COUNT];
};

static void outlet_open(struct outlet *outlet, struct usage *usage, const double *readings)
{
    for (enum gauge gauge = 0; gauge < GAUGE_COUNT; gauge++)
        if (!isnan(readings[gauge]))
            outlet->tracks[outlet->count++] = usage_track(usage, outlet->subject, gauge, 0, "");
    for (size_t i = 0; !isnan(readings[GAUGE_SUCCESSES]) && i < COUNT(bounds); i++)
        outlet->tracks[outlet->count++] = usage_track(usage, outlet->subject, GAUGE_LATENCY, bounds[i], "");
    outlet->feed = feed_open(usage, usage_origin(usage, "planted"), outlet->tracks, outlet->count, 0);
}

/* A pattern gives a counter's rate. Latencies lie evenly up to the slowest. */
static void outlet_add(struct outlet *outlet, const struct planting *at, const double *readings)
{
    for (size_t i = 0; i < outlet->count; i++)
        if (!gauge_counts(outlet->tracks[i]->gauge))
            outlet->values[i] = readings[outlet->tracks[i]->gauge];
    feed_add(outlet->feed, PLANTED_START + llround(at->time * SECOND), outlet->values);
    for (size_t i = 0; i < outlet->count; i++) {
        const struct track *track = outlet->tracks[i];
        if (track->gauge == GAUGE_LATENCY)
            outlet->values[i] += at->period * readings[GAUGE_SUCCESSES] * fmin(1, track->bound / at->latency);
        else if (gauge_counts(track->gauge))
            outlet->values[i] += at->period * readings[track->gauge];
    }
}

struct subject *plant(struct usage *usage, const char *name, pattern *make, double period, double length, uint64_t seed)
{
    struct subject *gpu = usage_subject(usage, SUBJECT_GPU, NULL, span_of(""), span_of(name));
    gpu->memory = 80.0 * GIB;
    gpu->power_limit = 700;
    gpu->top_clock = 1980;
    struct planting at = {.seed = seed, .length = length, .period = period};
    struct outlet outlets[] = {[SUBJECT_GPU] = {gpu}, [SUBJECT_HOLDER] = {0}, [SUBJECT_SERVER] = {0}};
    double *readings[] = {[SUBJECT_GPU] = at.gpu, [SUBJECT_HOLDER] = at.holder, [SUBJECT_SERVER] = at.server};
    for (size_t step = 0; (at.time = (double)step * period) < length; step++) {
        for (size_t i = 0; i < GAUGE_COUNT; i++)
            at.gpu[i] = at.holder[i] = at.server[i] = NAN;
        make(&at);
        if (!isnan(at.server[GAUGE_SUCCESSES]))
            at.holder[GAUGE_ALLOCATED] = 1;
        for (enum subject_kind kind = 0; kind < COUNT(outlets); kind++) {
            struct outlet *outlet = &outlets[kind];
            if (!outlet->subject && !isnan(readings[kind][kind == SUBJECT_HOLDER ? GAUGE_ALLOCATED : GAUGE_SUCCESSES]))
                outlet->subject =
                    usage_subject(usage, kind, kind == SUBJECT_HOLDER ? gpu : NULL, span_of(""), span_of(name));
            if (outlet->subject && !outlet->feed)
                outlet_open(outlet, usage, readings[kind]);
            if (outlet->feed)
                outlet_add(outlet, &at, readings[kind]);
        }
    }
    for (size_t i = 0; i < COUNT(outlets); i++)
        feed_close(&outlets[i].feed);
    return gpu;
}
