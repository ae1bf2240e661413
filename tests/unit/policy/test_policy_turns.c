/* When a service gives way, and how. */
#include "policy/scene.h"

#define SWAP (200 * MILLISECOND)
#define GRACE (100 * MILLISECOND + 2 * SWAP)

/* Steps only when the policy has asked for it. Both return how long it took. */
static int64_t until_action(void)
{
    int64_t began = scene.now;
    for (int64_t delay = 0; !scene_step(delay); delay = scene.actions.next_reading - scene.now)
        assert_true(scene.actions.next_reading < began + 10 * MINUTE);
    return scene.now - began;
}

static int64_t until_draining(const struct actor *service)
{
    int64_t began = scene.now;
    step(0, 0);
    while (!service->policy.draining) {
        assert_true(scene.actions.next_reading < began + 10 * MINUTE);
        step(scene.actions.next_reading - scene.now, 0);
    }
    return scene.now - began;
}

static struct actor *woken(uint64_t units)
{
    struct actor *service = called(units);
    step(0, 1);
    scene.now += SWAP;
    complete(service);
    service->traffic.queued = false;
    service->traffic.in_flight = true;
    return service;
}

static struct actor *unmovable(struct actor *service)
{
    service->report.can_park = service->report.can_release = false;
    service->report.can_stop = true;
    return service;
}

static struct actor *asleep(uint64_t units)
{
    struct actor *service = called(units);
    finish_requests(service);
    return service;
}

TEST(a_client_that_alternates_waits_only_for_the_swap)
{
    struct actor *holder = woken(80), *other = asleep(80);
    for (int i = 0; i < 4; i++) {
        step(20 * MILLISECOND, 0);
        finish_requests(holder);
        /* Its process has not yet noticed that its calls have ended. */
        holder->report.quiet_since = NEVER;
        other->traffic.queued = true;
        step(MILLISECOND, 2);
        assert_true(action_on(holder).force && action_on(other).overlap);
        scene.now += SWAP;
        complete(holder);
        complete(other);
        struct actor *last = holder;
        holder = other;
        other = last;
    }
}

TEST(a_service_that_falls_idle_while_another_waits_has_a_grace_for_its_next_request)
{
    struct actor *holder = woken(80);
    called(80);
    for (int i = 0; i < 3; i++) {
        step(0, 0);
        step(MILLISECOND, 0);
        finish_requests(holder);
        step(GRACE - 1, 0);
        holder->traffic.in_flight = true;
    }
    finish_requests(holder);
    assert_int_equal(until_action(), GRACE);
    assert_action(holder, ACTION_SUSPEND);
}

TEST(work_without_requests_is_not_idleness)
{
    struct actor *holder = woken(80);
    finish_requests(holder);
    holder->report.quiet_since = NEVER;
    scene.now += SECOND;
    called(80);
    assert_in_range(until_action(), MAX_WAIT - SECOND, MAX_WAIT - SWAP);
}

TEST(a_busy_service_stops_taking_requests_and_leaves_when_its_last_has_ended)
{
    struct actor *holder = woken(80);
    holder->traffic.typical = 300 * MILLISECOND;
    called(80);
    assert_in_range(until_draining(holder), MAX_WAIT - 2 * SECOND, MAX_WAIT - SWAP - holder->traffic.typical);
    holder->traffic.queued = true;
    step(holder->traffic.typical, 0);
    assert_true(holder->policy.draining);
    holder->traffic.in_flight = false;
    step(0, 2);
    assert_action(holder, ACTION_SUSPEND);
    assert_true(policy_leaving(&holder->policy));
}

TEST(an_answer_that_outlasts_the_turn_is_paused_in_time_for_the_waiter)
{
    struct actor *holder = woken(80);
    holder->traffic.typical = MINUTE;
    called(80);
    assert_in_range(until_action(), MAX_WAIT - SECOND, MAX_WAIT - SWAP);
    assert_true(action_on(holder).force);
}

TEST(draining_ends_when_the_waiter_gives_up)
{
    struct actor *holder = woken(80), *waiter = called(80);
    until_draining(holder);
    waiter->traffic.queued = false;
    step(0, 0);
    assert_false(policy_leaving(&holder->policy));
}

TEST(only_the_service_whose_memory_is_needed_drains)
{
    struct actor *older = woken(50), *newer = woken(50);
    called(50);
    until_draining(older);
    assert_false(newer->policy.draining);
}

TEST(an_idle_service_goes_instead_of_a_busy_one)
{
    struct actor *working = woken(50), *idle = woken(50);
    finish_requests(idle);
    called(50);
    step(0, 2);
    assert_action(idle, ACTION_SUSPEND);
    assert_false(policy_leaving(&working->policy));
}

TEST(a_service_with_work_stays_for_twice_its_wake_whatever_the_max_wait)
{
    woken(80);
    called(80)->policy.max_wait = MILLISECOND;
    assert_int_equal(until_action(), GRACE);
}

