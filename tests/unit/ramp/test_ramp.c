#include "ramp/figures.h"
#include "ramp/presence.h"
#include "unit.h"

/* Of the times 1 to `count`, of which the quickest `failed` have failed instead. */
static int64_t percentile_of(size_t count, size_t failed, const char *objective_text)
{
    struct objective objective;
    assert_int_equal(objective_parse(objective_text, &objective, &(struct error){0}), 0);
    AUTO(figures_free) struct figures figures;
    figures_init(&figures, count);
    for (size_t i = 0; i < count; i++)
        figures.times[MOMENT_WHOLE][count - 1 - i] = i < failed ? NEVER : (int64_t)i + 1;
    figures_sort(&figures);
    int64_t time = figures_percentile(&figures, MOMENT_WHOLE, objective.late_share);
    assert_int_equal(time == TOO_FEW, count < requests_needed(objective.late_share));
    return time;
}

TEST(a_percentile_is_the_nearest_rank_once_one_request_may_be_late)
{
    assert_int_equal(percentile_of(99, 0, "p99=1s"), TOO_FEW);
    assert_int_equal(percentile_of(100, 0, "p99=1s"), 99);
    assert_int_equal(percentile_of(199, 0, "p99=1s"), 198);
    assert_int_equal(percentile_of(10, 0, "p90=1s"), 9);
    assert_int_equal(percentile_of(5, 0, "p50=1s"), 3);
    assert_int_equal(percentile_of(999, 0, "p99.9=1s"), TOO_FEW);
    assert_int_equal(percentile_of(1000, 0, "p99.9=1s"), 999);
}

TEST(failures_use_up_the_share_that_may_be_late)
{
    assert_int_equal(percentile_of(300, 3, "p99=1s"), 300);
    assert_int_equal(percentile_of(300, 4, "p99=1s"), NEVER);
}

/* What is said of a service that was running on GPU 1, and now has these keys changed. */
static void expect_displaced(const char *changes, const char *words)
{
    json_auto_t *status = json_loads("{\"workloads\": [{\"service\": \"a\", \"state\": \"running\", \"pids\": [7], "
                                     "\"gpus\": [1], \"suspends\": 2}, {\"name\": \"a\", \"state\": \"parked\"}]}",
                                     0, NULL);
    struct presence before = presence_read(status, "a", true);
    json_object_update_new(json_array_get(json_object_get(status, "workloads"), 0), json_loads(changes, 0, NULL));
    struct presence now = presence_read(status, "a", true);
    AUTO(buffer_free) struct buffer how = {0};
    assert_int_equal(presence_displaced(&now, &before, 1 << 1, &how), *words != '\0');
    assert_string_equal(buffer_string(&how), words);
}

TEST(every_way_of_losing_the_gpu_is_seen)
{
    expect_displaced("{}", "");
    expect_displaced("{\"state\": \"saved\"}", "");
    expect_displaced("{\"waiting\": \"its turn\"}", "was kept waiting: its turn");
    expect_displaced("{\"state\": \"parked\"}", "was suspended");
    expect_displaced("{\"state\": \"saved\", \"held\": true}", "was suspended");
    expect_displaced("{\"suspends\": 3}", "was suspended");
    expect_displaced("{\"gpus\": [0]}", "was not on GPU 1");
    expect_displaced("{\"service\": null}", "was not on GPU 1");
    expect_displaced("{\"gpus\": [1, 2]}", "spread to GPU 2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_percentile_is_the_nearest_rank_once_one_request_may_be_late),
        cmocka_unit_test(failures_use_up_the_share_that_may_be_late),
        cmocka_unit_test(every_way_of_losing_the_gpu_is_seen),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
