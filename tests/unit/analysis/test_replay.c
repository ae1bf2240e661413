/* The replay on traces whose outcome can be worked out by hand, and its shortcuts against the plain way. */
#include "analysis/replay/replay.h"
#include "analysis/replay/requests.h"
#include "unit.h"

#include <math.h>

#define MS MILLISECOND
#define CASE(name) cmocka_unit_test_setup_teardown(name, start, end)

static struct replay_settings settings;
static struct trace *trace;
static struct outcome outcome;
static struct error err;

static int start(__attribute__((unused)) void **state)
{
    settings = (struct replay_settings){.card = 80 * GIB,
                                        .memory = 75 * GIB,
                                        .wake = 500 * MS,
                                        .evict = 50 * MS,
                                        .release = 200 * MS,
                                        .objective = {SECOND, 0.01},
                                        .keep_warm = MINUTE,
                                        .cold_start = 30 * SECOND};
    trace = must_calloc(1, sizeof *trace);
    return 0;
}

static int end(__attribute__((unused)) void **state)
{
    trace_free(&trace);
    return 0;
}

static void add(size_t service, struct burst burst)
{
    trace->service_count = greater(trace->service_count, service + 1);
    assert_int_equal(trace_add(trace, &trace->services[service], burst, &err), 0);
    trace->requests += burst.count;
    trace->span = later(trace->span, burst.last + burst.duration);
}

static void request(size_t service, int64_t at, int64_t duration)
{
    add(service, (struct burst){at, at, duration, 1});
}

static void replay_on(size_t gpus)
{
    if (replay_policy(trace, &settings, gpus, &outcome, &err) < 0)
        fail_msg("%s", err.text);
    assert_int_equal(outcome.requests.count, trace->requests);
}

TEST(a_wake_takes_its_time_after_the_eviction)
{
    request(0, 0, SECOND);
    request(0, 20 * SECOND, SECOND);
    request(1, 40 * SECOND, SECOND);
    request(0, 60 * SECOND, SECOND);
    replay_on(1);
    assert_int_equal(outcome.wakes.count, 3);
    assert_int_equal(waits_percentile(&outcome.requests, 0.75), 0);
    assert_int_equal(waits_percentile(&outcome.requests, 0.5), 500 * MS);
    assert_int_equal(waits_percentile(&outcome.requests, 0.25), 550 * MS);
    assert_int_equal(outcome.requests.longest, 550 * MS);
}

TEST(a_service_whose_card_is_busy_pays_for_a_release_and_wakes_on_another)
{
    request(0, 0, 3 * SECOND);
    request(1, SECOND, 3 * SECOND);
    request(2, 20 * SECOND, 9 * SECOND);
    request(0, 22 * SECOND, SECOND);
    request(1, 25 * SECOND, SECOND);
    replay_on(2);
    assert_true(outcome.moves >= 1);
    assert_int_equal(outcome.paused, 0);
    /* What its first eviction left on the card goes out too. */
    assert_int_equal(outcome.wakes.longest, settings.release + 2 * settings.evict + settings.wake);
}

TEST(a_card_serves_one_at_a_time_and_a_pause_counts_as_waiting)
{
    request(0, 0, MINUTE);
    request(1, 0, MINUTE);
    replay_on(1);
    assert_true(outcome.paused > 10);
    assert_int_equal(outcome.wakes.count, outcome.paused + 2);
    assert_true(outcome.requests.longest >= MINUTE + (int64_t)outcome.wakes.count * settings.wake);
    assert_false(outcome_meets(&outcome, &settings));

    settings.memory = 30 * GIB;
    replay_on(1);
    assert_int_equal(outcome.paused, 0);
    assert_true(outcome.requests.longest <= 2 * settings.wake);
}

TEST(the_timer_holds_a_card_from_a_cold_start_until_it_runs_out)
{
    request(0, 0, SECOND);
    request(0, 10 * SECOND, SECOND);
    request(0, 90 * SECOND, SECOND);
    request(1, 150 * SECOND, SECOND);
    request(0, 3599 * SECOND, SECOND);
    replay_keep_warm(trace, &settings, &outcome);
    assert_int_equal(outcome.gpus, 2);
    assert_int_equal(outcome.wakes.count, 3);
    assert_int_equal(waits_percentile(&outcome.requests, 0.8), 0);
    assert_in_range(waits_percentile(&outcome.requests, 0.6), 20 * SECOND, 20020 * MS);
    assert_int_equal(llround(outcome.warm_hours * 3600), 151 + 91 + 1);
}

TEST(the_fewest_meet_the_objective_and_one_less_does_not)
{
    for (uint64_t seed = 1, round = 0; round < 12; round++) {
        end(NULL);
        start(NULL);
        settings.memory = round % 3 ? settings.memory : 30 * GIB;
        settings.objective = (struct objective){round % 2 ? 2 * SECOND : 4 * SECOND, 0.05};
        for (size_t service = 0; service < 9; service++)
            for (int64_t at = 0; (at += (int64_t)random_in(&seed, 0, 20 * SECOND)) < 5 * MINUTE;)
                request(service, at, (int64_t)random_in(&seed, MS, 6 * SECOND));
        assert_int_equal(replay_fewest(trace, &settings, &outcome, &err), 0);
        assert_true(outcome_meets(&outcome, &settings));
        assert_in_range(outcome.gpus, 2, 8);
        replay_on(outcome.gpus - 1);
        assert_false(outcome_meets(&outcome, &settings));
    }
}

