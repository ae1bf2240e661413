#include "usage/feed.h"

#include <math.h>

/* How many intervals on each side say what is usual. */
#define AROUND 4
#define RING 16

/* With nothing to compare it to, two readings further apart than this are two snapshots. */
#define LONGEST_LONE_INTERVAL (60 * MINUTE)

struct feed {
    struct usage *usage;
    struct origin *origin;
    int64_t period;
    int64_t stood; /* the last reading that was counted */
    size_t count;
    uint64_t added, counted;
    uint64_t turns; /* from forwards to backwards, or back */
    unsigned alike; /* readings of the latest moment */
    int64_t times[RING];
    double *values; /* RING rows of `count` */
    struct track *tracks[];
};

struct feed *feed_open(struct usage *usage, struct origin *origin, struct track *const *tracks, size_t count,
                       int64_t period)
{
    struct feed *feed = must_calloc(1, sizeof *feed + count * sizeof(struct track *));
    *feed = (struct feed){usage, origin, period, .count = count, .values = must_calloc(RING * count, sizeof(double))};
    memcpy((void *)feed->tracks, (const void *)tracks, count * sizeof(struct track *));
    return feed;
}

static double *row(const struct feed *feed, uint64_t reading)
{
    return feed->values + reading % RING * feed->count;
}

/* From this reading to the next. */
static int64_t step(const struct feed *feed, uint64_t reading)
{
    return feed->times[(reading + 1) % RING] - feed->times[reading % RING];
}

static int longest_first(const void *a, const void *b)
{
    int64_t one = *(const int64_t *)a, other = *(const int64_t *)b;
    return (one < other) - (one > other);
}

/* Not the median, which two loggers that write in turn would make the shorter of their intervals. 0 if unknown. */
static int64_t usual_step(const struct feed *feed, uint64_t reading)
{
    int64_t steps[2 * AROUND];
    size_t count = 0;
    for (uint64_t other = excess(reading, AROUND); other <= reading + AROUND && other + 1 < feed->added; other++)
        if (other != reading)
            steps[count++] = llabs(step(feed, other));
    qsort(steps, count, sizeof *steps, longest_first);
    return count ? steps[lesser(count / 2, 2)] : 0;
}

static int64_t standing_time(const struct feed *feed, uint64_t reading)
{
    int64_t interval = reading + 1 < feed->added ? llabs(step(feed, reading)) : NEVER;
    if (feed->period)
        return interval < feed->period + feed->period / 2 ? interval : feed->period;
    if (interval / 5 <= feed->stood / 2)
        return interval;
    int64_t usual = usual_step(feed, reading);
    if (feed->added == 2)
        return llabs(step(feed, 0)) <= LONGEST_LONE_INTERVAL ? llabs(step(feed, 0)) : 0;
    return interval / 5 <= usual / 2 ? interval : usual;
}

static void count_reading(struct feed *feed)
{
    uint64_t reading = feed->counted++;
    bool is_last = reading + 1 == feed->added;
    int64_t time = feed->times[reading % RING], next = is_last ? time : time + step(feed, reading);
    int64_t stands = feed->stood = standing_time(feed, reading);
    /* A single step back is a new run of the logger. In a file that has the newest first, all steps are. */
    bool falls =
        (is_last || next < time) && (reading ? step(feed, reading - 1) < 0 : feed->added > 2 && step(feed, 1) < 0);
    feed->turns += reading && !is_last && (next < time) != (step(feed, reading - 1) < 0);
    int64_t start = falls ? time - stands : time;
    const double *values = row(feed, reading), *following = row(feed, reading + 1);
    for (size_t i = 0; i < feed->count; i++) {
        struct track *track = feed->tracks[i];
        if (isnan(values[i]))
            continue;
        if (!gauge_counts(track->gauge)) {
            track_hold(feed->usage, track, start, start + stands, values[i]);
        } else if (!is_last && !isnan(following[i]) && (next > time || falls)) {
            double before = falls ? following[i] : values[i], after = falls ? values[i] : following[i];
            track_hold(feed->usage, track, earlier(time, next), later(time, next),
                       after >= before ? after - before : after);
        }
    }
}

void feed_add(struct feed *feed, int64_t time, const double *values)
{
    bool again = feed->added && feed->times[(feed->added - 1) % RING] == time;
    bool wanted = time >= feed->usage->since && time < feed->usage->until;
    feed->alike = again ? feed->alike + 1 : 1;
    feed->added += !again;
    feed->times[(feed->added - 1) % RING] = time;
    double *kept = row(feed, feed->added - 1);
    for (size_t i = 0; i < feed->count; i++) {
        struct track *track = feed->tracks[i];
        double value = values[i];
        if (!(value >= 0 && value <= gauge_facts[track->gauge].most)) {
            feed->origin->discarded += !isnan(value);
            kept[i] = again ? kept[i] : NAN;
            continue;
        }
        bool averaged = again && !isnan(kept[i]) && !gauge_counts(track->gauge);
        kept[i] = averaged ? kept[i] + (value - kept[i]) / feed->alike : value;
        if (wanted) {
            track->readings++;
            track->plain_sum += value;
            track->last = value;
        }
    }
    if (feed->added - feed->counted > AROUND + 2)
        count_reading(feed);
}

void feed_close(struct feed **ending)
{
    struct feed *feed = STEAL(*ending);
    if (!feed)
        return;
    while (feed->counted < feed->added)
        count_reading(feed);
    feed->origin->disordered |= feed->turns > 8 && feed->turns > feed->added / 4;
    free(feed->values);
    free(feed);
}