TEST(min_stay_holds_for_an_idle_service)
{
    struct actor *holder = woken(80);
    holder->policy.min_stay = 20 * SECOND;
    holder->policy.idle = MINUTE;
    finish_requests(holder);
    called(80);
    assert_int_equal(until_action(), 20 * SECOND);
}

TEST(a_busy_service_drains_after_its_min_stay)
{
    struct actor *holder = woken(80);
    holder->policy.min_stay = 20 * SECOND;
    holder->traffic.typical = 300 * MILLISECOND;
    called(80);
    assert_int_equal(until_draining(holder), 20 * SECOND);
    step(holder->traffic.typical, 0);
}

TEST(a_service_waits_for_a_job_no_longer_than_max_wait)
{
    struct actor *job = in_turn(80);
    called(80);
    assert_in_range(until_action(), MAX_WAIT - SECOND, MAX_WAIT);
    assert_true(action_on(job).force);
}

TEST(a_job_waits_for_a_service_no_longer_than_a_turn)
{
    woken(80);
    parked(80);
    assert_int_equal(until_action(), TURN);
}

TEST(a_service_is_stopped_only_if_it_may_be_and_nothing_else_makes_room)
{
    struct actor *fixed = unmovable(serving(50)), *movable = saved(40), *waiter = asking(0, 60);
    finish_requests(fixed);
    step(0, 1);
    assert_action(movable, ACTION_SUSPEND);
    complete(movable);

    ask(waiter, 100);
    fixed->report.can_stop = false;
    step(0, 0);
    assert_waits(waiter, WAIT_IMMOVABLE);
    fixed->report.can_stop = true;
    step(0, 1);
    assert_true(action_on(fixed).stop);
}

TEST(the_memory_of_a_service_that_is_stopping_is_kept_for_the_waiter)
{
    struct actor *holder = unmovable(serving(80)), *waiter = called(100);
    finish_requests(holder);
    step(0, 1);
    holder->report.can_stop = false;
    struct actor *latecomer = asking(0, 30);
    step(SECOND, 0);
    assert_waits(waiter, WAIT_TURN);
    leave(holder);
    step(0, 1);
    assert_action(waiter, ACTION_RESUME);
    assert_waits(latecomer, WAIT_TURN);
}

TEST(sleepers_are_not_stopped_for_their_contexts_when_another_stop_makes_room_enough)
{
    struct actor *holder = unmovable(serving(80));
    for (int i = 0; i < 3; i++)
        asleep(80)->report.can_stop = true;
    finish_requests(holder);
    called(80);
    step(0, 1);
    assert_true(action_on(holder).stop);
}

TEST(a_sleeper_is_stopped_if_its_context_is_in_the_way)
{
    struct actor *first = asleep(80), *second = asleep(80);
    first->report.can_stop = second->report.can_stop = true;
    called(123);
    step(0, 1);
    assert_true(action_on(first).stop || action_on(second).stop);
}

TEST(a_stay_is_measured_by_the_start_and_not_by_the_wait_before_it)
{
    scene.outside[0] = 80;
    struct actor *holder = unmovable(serving(0));
    holder->traffic.ready_at = 0;
    ask(holder, 80);
    step(0, 0);
    scene.outside[0] = 0;
    step(MINUTE, 1);
    complete(holder);
    scene.now += 4 * SECOND;
    holder->traffic.ready_at = scene.now;
    holder->traffic.start_time = MINUTE + 4 * SECOND;
    called(80);
    assert_in_range(until_action(), 8 * SECOND, 9 * SECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(a_client_that_alternates_waits_only_for_the_swap),
        SCENE(a_service_that_falls_idle_while_another_waits_has_a_grace_for_its_next_request),
        SCENE(work_without_requests_is_not_idleness),
        SCENE(a_busy_service_stops_taking_requests_and_leaves_when_its_last_has_ended),
        SCENE(an_answer_that_outlasts_the_turn_is_paused_in_time_for_the_waiter),
        SCENE(draining_ends_when_the_waiter_gives_up),
        SCENE(only_the_service_whose_memory_is_needed_drains),
        SCENE(an_idle_service_goes_instead_of_a_busy_one),
        SCENE(a_service_with_work_stays_for_twice_its_wake_whatever_the_max_wait),
        SCENE(min_stay_holds_for_an_idle_service),
        SCENE(a_busy_service_drains_after_its_min_stay),
        SCENE(a_service_waits_for_a_job_no_longer_than_max_wait),
        SCENE(a_job_waits_for_a_service_no_longer_than_a_turn),
        SCENE(a_service_is_stopped_only_if_it_may_be_and_nothing_else_makes_room),
        SCENE(the_memory_of_a_service_that_is_stopping_is_kept_for_the_waiter),
        SCENE(sleepers_are_not_stopped_for_their_contexts_when_another_stop_makes_room_enough),
        SCENE(a_sleeper_is_stopped_if_its_context_is_in_the_way),
        SCENE(a_stay_is_measured_by_the_start_and_not_by_the_wait_before_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
