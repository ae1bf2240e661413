/* Workloads that start on several GPUs at once. */
#include "policy/scene.h"

/* It asks for its first context. */
static struct actor *gang(uint64_t slice)
{
    struct actor *actor = placed(SCENE_GPUS, slice);
    actor->report.use[0].present = true;
    ask(actor, 2);
    return actor;
}

TEST(a_gang_takes_nothing_while_one_of_its_gpus_is_not_to_be_had)
{
    struct actor *urgent = on_gpu_1(with_priority(1, busy(100))), *large = gang(0);
    step(0, 0);
    assert_waits(large, WAIT_RANK);
    assert_int_equal(large->policy.wait.gpu, 1);
    leave(urgent);
    step(0, 1);
    assert_action(large, ACTION_GRANT);
}

TEST(it_empties_no_gpu_before_it_can_have_them_all)
{
    struct actor *first = in_turn(100), *second = on_gpu_1(busy(100)), *large = gang(0);
    step(0, 0);
    step(TURN, 2);
    preempt(first);
    step(0, 0);
    preempt(second);
    step(0, 1);
    assert_action(large, ACTION_GRANT);
}

TEST(later_arrivals_do_not_keep_it_out)
{
    in_turn(100);
    gang(0);
    step(0, 0);
    struct actor *small = on_gpu_1(parked(10));
    step(SECOND, 0);
    assert_waits(small, WAIT_TURN);
}

TEST(a_gang_of_slices_starts_beside_others)
{
    in_turn(60);
    struct actor *large = gang(50);
    step(0, 1);
    assert_action(large, ACTION_GRANT);
}

TEST(a_gpu_that_it_has_yet_to_fill_is_kept_for_it_for_a_turn)
{
    struct actor *large = gang(0);
    step(0, 1);
    complete(large);
    struct actor *other = on_gpu_1(parked(100));
    step(TURN - SECOND, 0);
    step(SECOND, 1);
    assert_action(other, ACTION_RESUME);
}

TEST(an_outranked_gang_is_rescued_on_all_of_its_gpus_at_once)
{
    struct actor *first = with_priority(1, busy(100)), *second = on_gpu_1(with_priority(1, busy(100)));
    struct actor *large = gang(0);
    step(0, 0);
    step(STARVE_AFTER, 2);
    preempt(first);
    preempt(second);
    step(0, 1);
    assert_action(large, ACTION_GRANT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(a_gang_takes_nothing_while_one_of_its_gpus_is_not_to_be_had),
        SCENE(it_empties_no_gpu_before_it_can_have_them_all),
        SCENE(later_arrivals_do_not_keep_it_out),
        SCENE(a_gang_of_slices_starts_beside_others),
        SCENE(a_gpu_that_it_has_yet_to_fill_is_kept_for_it_for_a_turn),
        SCENE(an_outranked_gang_is_rescued_on_all_of_its_gpus_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
