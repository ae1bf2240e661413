/* Which GPU a newcomer gets. */
#include "policy/scene.h"

#define assert_placed(actor, gpu) assert_int_equal((actor)->policy.placed, gpu_bit(gpu))

TEST(an_empty_gpu_is_better_than_an_idle_one)
{
    saved(100);
    assert_placed(placed(1, 0), 1);
}

TEST(an_idle_one_is_better_than_a_busy_one)
{
    busy(10);
    on_gpu_1(saved(100));
    assert_placed(placed(1, 0), 1);
}

TEST(taking_turns_is_better_than_being_outranked)
{
    with_priority(1, busy(80));
    on_gpu_1(busy(100));
    assert_placed(placed(1, 0), 1);
}

TEST(preempting_is_better_than_taking_turns)
{
    busy(80);
    on_gpu_1(with_priority(-1, busy(100)));
    assert_placed(placed(1, 0), 1);
}

TEST(two_that_start_together_get_a_gpu_each)
{
    assert_placed(placed(1, 0), 0);
    assert_placed(placed(1, 0), 1);
}

TEST(slices_fill_one_card_before_they_open_the_next)
{
    assert_placed(placed(1, 50), 0);
    assert_placed(placed(1, 50), 0);
    assert_placed(placed(1, 50), 1);
}

TEST(a_drained_gpu_is_passed_over)
{
    scene.policy.gpus[0].drained = true;
    on_gpu_1(with_priority(1, busy(100)));
    assert_placed(placed(1, 0), 1);
}

TEST(so_is_one_that_an_exclusive_workload_has)
{
    exclusive(busy(1));
    on_gpu_1(busy(100));
    assert_placed(placed(1, 10), 1);
}

TEST(and_one_that_is_too_small_for_the_slice)
{
    scene.policy.gpus[0].total = 32 * UNIT;
    on_gpu_1(busy(100));
    assert_placed(placed(1, 50), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(an_empty_gpu_is_better_than_an_idle_one),
        SCENE(an_idle_one_is_better_than_a_busy_one),
        SCENE(taking_turns_is_better_than_being_outranked),
        SCENE(preempting_is_better_than_taking_turns),
        SCENE(two_that_start_together_get_a_gpu_each),
        SCENE(slices_fill_one_card_before_they_open_the_next),
        SCENE(a_drained_gpu_is_passed_over),
        SCENE(so_is_one_that_an_exclusive_workload_has),
        SCENE(and_one_that_is_too_small_for_the_slice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
