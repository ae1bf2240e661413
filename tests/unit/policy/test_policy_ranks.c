/* Priorities, guarantees, and the rescue of those whom they starve. */
#include "policy/scene.h"

enum { RED = 1, BLUE };

static void guarantee(unsigned team, unsigned thousandths)
{
    scene.policy.settings.guarantees[team] = thousandths;
}

/* Lets that much time pass, and expects `in` to take the place of `out`. */
static void swap_after(int64_t delay, struct actor *out, struct actor *in)
{
    step(delay, 2);
    assert_action(in, ACTION_RESUME);
    preempt(out);
    complete(in);
}

TEST(a_higher_priority_does_not_wait_for_the_end_of_a_turn)
{
    struct actor *batch = in_turn(100), *urgent = with_priority(1, parked(100));
    swap_after(0, batch, urgent);
    step(3 * TURN, 0);
    assert_waits(batch, WAIT_RANK);
    assert_ptr_equal(batch->policy.wait.other, &urgent->policy);
}

TEST(a_lower_priority_fills_a_gap_but_not_a_short_pause)
{
    struct actor *urgent = with_priority(1, busy(100)), *batch = parked(100);
    urgent->report.quiet_since = scene.now;
    step(SECOND / 2, 0);
    step(SECOND / 2, 1);
    assert_action(urgent, ACTION_SUSPEND);
    assert_false(action_on(urgent).force);
    complete(urgent);
    step(0, 1);
    assert_action(batch, ACTION_RESUME);
}

TEST(a_lower_priority_runs_beside_a_higher_if_both_fit)
{
    with_priority(1, busy(60));
    struct actor *batch = parked(60);
    step(0, 1);
    assert_action(batch, ACTION_RESUME);
}

TEST(a_higher_priority_passes_an_earlier_waiter)
{
    struct actor *holder = with_priority(2, busy(100));
    parked(100);
    step(0, 0);
    struct actor *urgent = with_priority(1, parked(100));
    step(SECOND, 0);
    leave(holder);
    step(0, 1);
    assert_action(urgent, ACTION_RESUME);
}

TEST(the_lowest_priority_is_preempted_first)
{
    with_priority(1, busy(55));
    struct actor *lowest = busy(55), *urgent = with_priority(2, parked(55));
    swap_after(0, lowest, urgent);
}

TEST(one_victim_does_not_come_back_while_another_is_going_out)
{
    struct actor *first = busy(55), *second = busy(55);
    with_priority(1, asking(0, 70));
    step(0, 2);
    struct actor *small = second->policy.evicting[0] < first->policy.evicting[0] ? second : first;
    preempt(small);
    step(0, 0);
    assert_waits(small, WAIT_TURN);
}

TEST(a_team_reclaims_its_guarantee_from_any_priority)
{
    guarantee(RED, WHOLE_GPU);
    struct actor *borrower = with_priority(PRIORITY_LIMIT, in_turn(100)), *red = in_team(RED, parked(100));
    swap_after(0, borrower, red);
    step(3 * TURN, 0);
    assert_waits(borrower, WAIT_RANK);
}

TEST(an_idle_guarantee_is_lent)
{
    guarantee(RED, WHOLE_GPU);
    struct actor *red = in_team(RED, saved(100)), *borrower = parked(100);
    swap_after(0, red, borrower);
}

TEST(work_beyond_the_guarantee_only_borrows)
{
    guarantee(RED, WHOLE_GPU);
    in_turn(100);
    on_gpu_1(in_team(RED, busy(100)));
    struct actor *second = in_team(RED, parked(100));
    step(0, 0);
    assert_waits(second, WAIT_TURN);
}

TEST(two_guarantees_on_one_gpu_take_turns_whatever_their_priorities)
{
    guarantee(RED, WHOLE_GPU);
    guarantee(BLUE, WHOLE_GPU);
    struct actor *red = in_team(RED, in_turn(100)), *blue = in_team(BLUE, with_priority(1, parked(100)));
    step(0, 0);
    swap_after(TURN, red, blue);
    step(0, 0);
    swap_after(TURN, blue, red);
}

TEST(a_team_takes_turns_within_its_guarantee)
{
    guarantee(RED, WHOLE_GPU);
    struct actor *first = in_team(RED, in_turn(100)), *second = in_team(RED, parked(100));
    step(0, 0);
    swap_after(TURN, first, second);
}

TEST(but_not_if_the_turn_would_go_to_another_teams_borrower)
{
    guarantee(RED, WHOLE_GPU);
    in_team(RED, in_turn(100));
    struct actor *second = in_team(RED, parked(100));
    step(0, 0);
    with_priority(1, parked(100));
    step(SECOND, 0);
    step(TURN, 0);
    assert_waits(second, WAIT_RANK);
}

TEST(the_starved_have_one_turn_each_in_the_order_of_their_wait)
{
    struct actor *urgent = with_priority(1, busy(100)), *starved[] = {parked(100), parked(100)};
    for (size_t i = 0; i < COUNT(starved); i++) {
        step(0, 0);
        step(STARVE_AFTER - SECOND, 0);
        swap_after(SECOND, urgent, starved[i]);
        step(TURN - SECOND, 0);
        swap_after(SECOND, starved[i], urgent);
        leave(starved[i]);
    }
}

TEST(a_turn_stretches_so_that_swapping_takes_a_twentieth_of_the_time)
{
    scene.policy.settings.swap_limit = 0.05;
    struct actor *first = busy(100), *second = parked(100);
    step(0, 2);
    scene.now += 2 * SECOND;
    preempt(first);
    complete(second);
    step(38 * SECOND - MILLISECOND, 0);
    swap_after(MILLISECOND, second, first);

    /* That swap took no time. */
    step(TURN - MILLISECOND, 0);
    swap_after(MILLISECOND, first, second);
}

TEST(the_turn_of_a_rescue_does_not_stretch)
{
    scene.policy.settings.swap_limit = 0.05;
    struct actor *urgent = with_priority(1, busy(100)), *starved = parked(100);
    step(0, 0);
    step(STARVE_AFTER, 2);
    scene.now += 2 * SECOND;
    preempt(urgent);
    complete(starved);
    swap_after(TURN, starved, urgent);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(a_higher_priority_does_not_wait_for_the_end_of_a_turn),
        SCENE(a_lower_priority_fills_a_gap_but_not_a_short_pause),
        SCENE(a_lower_priority_runs_beside_a_higher_if_both_fit),
        SCENE(a_higher_priority_passes_an_earlier_waiter),
        SCENE(the_lowest_priority_is_preempted_first),
        SCENE(one_victim_does_not_come_back_while_another_is_going_out),
        SCENE(a_team_reclaims_its_guarantee_from_any_priority),
        SCENE(an_idle_guarantee_is_lent),
        SCENE(work_beyond_the_guarantee_only_borrows),
        SCENE(two_guarantees_on_one_gpu_take_turns_whatever_their_priorities),
        SCENE(a_team_takes_turns_within_its_guarantee),
        SCENE(but_not_if_the_turn_would_go_to_another_teams_borrower),
        SCENE(the_starved_have_one_turn_each_in_the_order_of_their_wait),
        SCENE(a_turn_stretches_so_that_swapping_takes_a_twentieth_of_the_time),
        SCENE(the_turn_of_a_rescue_does_not_stretch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
