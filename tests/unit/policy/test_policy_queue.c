/* The order in which waiters are served, and when waiting ends in a refusal. */
#include "policy/scene.h"

#define assert_refused(actor) assert_true(action_on(actor).kind == ACTION_GRANT && action_on(actor).last)

static struct actor *unparkable(uint64_t units, uint64_t more)
{
    struct actor *actor = asking(units, more);
    actor->report.can_park = false;
    return actor;
}

TEST(room_is_promised_once)
{
    struct actor *first = asking(0, 70), *second = asking(0, 70);
    step(0, 1);
    assert_action(first, ACTION_GRANT);
    step(0, 0);
    assert_waits(second, WAIT_TURN);
}

TEST(the_first_to_wait_is_served_first_whoever_joined_first)
{
    struct actor *trainer = in_turn(100), *late = busy(0), *early = asking(0, 100);
    step(0, 0);
    ask(late, 100);
    step(0, 0);
    leave(trainer);
    step(0, 1);
    assert_action(early, ACTION_GRANT);
}

TEST(a_workload_keeps_its_place_for_its_turn_only)
{
    struct actor *loader = in_turn(40), *other = asking(0, 110);
    step(0, 0);
    ask(loader, 40);
    step(SECOND, 1);
    assert_action(loader, ACTION_GRANT);
    complete(loader);

    ask(loader, 40);
    step(TURN - SECOND, 1);
    assert_action(loader, ACTION_SUSPEND);
    assert_waits(other, WAIT_TURN);
}

TEST(a_later_waiter_passes_only_with_what_the_earlier_will_not_need)
{
    in_turn(60);
    asking(0, 100);
    step(0, 0);
    struct actor *large = asking(0, 20), *small = asking(0, 19);
    step(0, 1);
    assert_waits(large, WAIT_TURN);
    assert_action(small, ACTION_GRANT);
}

TEST(a_parked_one_does_not_slip_back_before_the_waiter_has_its_other_gpu)
{
    struct actor *trainer = in_turn(100), *chat = saved(0), *both = parked(60);
    place(chat, 1, 70);
    place(both, 1, 0);
    both->report.use[1].movable = both->report.use[1].missing = 60 * UNIT;
    step(0, 0);
    tell(chat, (struct event){.kind = EVENT_HOLD, .state = STATE_PARKED});
    step(0, 1);
    complete(chat);
    tell(chat, (struct event){.kind = EVENT_UNHOLD});
    chat->report.wants_wake = true;
    step(0, 0);
    step(TURN, 2);
    assert_action(trainer, ACTION_SUSPEND);
    assert_action(both, ACTION_RESUME);
}

TEST(a_waiter_needs_a_reading_of_every_gpu_that_it_is_missing_from)
{
    struct actor *both = parked(10);
    both->report.wants_wake = false;
    ask(both, 5);
    both->report.use[1] = (struct policy_use){.present = true, .movable = 7 * UNIT, .missing = 7 * UNIT};
    step(0, 1);
    assert_action(both, ACTION_RESUME);
}

TEST(an_unknown_reading_grants_and_evicts_nothing_and_is_taken_again)
{
    saved(100);
    struct actor *small = asking(0, 1), *large = asking(0, 100);
    scene.unreadable[0] = true;
    step(0, 0);
    step(2 * SECOND, 0);
    assert_waits(small, WAIT_NO_READING);
    assert_waits(large, WAIT_NO_READING);
    assert_in_range(scene.actions.next_reading - scene.now, 1, SECOND);
    scene.unreadable[0] = false;
    step(0, 2);
}

TEST(an_outsider_is_waited_out_and_keeps_nobody_else_waiting)
{
    scene.outside[0] = 60;
    struct actor *large = asking(0, 100);
    step(0, 0);
    step(60 * MINUTE, 0);
    assert_waits(large, WAIT_OUTSIDE);
    assert_in_range(scene.actions.next_reading - scene.now, 1, SECOND);

    struct actor *small = asking(0, 10);
    step(0, 1);
    complete(small);
    scene.outside[0] = 0;
    step(0, 1);
    assert_action(large, ACTION_GRANT);
}

TEST(a_restore_holds_back_its_own_gpu_only)
{
    struct actor *chat = released(10), *neighbour = asking(0, 1), *elsewhere = busy(0);
    place(elsewhere, 1, 0);
    elsewhere->report.use[1].asked = UNIT;
    step(0, 2);
    assert_action(chat, ACTION_RESUME);
    assert_action(elsewhere, ACTION_GRANT);
    step(MINUTE, 0);
    assert_waits(neighbour, WAIT_RESTORE);
    complete(chat);
    step(0, 1);
    assert_action(neighbour, ACTION_GRANT);
}

