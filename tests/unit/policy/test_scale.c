/* How many replicas a service gets. */
#include "base/clock.h"
#include "policy/scale.h"
#include "unit.h"

#define LOOK (100 * MILLISECOND)
#define COOLDOWN MINUTE

#define SCALING(name) cmocka_unit_test_setup(name, start)

static struct scaler scaler;
static struct scale_settings settings;
static struct scale_reading reading;

/* In each look. */
static unsigned answers, late_answers;

static int start(void **state)
{
    (void)state;
    scaler = (struct scaler){0};
    settings = (struct scale_settings){.max = 4, .queue_depth = 4, .cooldown = COOLDOWN, .late_share = 0.1};
    reading = (struct scale_reading){.now = 60 * MINUTE, .most_that_fit = 8};
    answers = late_answers = 0;
    return 0;
}

/* No replica starts or wakes meanwhile. Returns how many are wanted. */
static unsigned hold(unsigned load, int64_t span)
{
    reading.load = load;
    for (int64_t end = reading.now + span; reading.now < end; reading.now += LOOK) {
        reading.timed += answers;
        reading.late += late_answers;
        scale_step(&scaler, &settings, &reading);
    }
    return scaler.wanted;
}

/* Each that is wanted serves at once. */
static unsigned carry(unsigned load, int64_t span)
{
    for (; span > 0; span -= LOOK)
        reading.serving = hold(load, LOOK);
    return scaler.wanted;
}

TEST(the_first_request_starts_one_and_its_queue_starts_no_more)
{
    assert_int_equal(hold(0, MINUTE), 0);
    assert_int_equal(hold(100, LOOK), 1);
    assert_int_equal(hold(100, MINUTE), 1);
    assert_int_equal(scaler.awake, 1);
}

TEST(a_queue_that_lasts_adds_one_at_a_time)
{
    assert_int_equal(carry(4, MINUTE), 1);
    assert_int_equal(hold(100, 5 * LOOK), 1);
    assert_int_equal(hold(100, LOOK), 2);
    assert_int_equal(hold(100, 2 * COOLDOWN), 2);
    assert_int_equal(carry(12, MINUTE), 3);
}

TEST(short_bursts_add_none)
{
    for (int i = 0; i < 10; i++) {
        carry(100, 4 * LOOK);
        assert_int_equal(carry(1, LOOK), 1);
    }
}

TEST(there_are_no_more_than_fit_or_are_allowed)
{
    reading.most_that_fit = 2;
    assert_int_equal(carry(100, MINUTE), 2);
    assert_int_equal(scaler.awake, 2);
    reading.most_that_fit = 8;
    assert_int_equal(carry(100, MINUTE), 4);
    settings.max = 3;
    assert_int_equal(carry(100, LOOK), 3);
}

TEST(a_sleeping_replica_is_woken_before_another_is_started)
{
    settings.min = 2;
    reading.serving = 1;
    assert_int_equal(hold(4, SECOND), 2);
    assert_int_equal(scaler.awake, 1);
    hold(5, LOOK);
    assert_int_equal(scaler.awake, 2);
    assert_int_equal(hold(100, MINUTE), 2);
}

TEST(a_missed_objective_adds_one_only_where_requests_overlap)
{
    answers = 10;
    late_answers = 1;
    assert_int_equal(carry(2, MINUTE), 1);
    late_answers = 2;
    assert_int_equal(carry(1, MINUTE), 1);
    assert_int_equal(carry(2, MINUTE), 2);
}

TEST(an_objective_that_was_missed_long_ago_adds_none)
{
    answers = late_answers = 1;
    carry(1, 15 * LOOK);
    reading.now += 60 * MINUTE;
    answers = late_answers = 0;
    assert_int_equal(carry(2, 5 * SECOND), 1);
}

TEST(one_goes_for_each_cooldown_and_the_last_stays)
{
    carry(12, MINUTE);
    assert_int_equal(carry(0, COOLDOWN - LOOK), 3);
    assert_int_equal(carry(0, LOOK), 2);
    assert_int_equal(carry(0, COOLDOWN - LOOK), 2);
    assert_int_equal(carry(0, 10 * COOLDOWN), 1);
    assert_int_equal(scaler.awake, 0);
}

TEST(a_moment_of_need_restarts_the_cooldown)
{
    carry(8, MINUTE);
    carry(4, COOLDOWN - SECOND);
    carry(5, LOOK);
    assert_int_equal(carry(4, COOLDOWN - SECOND), 2);
    assert_int_equal(carry(4, SECOND), 1);
}

TEST(none_goes_while_the_objective_is_missed)
{
    carry(8, MINUTE);
    answers = late_answers = 1;
    assert_int_equal(carry(1, 3 * COOLDOWN), 2);
    late_answers = 0;
    assert_int_equal(carry(1, COOLDOWN + 2 * SECOND), 1);
}

TEST(the_minimum_stays)
{
    settings.min = 2;
    carry(100, MINUTE);
    assert_int_equal(carry(0, 10 * COOLDOWN), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCALING(the_first_request_starts_one_and_its_queue_starts_no_more),
        SCALING(a_queue_that_lasts_adds_one_at_a_time),
        SCALING(short_bursts_add_none),
        SCALING(there_are_no_more_than_fit_or_are_allowed),
        SCALING(a_sleeping_replica_is_woken_before_another_is_started),
        SCALING(a_missed_objective_adds_one_only_where_requests_overlap),
        SCALING(an_objective_that_was_missed_long_ago_adds_none),
        SCALING(one_goes_for_each_cooldown_and_the_last_stays),
        SCALING(a_moment_of_need_restarts_the_cooldown),
        SCALING(none_goes_while_the_objective_is_missed),
        SCALING(the_minimum_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
