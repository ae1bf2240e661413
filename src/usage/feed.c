#include "usage/feed.h"

#include <math.h>

/* How many intervals on each side say what is usual. */
#define AROUND 4
#define RING 16

/* With nothing to compare it to, two readings further apart than this are two snapshots. */
#define LONGEST_LONE_INTERVAL (60 * MINUTE)

/* A reading so far from its neighbours has the wrong year, unless the next bears it out. */
#define LEAP (INT64_C(300) * 24 * 60 * MINUTE)
#define MOST_DOUBTED 2

/* How far readings out of order may move the mean of GAUGE_BUSY. */
#define MOST_BIAS 0.01

/* Two tracks at once, and with masks, since a branch on whether a GPU is idle is often guessed wrong. */
typedef double pair __attribute__((vector_size(2 * sizeof(double))));
typedef int64_t mask __attribute__((vector_size(sizeof(pair))));

struct sums {
    pair sum, peak, quiet, quiet_up_to;
    mask spells, was_quiet;
};

/* Nearly every reading of a long log follows the one before, in the same cell. They enter the tracks as one. */
struct run {
    int64_t start, end, limit;
    uint64_t missing; /* a bit for each track that has no values in it */
    struct sums *sums;
};

struct doubted {
    int64_t time;
    uint64_t line;
};

struct feed {
    struct usage *usage;
    struct origin *origin;
    int64_t period;
    int64_t stood; /* the last reading that was counted */
    size_t count;
    uint64_t added, counted;
    uint64_t turns;       /* from forwards to backwards, or back */
    int64_t turned;       /* the latest time from which it went back */
    uint64_t lost;        /* readings before that, whose time was covered already */
    double bias, scatter; /* by how much those were busier than that time: the sum, and that of squares */
    unsigned alike;       /* readings of the latest moment */
    int64_t times[RING];
    uint64_t missing[RING];
    size_t pairs;
    double *values; /* RING rows of that many pairs, and then those of the doubted */
    struct doubted doubted[MOST_DOUBTED];
    size_t doubts;
    struct run run;
    struct track *tracks[];
};

struct feed *feed_open(struct usage *usage, struct origin *origin, struct track *const *tracks, size_t count,
                       int64_t period)
{
    struct feed *feed = must_calloc(1, sizeof *feed + count * sizeof(struct track *));
    size_t pairs = (count + 1) / 2;
    *feed = (struct feed){usage,
                          origin,
                          period,
                          .count = count,
                          .pairs = pairs,
                          .values = must_calloc((RING + MOST_DOUBTED) * pairs, sizeof(pair)),
                          .run.sums = must_calloc(pairs, sizeof(struct sums))};
    memcpy((void *)feed->tracks, (const void *)tracks, count * sizeof(struct track *));
    return feed;
}