TEST(a_restore_waits_for_allocations_under_way_and_lets_no_new_one_pass)
{
    struct actor *first = asking(0, 1);
    step(0, 1);
    struct actor *chat = released(10);
    asking(0, 1);
    step(0, 0);
    complete(first);
    step(0, 1);
    assert_action(chat, ACTION_RESUME);
}

TEST(a_restore_that_may_be_under_way_holds_others_back)
{
    released(10)->report.holds_card = true;
    struct actor *neighbour = asking(0, 1);
    step(0, 0);
    assert_waits(neighbour, WAIT_RESTORE);
}

TEST(a_hold_on_the_card_ends_with_the_report_and_spares_other_cards)
{
    struct actor *chat = busy(10), *neighbour = asking(0, 1), *stranger = busy(0);
    chat->report.holds_card = true;
    place(stranger, 1, 0);
    stranger->report.use[1].asked = UNIT;
    step(0, 1);
    assert_action(stranger, ACTION_GRANT);
    assert_waits(neighbour, WAIT_RESTORE);
    chat->report.holds_card = false;
    step(0, 1);
    assert_action(neighbour, ACTION_GRANT);
}

TEST(one_that_is_only_unsettled_holds_nobody_back_and_keeps_no_room)
{
    struct actor *chat = released(100), *neighbour = asking(0, 100);
    chat->report.unsettled = true;
    step(0, 1);
    assert_action(neighbour, ACTION_GRANT);
}

TEST(one_that_is_unsettled_is_evicted_only_once_it_has_settled)
{
    struct actor *chat = saved(100);
    chat->report.unsettled = true;
    asking(0, 50);
    step(0, 0);
    chat->report.unsettled = false;
    step(0, 1);
    assert_suspended(chat, STATE_PARKED, 27);
}

TEST(one_whose_resumes_keep_failing_keeps_no_room_between_attempts)
{
    struct actor *chat = parked(100);
    step(0, 1);
    refuse(chat, RESULT_FAILED);
    struct actor *neighbour = asking(0, 100);
    step(0, 0);
    step(SECOND, 1);
    assert_action(chat, ACTION_RESUME);
    refuse(chat, RESULT_FAILED);
    step(0, 1);
    assert_action(neighbour, ACTION_GRANT);
    complete(neighbour);
    step(SECOND, 0);
    assert_waits(chat, WAIT_TURN);
}

TEST(alone_and_too_large_gets_the_drivers_answer_after_a_moment)
{
    struct actor *greedy = asking(100, 27);
    step(0, 0);
    step(SECOND, 1);
    assert_refused(greedy);
}

TEST(alone_and_refused_thrice_gets_the_drivers_answer)
{
    struct actor *unlucky = asking(10, 10);
    unlucky->report.failures = 3;
    step(0, 1);
    assert_refused(unlucky);
}

TEST(one_that_a_running_neighbour_blocks_waits_however_long)
{
    struct actor *holder = unparkable(60, 0), *waiter = asking(0, 100);
    step(0, 0);
    step(60 * MINUTE, 0);
    assert_waits(waiter, WAIT_IMMOVABLE);
    leave(holder);
    step(0, 1);
    assert_false(action_on(waiter).last);
}

TEST(an_ask_that_cannot_be_met_does_not_keep_other_threads_from_running)
{
    unparkable(60, 0);
    struct actor *server = parked(40);
    ask(server, 50);
    step(0, 1);
    assert_action(server, ACTION_RESUME);
}

TEST(nor_does_it_keep_its_workload_at_the_head_of_the_queue)
{
    unparkable(60, 0);
    struct actor *server = parked(40), *chat = released(40);
    ask(server, 50);
    step(0, 1);
    complete(server);
    step(TURN, 1);
    complete(server);
    server->report.wants_wake = true;
    step(0, 1);
    assert_action(chat, ACTION_RESUME);
}

TEST(a_deadlock_is_broken_by_refusing_the_later)
{
    struct actor *first = unparkable(50, 40), *second = unparkable(50, 40);
    step(0, 0);
    step(SECOND, 1);
    assert_refused(second);
    leave(second);
    step(0, 1);
    assert_false(action_on(first).last);
}

TEST(no_restore_starts_beside_an_allocation_that_is_being_refused)
{
    unparkable(50, 40);
    struct actor *second = unparkable(50, 40);
    step(0, 0);
    released(1);
    step(SECOND, 1);
    assert_refused(second);
}

