/* When a service that has been called stays in line for its GPU, and when it leaves for another. */
#include "policy/scene.h"

/* It is parked on GPU 0, and GPU 1 is empty. */
static struct actor *sleeper(void)
{
    scene.policy.gpus[0].dedicated = scene.policy.gpus[1].dedicated = true;
    struct actor *actor = called(100);
    actor->report.can_move = true;
    return actor;
}

TEST(it_waits_out_requests_that_are_shorter_than_a_release)
{
    scene.policy.release_time = 200 * MILLISECOND;
    serving(100)->traffic.typical = 100 * MILLISECOND;
    struct actor *waiter = sleeper();
    step(0, 0);
    step(399 * MILLISECOND, 0);
    step(MILLISECOND, 1);
    assert_suspended(waiter, STATE_RELEASED, 0);
}

TEST(it_leaves_at_once_behind_long_requests)
{
    struct actor *holder = serving(100), *waiter = sleeper();
    holder->traffic.typical = 3 * SECOND;
    step(0, 1);
    assert_suspended(waiter, STATE_RELEASED, 0);
    complete(waiter);
    step(0, 1);
    assert_action(waiter, ACTION_MOVE);
    step(0, 1);
    assert_action(waiter, ACTION_RESUME);
    assert_true(waiter->report.use[1].present && !holder->policy.draining);
}

TEST(it_does_not_wait_for_a_neighbours_restore)
{
    struct actor *first = released(100), *waiter = sleeper();
    first->traffic = (struct policy_traffic){.queued = true, .typical = 3 * SECOND};
    step(0, 2);
    assert_action(first, ACTION_RESUME);
    assert_waits(waiter, WAIT_RESTORE);
    assert_suspended(waiter, STATE_RELEASED, 0);
}

TEST(it_leaves_at_once_if_it_has_only_just_had_a_turn)
{
    struct actor *waiter = sleeper();
    step(0, 1);
    complete(waiter);
    finish_requests(waiter);
    struct actor *rival = called(100);
    step(SECOND, 2);
    complete(waiter);
    complete(rival);
    rival->traffic = (struct policy_traffic){.in_flight = true, .ready_at = 1};
    waiter->traffic.queued = true;
    step(0, 1);
    assert_action(waiter, ACTION_SUSPEND);
    assert_int_equal(action_on(waiter).target, STATE_RELEASED);
}

TEST(a_card_that_parking_clears_is_better_than_one_idle_for_longer)
{
    struct actor *older = saved(100), *newer = saved(100), *newcomer = busy(0);
    older->report.quiet_since -= SECOND;
    newer->report.use[0] = newcomer->report.use[0] = (struct policy_use){0};
    place(newer, 1, 100);
    newcomer->policy.expected = 125 * UNIT;
    scene.policy.gpus[0].dedicated = true;
    uint8_t order[POLICY_MAX_GPUS];
    for (size_t crowded = 0; crowded < 2; crowded++) {
        older->report.use[0].fixed = (crowded ? 4 : 2) * UNIT;
        scene_step(0);
        policy_place(&scene.policy, &newcomer->policy, gpu_bit(0) | gpu_bit(1), 1, scene.now, order);
        assert_int_equal(order[0], crowded);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(it_waits_out_requests_that_are_shorter_than_a_release),
        SCENE(it_leaves_at_once_behind_long_requests),
        SCENE(it_does_not_wait_for_a_neighbours_restore),
        SCENE(it_leaves_at_once_if_it_has_only_just_had_a_turn),
        SCENE(a_card_that_parking_clears_is_better_than_one_idle_for_longer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