TEST(bursts_are_let_in_as_their_requests_would_be_one_by_one)
{
    static struct waits waits[2];
    uint64_t seed = 7;
    int64_t at = 0;
    for (size_t i = 0; i < 300; i++) {
        uint64_t count = random_in(&seed, 1, 60);
        struct burst burst = {at, at + (int64_t)((count - 1) * random_in(&seed, 0, SECOND)), SECOND, count};
        add(0, burst);
        for (uint64_t k = 0; k < count; k++)
            request(1, burst_arrival(&burst, k), SECOND);
        at = burst.last + (int64_t)random_in(&seed, 0, 3 * SECOND);
    }
    AUTO(requests_free) struct requests whole, single;
    requests_init(&whole, &trace->services[0], &waits[0]);
    requests_init(&single, &trace->services[1], &waits[1]);
    for (int64_t opened = 0, until = 0; until < trace->span + MINUTE;
         opened = until + (int64_t)random_in(&seed, 0, 4 * SECOND)) {
        until = opened + (int64_t)random_in(&seed, 0, 20 * SECOND);
        requests_admit(&whole, opened, until);
        requests_admit(&single, opened, until);
        requests_retire(&whole, until);
        requests_retire(&single, until);
        assert_int_equal(whole.busy_until, single.busy_until);
        assert_int_equal(requests_delay(&whole, 5 * MS), requests_delay(&single, 5 * MS));
    }
    assert_int_equal(waits[0].count, trace->requests / 2);
    assert_memory_equal(&waits[0], &waits[1], sizeof *waits);
}

static void read_curve(const char *distribution, double rate, double shape, int64_t request_time)
{
    AUTO(file_close) FILE *file = fopen(scratch_path("curve.csv"), "w");
    for (int window = 0; window < 100; window++)
        fprintf(file, "%d,%g,1,%s,%g,1\n", 600 * window, rate, distribution, shape);
    fflush(file);
    trace_free(&trace);
    char *paths[] = {(char *)scratch_path("curve.csv"), NULL};
    assert_int_equal(trace_read(paths, (struct trace_options){request_time, 3}, &trace, &err), 0);
    assert_int_equal(trace->requests, llround(rate * 600 * 100));
}

/* The last four are dense, so that only their long gaps are drawn. */
TEST(a_curve_falls_idle_as_often_as_its_distribution_says)
{
    const struct {
        const char *distribution;
        double rate, shape, seconds, share;
    } curves[] = {
        {"Gamma", 1, 0.5, 2, erfc(1)},       {"Gamma", 1, 2, 2, 5 * exp(-4)},   {"Weibull", 1, 0.5, 2, exp(-2)},
        {"Gamma", 5, 0.5, 2, erfc(sqrt(5))}, {"Gamma", 8, 2, 0.5, 9 * exp(-8)}, {"Gamma", 8, 1, 0.75, exp(-6)},
        {"Weibull", 9, 0.5, 2, exp(-6)},
    };
    for (size_t i = 0; i < COUNT(curves); i++) {
        read_curve(curves[i].distribution, curves[i].rate, curves[i].shape,
                   (int64_t)(curves[i].seconds * (double)SECOND));
        const struct burst *bursts = BUFFER_ITEMS(&trace->services[0].bursts, struct burst);
        double idle = 0, expected = curves[i].share * (double)trace->requests;
        for (size_t k = 1; k < trace->burst_count; k++)
            idle += bursts[k].first - bursts[k - 1].last > bursts[k].duration;
        if (fabs(idle - expected) > 4 * sqrt(expected))
            fail_msg("curve %zu fell idle %.0f times, not about %.0f", i, idle, expected);
    }
}

TEST(percentiles_are_never_too_low_and_at_most_a_thousandth_too_high)
{
    for (int64_t wait = 3 * MS; wait < INT64_MAX / 8; wait = wait / MS * 3 / 2 * MS) {
        outcome.wakes = (struct waits){0};
        waits_add(&outcome.wakes, wait, 99);
        waits_add(&outcome.wakes, 2 * wait, 1);
        assert_in_range(waits_percentile(&outcome.wakes, 0.01), wait, wait + wait / 1000);
        assert_int_equal(waits_percentile(&outcome.wakes, 0.009), 2 * wait);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_wake_takes_its_time_after_the_eviction),
        CASE(a_service_whose_card_is_busy_pays_for_a_release_and_wakes_on_another),
        CASE(a_card_serves_one_at_a_time_and_a_pause_counts_as_waiting),
        CASE(the_timer_holds_a_card_from_a_cold_start_until_it_runs_out),
        CASE(the_fewest_meet_the_objective_and_one_less_does_not),
        CASE(bursts_are_let_in_as_their_requests_would_be_one_by_one),
        CASE(a_curve_falls_idle_as_often_as_its_distribution_says),
        CASE(percentiles_are_never_too_low_and_at_most_a_thousandth_too_high),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