TEST(a_bystander_does_not_pay_for_a_deadlock)
{
    unparkable(50, 40);
    struct actor *second = unparkable(50, 40);
    asking(0, 60);
    step(0, 0);
    step(SECOND, 1);
    assert_refused(second);
}

TEST(there_is_no_deadlock_while_a_running_workload_can_end_it)
{
    unparkable(30, 50);
    unparkable(30, 50);
    unparkable(30, 0);
    step(0, 0);
    step(60 * MINUTE, 0);
}

TEST(nor_while_an_outsider_can)
{
    scene.outside[0] = 20;
    unparkable(50, 20);
    unparkable(50, 20);
    step(0, 0);
    step(60 * MINUTE, 0);
}

TEST(a_deadlock_with_a_parked_workload_is_broken)
{
    parked(100);
    struct actor *grower = unparkable(100, 25);
    step(0, 0);
    step(SECOND, 1);
    assert_refused(grower);
}

TEST(a_parked_workload_is_brought_back_to_hear_its_refusal)
{
    struct actor *actors[] = {parked(90), parked(90)};
    for (size_t i = 0; i < COUNT(actors); i++) {
        actors[i]->report.wants_wake = false;
        actors[i]->report.use[0].fixed = 15 * UNIT;
        ask(actors[i], 10);
    }
    step(0, 1);
    complete(actors[1]);
    step(0, 0);
    step(SECOND, 1);
    assert_refused(actors[1]);
}

TEST(two_captures_that_wait_for_each_other_are_a_deadlock)
{
    asking(50, 40)->report.capturing = true;
    struct actor *second = asking(50, 40);
    second->report.capturing = true;
    step(0, 0);
    step(SECOND, 1);
    assert_refused(second);
}

TEST(so_are_two_workloads_whose_suspends_keep_failing)
{
    struct actor *first = asking(50, 40), *second = asking(50, 40);
    for (int64_t deadline = scene.now + MINUTE; !action_on(second).last; scene_step(100 * MILLISECOND)) {
        assert_true(scene.now < deadline);
        assert_int_not_equal(action_on(first).kind, ACTION_GRANT);
        for (struct actor *actor = first; actor <= second; actor++)
            if (actor->policy.doing == ACTION_SUSPEND)
                refuse(actor, RESULT_FAILED);
    }
    assert_refused(second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(room_is_promised_once),
        SCENE(the_first_to_wait_is_served_first_whoever_joined_first),
        SCENE(a_workload_keeps_its_place_for_its_turn_only),
        SCENE(a_later_waiter_passes_only_with_what_the_earlier_will_not_need),
        SCENE(a_parked_one_does_not_slip_back_before_the_waiter_has_its_other_gpu),
        SCENE(a_waiter_needs_a_reading_of_every_gpu_that_it_is_missing_from),
        SCENE(an_unknown_reading_grants_and_evicts_nothing_and_is_taken_again),
        SCENE(an_outsider_is_waited_out_and_keeps_nobody_else_waiting),
        SCENE(a_restore_holds_back_its_own_gpu_only),
        SCENE(a_restore_waits_for_allocations_under_way_and_lets_no_new_one_pass),
        SCENE(a_restore_that_may_be_under_way_holds_others_back),
        SCENE(a_hold_on_the_card_ends_with_the_report_and_spares_other_cards),
        SCENE(one_that_is_only_unsettled_holds_nobody_back_and_keeps_no_room),
        SCENE(one_that_is_unsettled_is_evicted_only_once_it_has_settled),
        SCENE(one_whose_resumes_keep_failing_keeps_no_room_between_attempts),
        SCENE(alone_and_too_large_gets_the_drivers_answer_after_a_moment),
        SCENE(alone_and_refused_thrice_gets_the_drivers_answer),
        SCENE(one_that_a_running_neighbour_blocks_waits_however_long),
        SCENE(an_ask_that_cannot_be_met_does_not_keep_other_threads_from_running),
        SCENE(nor_does_it_keep_its_workload_at_the_head_of_the_queue),
        SCENE(a_deadlock_is_broken_by_refusing_the_later),
        SCENE(no_restore_starts_beside_an_allocation_that_is_being_refused),
        SCENE(a_bystander_does_not_pay_for_a_deadlock),
        SCENE(there_is_no_deadlock_while_a_running_workload_can_end_it),
        SCENE(nor_while_an_outsider_can),
        SCENE(a_deadlock_with_a_parked_workload_is_broken),
        SCENE(a_parked_workload_is_brought_back_to_hear_its_refusal),
        SCENE(two_captures_that_wait_for_each_other_are_a_deadlock),
        SCENE(so_are_two_workloads_whose_suspends_keep_failing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
