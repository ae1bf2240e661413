/* Who gives up memory, how much, and when. */
#include "policy/scene.h"

TEST(nobody_is_evicted_for_what_fits)
{
    saved(60);
    struct actor *newcomer = asking(0, 60);
    step(0, 1);
    assert_action(newcomer, ACTION_GRANT);
    assert_false(action_on(newcomer).last);
}

TEST(only_what_is_lacking_is_evicted_and_only_once)
{
    struct actor *chat = saved(50), *newcomer = asking(0, 40);
    busy(50);
    step(0, 1);
    assert_suspended(chat, STATE_PARKED, 40 + 1 - 22);
    assert_waits(newcomer, WAIT_TURN);
    step(MILLISECOND, 0);
    complete(chat);
    step(0, 1);
    assert_action(newcomer, ACTION_GRANT);
}

TEST(victims_go_in_the_order_of_their_harm)
{
    struct actor *working = busy(30), *pausing = quiet(30), *copied = saved(30), *shut = saved(20);
    shut->report.closed = true;
    struct actor *order[] = {shut, copied, pausing, working}, *newcomer = asking(0, 0);
    uint64_t asked = 8;
    for (size_t i = 0; i < COUNT(order); i++) {
        uint64_t units = order[i]->report.use[0].resident / UNIT;
        ask(newcomer, (asked += units) - 1);
        step(0, 1);
        assert_suspended(order[i], STATE_PARKED, units);
        complete(order[i]);
    }
}

TEST(among_equals_the_longest_quiet_goes_first)
{
    saved(60);
    struct actor *older = saved(60);
    older->report.quiet_since -= SECOND;
    asking(0, 10);
    step(0, 1);
    assert_action(older, ACTION_SUSPEND);
}

TEST(a_busy_workload_keeps_its_turn_and_then_cannot_refuse)
{
    struct actor *trainer = in_turn(100), *newcomer = asking(0, 100);
    step(0, 0);
    assert_waits(newcomer, WAIT_TURN);
    step(TURN - 1, 0);
    assert_int_equal(scene.actions.next_reading, scene.now + 1);
    step(1, 1);
    assert_suspended(trainer, STATE_PARKED, 77);
    assert_true(action_on(trainer).force);
}

TEST(a_pause_in_a_turn_can_be_used_but_not_by_force)
{
    struct actor *chat = in_turn(100), *newcomer = parked(100);
    chat->report.quiet_since = scene.now;
    step(50 * MILLISECOND, 0);
    step(50 * MILLISECOND, 1);
    assert_action(chat, ACTION_SUSPEND);
    assert_false(action_on(chat).force);
    assert_action(newcomer, ACTION_NONE);
}

TEST(a_slow_swap_lengthens_the_pause_that_is_sat_out)
{
    struct actor *chat = parked(100);
    step(0, 1);
    step(SECOND, 0);
    complete(chat);
    chat->report.quiet_since = scene.now;
    asking(0, 100);
    step(2 * SECOND, 0);
    step(200 * MILLISECOND, 1);
}

TEST(nobody_goes_until_enough_can)
{
    in_turn(60);
    saved(60);
    asking(0, 100);
    step(0, 0);
    step(TURN, 2);
}

TEST(a_resume_overlaps_an_eviction_that_cannot_be_called_off)
{
    struct actor *trainer = busy(100), *chat = parked(100);
    step(0, 2);
    assert_ptr_equal(scene.actions.items[0].workload, &trainer->policy);
    assert_true(action_on(chat).overlap);

    struct actor *small = asking(0, 1);
    step(0, 0);
    assert_waits(small, WAIT_TURN);
}

TEST(a_restore_never_overlaps)
{
    struct actor *trainer = busy(100), *chat = released(100);
    step(0, 1);
    complete(trainer);
    step(0, 1);
    assert_action(chat, ACTION_RESUME);
    assert_false(action_on(chat).overlap);
}

