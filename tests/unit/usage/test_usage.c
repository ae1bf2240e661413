/* How readings become time. */
#include "unit.h"
#include "usage/feed.h"

#include <math.h>

#define START (1700000000 * SECOND)
#define assert_close(a, b) assert_true(fabs((a) - (b)) <= 1e-6 * fmax(1, fabs((double)(b))))

static struct usage *usage;
static struct origin *origin;
static struct subject *gpu;

static int start(void **state)
{
    (void)state;
    usage = usage_create();
    origin = usage_origin(usage, "log");
    gpu = usage_subject(usage, SUBJECT_GPU, NULL, span_of(""), span_of("0"));
    return 0;
}

static int finish(void **state)
{
    (void)state;
    usage_free(&usage);
    return 0;
}

static struct feed *open_feed(enum gauge gauge)
{
    return feed_open(usage, origin, (struct track *[]){usage_track(usage, gpu, gauge, 0, "")}, 1, 0);
}

static void run(struct feed *feed, double from, double period, size_t count, double value)
{
    for (size_t i = 0; i < count; i++)
        feed_add(feed, START + llround((from + period * (double)i) * 1e3) * MILLISECOND, &value);
}

static struct cell all(enum gauge gauge)
{
    return subject_sum(gpu, gauge, 0, 0, UINT32_MAX);
}

TEST(a_gap_is_unobserved_wherever_it_is)
{
    struct feed *feed = open_feed(GAUGE_BUSY);
    run(feed, 0, 10, 1, 1);
    run(feed, 1000, 10, 20, 0);
    run(feed, 5000, 10, 18, 1);
    run(feed, 9000, 10, 1, 1);
    feed_close(&feed);
    assert_close(all(GAUGE_BUSY).seen, 400);
    assert_close(all(GAUGE_BUSY).quiet, 200);
    assert_close(all(GAUGE_BUSY).spells, 1);
    assert_close(subject_mean(gpu, GAUGE_BUSY), 0.5);
}

TEST(a_slower_logger_weighs_more_and_leaves_no_gaps)
{
    struct feed *feed = open_feed(GAUGE_BUSY);
    run(feed, 0, 1, 600, 1);
    run(feed, 600, 60, 30, 0);
    feed_close(&feed);
    assert_close(all(GAUGE_BUSY).seen, 2400);
    assert_close(subject_mean(gpu, GAUGE_BUSY), 0.25);
}

TEST(what_is_reported_twice_counts_once_in_any_order)
{
    const double runs[][2] = {{100, 1}, {0, 1}, {50, 1}, {300, -1}};
    for (size_t i = 0; i < COUNT(runs); i++) {
        struct feed *feed = open_feed(GAUGE_BUSY);
        run(feed, runs[i][0], runs[i][1], 100, 0.5);
        feed_close(&feed);
    }
    assert_close(all(GAUGE_BUSY).seen, 300);
    assert_close(all(GAUGE_BUSY).sum, 150);
    assert_false(origin->disordered);
}

TEST(a_snapshot_has_a_mean_and_no_time)
{
    struct feed *feed = open_feed(GAUGE_BUSY);
    run(feed, 0, 0, 1, 0.2);
    run(feed, 0, 0, 1, 0.4);
    run(feed, 0, 0, 1, 42);
    run(feed, 0, 0, 1, NAN);
    feed_close(&feed);
    assert_close(all(GAUGE_BUSY).seen, 0);
    assert_close(subject_mean(gpu, GAUGE_BUSY), 0.3);
    assert_int_equal(origin->discarded, 1);
    assert_true(isnan(subject_mean(gpu, GAUGE_SM)));
}

TEST(a_counter_that_drops_has_restarted)
{
    struct feed *feed = open_feed(GAUGE_SUCCESSES);
    const double values[] = {100, 110, 130, 5, 25};
    for (size_t i = 0; i < COUNT(values); i++)
        run(feed, 15 * (double)i, 0, 1, values[i]);
    feed_close(&feed);
    assert_close(all(GAUGE_SUCCESSES).sum, 55);
    assert_close(all(GAUGE_SUCCESSES).seen, 60);
}

TEST(sums_stay_exact_and_memory_bounded_as_the_grid_coarsens)
{
    struct feed *feed = open_feed(GAUGE_POWER);
    double sum = 0;
    for (size_t i = 0; i < 1000000; i++) {
        sum += (double)(i * 7919 % 400);
        run(feed, (double)i, 0, 1, (double)(i * 7919 % 400));
    }
    feed_close(&feed);
    assert_close(all(GAUGE_POWER).sum, sum);
    assert_close(all(GAUGE_POWER).peak, 399);
    assert_int_equal(usage->width, 5 * MINUTE);
}

TEST(a_shuffled_log_is_marked)
{
    struct feed *feed = open_feed(GAUGE_BUSY);
    for (size_t i = 0; i < 1000; i++)
        run(feed, (double)(i * 617 % 1000), 0, 1, 1);
    feed_close(&feed);
    assert_true(origin->disordered);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, start, finish)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_gap_is_unobserved_wherever_it_is),
        CASE(a_slower_logger_weighs_more_and_leaves_no_gaps),
        CASE(what_is_reported_twice_counts_once_in_any_order),
        CASE(a_snapshot_has_a_mean_and_no_time),
        CASE(a_counter_that_drops_has_restarted),
        CASE(sums_stay_exact_and_memory_bounded_as_the_grid_coarsens),
        CASE(a_shuffled_log_is_marked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