static double *row(const struct feed *feed, uint64_t reading)
{
    return feed->values + reading % RING * 2 * feed->pairs;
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
static __attribute__((noinline)) int64_t usual_step(const struct feed *feed, uint64_t reading)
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

static void run_end(struct feed *feed)
{
    struct run *run = &feed->run;
    for (size_t i = 0; i < feed->count && run->end > run->start; i++) {
        const struct sums *sums = &run->sums[i / 2];
        if (run->missing >> i & 1)
            continue;
        feed->tracks[i]->was_quiet = sums->was_quiet[i % 2];
        track_merge(feed->usage, feed->tracks[i], run->start, run->end,
                    (struct cell){0, (float)sums->peak[i % 2], clock_seconds(run->end - run->start), sums->sum[i % 2],
                                  (float)sums->quiet[i % 2], (float)sums->spells[i % 2]});
    }
    run->start = run->end = run->limit = 0;
}

/* Not over time that is covered already or unwanted, of which each reading must lose exactly its own part. */
static __attribute__((noinline)) bool run_begin(struct feed *feed, int64_t start, uint64_t missing)
{
    const struct usage *usage = feed->usage;
    if (start < usage->since || start >= usage->until)
        return false;
    for (size_t i = 0; i < feed->count; i++) {
        const struct track *track = feed->tracks[i];
        struct sums *sums = &feed->run.sums[i / 2];
        if (gauge_counts(track->gauge) || track_end(track) > start)
            return false;
        if (i % 2 == 0)
            *sums = (struct sums){0};
        sums->quiet_up_to[i % 2] = gauge_facts[track->gauge].quiet;
        sums->was_quiet[i % 2] = -(int64_t)track->was_quiet;
    }
    int64_t limit = earlier((start / usage->width + 1) * usage->width, usage->until);
    feed->run = (struct run){start, start, limit, missing, feed->run.sums};
    return true;
}

static inline void run_extend(struct feed *feed, int64_t end, const double *values)
{
    double length = (double)(end - feed->run.end) * (1.0 / SECOND);
    pair seconds = {length, length};
    feed->run.end = end;
    for (size_t i = 0; i < feed->pairs; i++) {
        struct sums *sums = &feed->run.sums[i];
        pair value = {values[2 * i], values[2 * i + 1]};
        mask quiet = value <= sums->quiet_up_to, higher = value > sums->peak;
        sums->sum += value * seconds;
        sums->peak = (pair)(((mask)value & higher) | ((mask)sums->peak & ~higher));
        sums->quiet += (pair)((mask)seconds & quiet);
        sums->spells -= sums->was_quiet & ~quiet;
        sums->was_quiet = quiet;
    }
}

/* Returns where the part begins that no run could take. */
static int64_t run_add(struct feed *feed, uint64_t reading, int64_t start, int64_t end)
{
    struct run *run = &feed->run;
    uint64_t missing = feed->missing[reading % RING];
    bool is_short = end - start < feed->usage->width;
    while (start < end) {
        if (!is_short || start != run->end || start >= run->limit || missing != run->missing) {
            run_end(feed);
            if (!is_short || !run_begin(feed, start, missing))
                break;
        }
        start = earlier(end, run->limit);
        run_extend(feed, start, row(feed, reading));
    }
    return start;
}

static void note_lost(struct feed *feed, int64_t time, const double *values)
{
    uint32_t slot = (uint32_t)(time / feed->usage->width);
    feed->lost++;
    for (size_t i = 0; i < feed->count; i++) {
        if (feed->tracks[i]->gauge != GAUGE_BUSY)
            continue;
        double above = values[i] - cell_mean(track_sum(feed->tracks[i], slot, slot + 1));
        feed->bias += isnan(above) ? 0 : above;
        feed->scatter += isnan(above) ? 0 : above * above;
    }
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
    if (reading && !is_last && (next < time) != (step(feed, reading - 1) < 0)) {
        feed->turns++;
        feed->turned = later(feed->turned, time);
    }
    int64_t end = falls ? time : time + stands, start = run_add(feed, reading, end - stands, end);
    if (stands && start == end)
        return;
    const double *values = row(feed, reading), *following = row(feed, reading + 1);
    if (time < feed->turned && track_covers(feed->tracks[0], start))
        note_lost(feed, start, values);
    for (size_t i = 0; i < feed->count; i++) {
        struct track *track = feed->tracks[i];
        if (isnan(values[i]))
            continue;
        if (!gauge_counts(track->gauge)) {
            track->repeats += track_covers(track, start);
            track_hold(feed->usage, track, start, end, values[i]);
        } else if (!is_last && !isnan(following[i]) && (next > time || falls)) {
            double before = falls ? following[i] : values[i], after = falls ? values[i] : following[i];
            track_hold(feed->usage, track, earlier(time, next), later(time, next),
                       after >= before ? after - before : after);
        }
    }
}

static inline __attribute__((always_inline)) void keep(struct feed *feed, const double *values, bool again, bool wanted)
{
    double *kept = row(feed, feed->added - 1);
    uint64_t missing = 0;
    for (size_t i = 0, count = feed->count; i < count; i++) {
        struct track *track = feed->tracks[i];
        double value = values[i];
        if (!(value >= 0 && value <= gauge_facts[track->gauge].most)) {
            feed->origin->discarded += !isnan(value);
            kept[i] = again ? kept[i] : NAN;
            missing |= (uint64_t)(isnan(kept[i]) != 0) << i;
            continue;
        }
        bool averaged = again && !isnan(kept[i]) && !gauge_counts(track->gauge);
        kept[i] = averaged ? kept[i] + (value - kept[i]) / feed->alike : value;
        if (wanted) {
            track->readings++;
            track->repeats += averaged;
            track->plain_sum += value;
            track->last = value;
        }
    }
    feed->missing[(feed->added - 1) % RING] = missing;
}

static void take(struct feed *feed, int64_t time, const double *values)
{
    bool again = feed->added && feed->times[(feed->added - 1) % RING] == time;
    bool wanted = time >= feed->usage->since && time < feed->usage->until;
    feed->alike = again ? feed->alike + 1 : 1;
    feed->added += !again;
    feed->times[(feed->added - 1) % RING] = time;
    /* The usual case gets a loop of its own. */
    if (!again && wanted)
        keep(feed, values, false, true);
    else
        keep(feed, values, again, wanted);
    if (feed->added - feed->counted > AROUND + 2)
        count_reading(feed);
}

static double *doubted_row(const struct feed *feed, size_t doubt)
{
    return feed->values + (RING + doubt) * 2 * feed->pairs;
}

static bool is_near(int64_t time, int64_t other)
{
    return (uint64_t)time - (uint64_t)other + LEAP < 2 * LEAP;
}

/* Takes the doubted readings that are near `time`. One line may have given readings to several feeds. */
static void settle_doubts(struct feed *feed, int64_t time)
{
    struct origin *origin = feed->origin;
    for (size_t i = 0; i < feed->doubts; i++) {
        uint64_t line = feed->doubted[i].line;
        if (is_near(feed->doubted[i].time, time)) {
            take(feed, feed->doubted[i].time, doubted_row(feed, i));
        } else if (line != origin->last_stray_line) {
            origin->last_stray_line = line;
            origin->first_damaged_line = origin->damaged++ ? lesser(origin->first_damaged_line, line) : line;
        }
    }
    feed->doubts = 0;
}

/* Readings that are all far apart are snapshots. */
static void trust_doubts(struct feed *feed)
{
    for (size_t i = 0; i < feed->doubts; i++)
        take(feed, feed->doubted[i].time, doubted_row(feed, i));
    feed->doubts = 0;
}

static __attribute__((noinline)) void sift(struct feed *feed, int64_t time, const double *values, bool follows)
{
    for (size_t i = 0; i < feed->doubts; i++)
        follows |= is_near(time, feed->doubted[i].time);
    if (follows || feed->period || !feed->origin->line) {
        settle_doubts(feed, time);
        take(feed, time, values);
        return;
    }
    if (feed->doubts == MOST_DOUBTED)
        trust_doubts(feed);
    memcpy(doubted_row(feed, feed->doubts), values, feed->count * sizeof *values);
    feed->doubted[feed->doubts++] = (struct doubted){time, *feed->origin->line};
}

void feed_add(struct feed *feed, int64_t time, const double *values)
{
    bool follows = feed->added && is_near(time, feed->times[(feed->added - 1) % RING]);
    if (follows && !feed->doubts)
        take(feed, time, values);
    else
        sift(feed, time, values, follows);
}

void feed_close(struct feed **ending)
{
    struct feed *feed = STEAL(*ending);
    if (!feed)
        return;
    if (feed->added > 1 && llabs(step(feed, feed->added - 2)) < LEAP)
        settle_doubts(feed, feed->times[(feed->added - 1) % RING]);
    trust_doubts(feed);
    while (feed->counted < feed->added)
        count_reading(feed);
    run_end(feed);
    /* Sorted by another column, a log turns only once for each value. Two logs that overlap, end to end, turn twice. */
    bool overlaps = feed->lost > feed->added / 10;
    bool disordered = (feed->turns > 8 && feed->turns > feed->added / 4) || (feed->turns > 2 && overlaps);
    feed->origin->disordered |= disordered;
    /* Two loggers of one GPU differ too, but only by chance. */
    feed->origin->misweighed |= fabs(feed->bias) > MOST_BIAS * (double)feed->added &&
                                (disordered || (overlaps && fabs(feed->bias) > 4 * sqrt(feed->scatter)));
    free(feed->run.sums);
    free(feed->values);
    free(feed);
}