static struct actor *behind_a_large_context(void)
{
    struct actor *holder = saved(20);
    holder->report.use[0].fixed = 60 * UNIT;
    asking(0, 100);
    return holder;
}

TEST(only_a_dedicated_gpu_releases)
{
    struct actor *holder = behind_a_large_context();
    step(0, 0);
    assert_waits(holder + 1, WAIT_IMMOVABLE);
    scene.policy.gpus[0].dedicated = true;
    step(0, 1);
    assert_suspended(holder, STATE_RELEASED, 20);
}

TEST(a_release_needs_all_of_the_workloads_gpus_dedicated)
{
    scene.policy.gpus[0].dedicated = true;
    place(behind_a_large_context(), 1, 10);
    step(0, 0);
    scene.policy.gpus[1].dedicated = true;
    step(0, 1);
}

TEST(one_that_cannot_be_released_is_not)
{
    scene.policy.gpus[0].dedicated = true;
    behind_a_large_context()->report.can_release = false;
    step(0, 0);
}

TEST(a_dedicated_gpu_does_not_release_for_the_margin_alone)
{
    scene.policy.gpus[0].dedicated = true;
    struct actor *chat = saved(100);
    asking(0, 124);
    step(0, 1);
    assert_suspended(chat, STATE_PARKED, 100);
}

TEST(a_workload_is_parked_to_close_its_own_holes)
{
    struct actor *trainer = asking(110, 50);
    trainer->report.use[0].movable = 40 * UNIT;
    step(0, 1);
    assert_suspended(trainer, STATE_PARKED, 110);
    complete(trainer);
    step(0, 1);
    complete(trainer);
    step(0, 1);
    assert_action(trainer, ACTION_GRANT);
    assert_false(action_on(trainer).last);
}

TEST(a_victim_that_refuses_is_passed_over)
{
    struct actor *chat = saved(60), *trainer = busy(60);
    asking(0, 30);
    step(0, 1);
    refuse(chat, RESULT_FAILED);
    step(0, 1);
    assert_action(trainer, ACTION_SUSPEND);
}

TEST(a_grant_that_is_not_yet_taken_is_not_evicted)
{
    struct actor *first = asking(90, 10);
    step(0, 1);
    asking(0, 100);
    step(2 * TURN, 0);
    complete(first);
    step(0, 1);
    assert_action(first, ACTION_SUSPEND);
}

TEST(each_refusal_by_the_driver_widens_the_margin)
{
    struct actor *chat = saved(100);
    asking(0, 23)->report.failures = 4;
    step(0, 1);
    assert_suspended(chat, STATE_PARKED, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(nobody_is_evicted_for_what_fits),
        SCENE(only_what_is_lacking_is_evicted_and_only_once),
        SCENE(victims_go_in_the_order_of_their_harm),
        SCENE(among_equals_the_longest_quiet_goes_first),
        SCENE(a_busy_workload_keeps_its_turn_and_then_cannot_refuse),
        SCENE(a_pause_in_a_turn_can_be_used_but_not_by_force),
        SCENE(a_slow_swap_lengthens_the_pause_that_is_sat_out),
        SCENE(nobody_goes_until_enough_can),
        SCENE(a_resume_overlaps_an_eviction_that_cannot_be_called_off),
        SCENE(a_restore_never_overlaps),
        SCENE(only_a_dedicated_gpu_releases),
        SCENE(a_release_needs_all_of_the_workloads_gpus_dedicated),
        SCENE(one_that_cannot_be_released_is_not),
        SCENE(a_dedicated_gpu_does_not_release_for_the_margin_alone),
        SCENE(a_workload_is_parked_to_close_its_own_holes),
        SCENE(a_victim_that_refuses_is_passed_over),
        SCENE(a_grant_that_is_not_yet_taken_is_not_evicted),
        SCENE(each_refusal_by_the_driver_widens_the_margin),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
