/* Exclusive workloads, and services that miss their latency objective. */
#include "policy/scene.h"

static struct actor *missing(uint64_t units)
{
    struct actor *service = with_priority(PRIORITY_SERVICE, serving(units));
    service->traffic.missing = true;
    return service;
}

TEST(an_exclusive_workload_waits_for_a_turn_to_end_and_then_clears_the_gpu)
{
    struct actor *holder = in_turn(10), *loner = exclusive(parked(10));
    step(0, 0);
    step(TURN, 1);
    assert_suspended(holder, STATE_PARKED, 10);
    preempt(holder);
    step(0, 1);
    assert_action(loner, ACTION_RESUME);
}

TEST(nobody_joins_it_and_it_is_never_suspended_however_idle)
{
    exclusive(quiet(10));
    struct actor *other = with_priority(PRIORITY_LIMIT, parked(10));
    step(0, 0);
    step(2 * STARVE_AFTER, 0);
    assert_waits(other, WAIT_EXCLUSIVE);
}

TEST(a_hold_gives_its_gpu_away_but_not_before_the_suspend_has_succeeded)
{
    struct actor *owner = exclusive(busy(10)), *other = parked(10);
    step(0, 0);
    tell(owner, (struct event){.kind = EVENT_HOLD, .state = STATE_PARKED});
    step(0, 1);
    owner->report.closed = true;
    step(0, 0);
    complete(owner);
    step(0, 1);
    assert_action(other, ACTION_RESUME);
}

TEST(an_owner_that_lacks_what_those_shut_out_hold_gets_its_refusal)
{
    struct actor *owner = exclusive(busy(100));
    parked(10);
    step(0, 0);
    ask(owner, 25);
    step(0, 0);
    step(SECOND, 1);
    assert_true(action_on(owner).last);
}

TEST(it_does_not_borrow_a_gpu_that_guarantees_need)
{
    scene.policy.settings.guarantees[1] = 2 * WHOLE_GPU;
    struct actor *loner = exclusive(parked(10));
    step(0, 0);
    assert_waits(loner, WAIT_GUARANTEES);
}

TEST(nor_one_to_which_guaranteed_work_would_have_to_come_back)
{
    scene.policy.settings.guarantees[1] = WHOLE_GPU;
    struct actor *notebook = in_team(1, parked(10)), *loner = exclusive(parked(10));
    notebook->report.wants_wake = false;
    step(0, 0);
    step(2 * STARVE_AFTER, 0);
    assert_waits(loner, WAIT_GUARANTEES);
}

TEST(a_missed_objective_pauses_a_co_tenant_and_leaves_it_its_memory)
{
    struct actor *service = missing(10), *batch = busy(10);
    step(0, 1);
    assert_suspended(batch, STATE_PARKED, 0);
    preempt(batch);
    service->traffic.missing = false;
    step(TURN - SECOND, 0);
    assert_waits(batch, WAIT_OBJECTIVE);
    step(SECOND, 1);
    assert_action(batch, ACTION_RESUME);
}

TEST(each_further_miss_doubles_the_pause)
{
    missing(10);
    struct actor *batch = busy(10);
    for (int64_t pause = TURN; pause <= 4 * TURN; pause *= 2) {
        step(0, 1);
        preempt(batch);
        step(pause - SECOND, 0);
        step(SECOND, 1);
        complete(batch);
    }
}

TEST(an_objective_does_not_override_another_teams_guarantee_or_pause_an_equal_service)
{
    scene.policy.settings.guarantees[1] = WHOLE_GPU;
    missing(10);
    in_team(1, busy(10));
    with_priority(PRIORITY_SERVICE, serving(10));
    step(0, 0);
}

TEST(a_co_tenant_is_left_alone_while_the_objective_is_met)
{
    with_priority(PRIORITY_SERVICE, serving(10));
    busy(10);
    step(0, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(an_exclusive_workload_waits_for_a_turn_to_end_and_then_clears_the_gpu),
        SCENE(nobody_joins_it_and_it_is_never_suspended_however_idle),
        SCENE(a_hold_gives_its_gpu_away_but_not_before_the_suspend_has_succeeded),
        SCENE(an_owner_that_lacks_what_those_shut_out_hold_gets_its_refusal),
        SCENE(it_does_not_borrow_a_gpu_that_guarantees_need),
        SCENE(nor_one_to_which_guaranteed_work_would_have_to_come_back),
        SCENE(a_missed_objective_pauses_a_co_tenant_and_leaves_it_its_memory),
        SCENE(each_further_miss_doubles_the_pause),
        SCENE(an_objective_does_not_override_another_teams_guarantee_or_pause_an_equal_service),
        SCENE(a_co_tenant_is_left_alone_while_the_objective_is_met),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
