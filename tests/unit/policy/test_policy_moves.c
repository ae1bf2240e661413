/* Moves to another GPU: unasked, by hand, and off a drained one. */
#include "policy/scene.h"

static struct actor *movable(struct actor *actor)
{
    actor->report.can_move = true;
    return actor;
}

static void dedicate(void)
{
    for (size_t gpu = 0; gpu < SCENE_GPUS; gpu++)
        scene.policy.gpus[gpu].dedicated = true;
}

static enum move_obstacle obstacle(const struct actor *actor, uint64_t gpus)
{
    return policy_move_obstacle(&scene.policy, &actor->policy, gpus, scene.now);
}

/* Of one whose release has just begun. */
static void expect_to_resume_on_gpu_1(struct actor *actor)
{
    assert_int_equal(action_on(actor).target, STATE_RELEASED);
    complete(actor);
    step(0, 1);
    assert_action(actor, ACTION_MOVE);
    step(0, 1);
    assert_action(actor, ACTION_RESUME);
    complete(actor);
    assert_int_equal(policy_present(&scene.policy, &actor->policy), gpu_bit(1));
}

TEST(a_waiter_moves_to_a_free_gpu_once_it_has_waited_as_long_as_a_move_takes)
{
    dedicate();
    in_turn(100);
    struct actor *waiter = movable(parked(100));
    step(0, 0);
    step(2 * scene.policy.release_time, 1);
    expect_to_resume_on_gpu_1(waiter);
}

TEST(it_stays_unless_both_gpus_are_dedicated_alike_undrained_and_allowed)
{
    in_turn(100);
    struct actor *waiter = movable(released(100));
    struct policy_gpu *gpus = scene.policy.gpus;
    for (int flaw = 0; flaw <= 5; flaw++) {
        gpus[0].dedicated = flaw != 0;
        gpus[1].dedicated = flaw != 1;
        gpus[1].kind = flaw == 2;
        gpus[1].drained = flaw == 3;
        waiter->policy.allowed = flaw == 4 ? gpu_bit(0) : 0;
        step(0, flaw == 5);
    }
    assert_action(waiter, ACTION_MOVE);
}

TEST(it_stays_if_the_other_gpu_is_no_better)
{
    dedicate();
    in_turn(100);
    on_gpu_1(busy(100));
    movable(released(100));
    step(0, 0);
    step(TURN / 2, 0);
}

TEST(an_idle_workload_that_made_room_for_a_large_one_settles_elsewhere)
{
    dedicate();
    struct actor *idle = movable(saved(40)), *large = parked(110);
    step(0, 2);
    complete(idle);
    complete(large);
    step(0, 1);
    expect_to_resume_on_gpu_1(idle);
}

TEST(a_move_by_hand_needs_no_dedicated_gpu)
{
    struct actor *actor = movable(busy(100));
    step(0, 0);
    assert_int_equal(obstacle(actor, gpu_bit(1)), MOVE_POSSIBLE);
    tell(actor, (struct event){.kind = EVENT_MOVE, .gpus = gpu_bit(1)});
    tell(actor, (struct event){.kind = EVENT_RESUME});
    assert_int_equal(obstacle(actor, gpu_bit(1)), MOVE_BUSY);
    step(0, 1);
    expect_to_resume_on_gpu_1(actor);
}

TEST(a_move_that_cannot_be_made_has_its_reason)
{
    struct actor *actor = movable(busy(10)), *owner = on_gpu_1(exclusive(busy(10)));
    step(0, 0);
    assert_int_equal(obstacle(owner, gpu_bit(0)), MOVE_UNABLE);
    assert_int_equal(obstacle(actor, gpu_bit(0) | gpu_bit(1)), MOVE_COUNT);
    assert_int_equal(obstacle(actor, gpu_bit(1)), MOVE_OWNED);
    scene.policy.gpus[1].drained = true;
    assert_int_equal(obstacle(actor, gpu_bit(1)), MOVE_DRAINED);
    scene.policy.gpus[1].kind = 1;
    assert_int_equal(obstacle(actor, gpu_bit(1)), MOVE_KIND);
    scene.policy.gpus[0].drained = true;
    assert_int_equal(obstacle(actor, 0), MOVE_NOWHERE);
}

TEST(a_drain_moves_work_in_the_middle_of_its_turn)
{
    struct actor *actor = movable(in_turn(100));
    scene.policy.gpus[0].drained = true;
    step(0, 1);
    expect_to_resume_on_gpu_1(actor);
}

TEST(a_move_is_called_off_if_its_destination_is_drained_meanwhile)
{
    struct actor *actor = movable(busy(100));
    step(0, 0);
    tell(actor, (struct event){.kind = EVENT_MOVE, .gpus = gpu_bit(1)});
    step(0, 1);
    scene.policy.gpus[1].drained = true;
    preempt(actor);
    step(0, 0);
    step(0, 1);
    assert_action(actor, ACTION_RESUME);
    assert_int_equal(policy_present(&scene.policy, &actor->policy), gpu_bit(0));
}

TEST(a_co_tenant_that_a_service_has_had_paused_goes_on_elsewhere)
{
    dedicate();
    struct actor *service = with_priority(PRIORITY_SERVICE, serving(10)), *batch = movable(busy(10));
    service->traffic.missing = true;
    step(0, 1);
    preempt(batch);
    step(0, 0);
    step(2 * scene.policy.release_time, 1);
    expect_to_resume_on_gpu_1(batch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(a_waiter_moves_to_a_free_gpu_once_it_has_waited_as_long_as_a_move_takes),
        SCENE(it_stays_unless_both_gpus_are_dedicated_alike_undrained_and_allowed),
        SCENE(it_stays_if_the_other_gpu_is_no_better),
        SCENE(an_idle_workload_that_made_room_for_a_large_one_settles_elsewhere),
        SCENE(a_move_by_hand_needs_no_dedicated_gpu),
        SCENE(a_move_that_cannot_be_made_has_its_reason),
        SCENE(a_drain_moves_work_in_the_middle_of_its_turn),
        SCENE(a_move_is_called_off_if_its_destination_is_drained_meanwhile),
        SCENE(a_co_tenant_that_a_service_has_had_paused_goes_on_elsewhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
