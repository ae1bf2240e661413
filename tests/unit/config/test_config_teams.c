/* Teams, and the other keys of sharing. */
#include "fixture.h"

#include "config/teams.h"

TEST(a_guarantee_is_a_number_of_gpus_however_it_is_written)
{
    accept_text("teams:\n  a: 1\n  b: {guarantee: 0.5 GPUs, users: 'root, 4242'}\n  c:\n  D: {Guarantee: 1.5}\n");
    const unsigned guarantees[] = {0, 1000, 500, 0, 1500, 0};
    assert_memory_equal(config.policy.guarantees, guarantees, sizeof guarantees);
    assert_int_equal(team_number(&config, "d"), 4);
    assert_int_equal(team_number(&config, "e"), 0);
    assert_true(team_has(&config.teams[1], 0) && team_has(&config.teams[1], 4242) && !team_has(&config.teams[1], 1));
}

TEST(a_turn_that_is_set_is_not_stretched_unless_that_is_set_too)
{
    accept_text("park_after: 1m");
    assert_true(config.policy.swap_limit == 0.05 && config.policy.turn == 10 * SECOND);
    accept_text("turn: 1s");
    assert_true(config.policy.swap_limit == 0);
    accept_text("swap_limit: 25 %\nturn: 1s");
    assert_true(config.policy.swap_limit == 0.25);
    accept_text("swap_limit: None");
    assert_true(config.policy.swap_limit == 0);
}

TEST(a_service_takes_the_terms_of_any_workload)
{
    accept_text("services:\n  a: {cmd: x, priority: LOW, team: t, exclusive: yes, slo: p99.9=1s}\n  b: {cmd: x}\n"
                "  c: {cmd: x, exclusive: true, gpus: all, priority: -3}\nteams: {t: 0}\n");
    const struct service_settings *a = &config.services[0], *b = a + 1, *c = a + 2;
    assert_true(a->terms.priority == -100 && a->terms.exclusive && a->terms.gpus == 1 && a->route.slo == SECOND);
    assert_float_equal(a->scale.late_share, 0.001, 1e-9);
    assert_string_equal(a->terms.team, "t");
    assert_true(b->terms.priority == PRIORITY_SERVICE && !b->terms.exclusive && !*b->terms.team);
    assert_true(c->terms.priority == -3 && c->terms.gpus == 0);
}

TEST(what_cannot_be_kept_is_refused)
{
    static const char *const mistakes[][2] = {
        {"teams: {a: 2, b: 1.5}", "the guarantees add up to 3.5 GPUs, and the machine has 3"},
        {"teams: {a: 20G}", "'20G' is not a number of GPUs"},
        {"teams: {a: '1,5'}", "'1,5' is not a number of GPUs"},
        {"teams: {a: -1}", "is not a number of GPUs"},
        {"teams: {a: nan}", "is not a number of GPUs"},
        {"teams: {a: 1, A: 1}", "line 1: teams: "},
        {"teams: [a, b]", "expected each team's name"},
        {"teams: {a b: 1}", "is not a team's name"},
        {"teams: {a: {garantee: 1}}", "did you mean 'guarantee'?"},
        {"teams: {a: {users: [no-such-user]}}", "there is no user 'no-such-user'"},
        {"swap_limit: 5", "is not a percentage"},
        {"starve_after: 0s", "starve_after"},
        {"teams: {a: 1}\nservices:\n  s: {cmd: x, team: b}", "line 3: services: s: there is no team 'b': use a"},
        {"teams: {a: 3}\nservices:\n  s: {cmd: x, exclusive: true}", "can never fit"},
        {"services:\n  s: {cmd: x, priority: top}", "is not a priority"},
        {"services:\n  s: {cmd: x, slo: 2s}", "needs one percentile"},
    };
    for (size_t i = 0; i < COUNT(mistakes); i++)
        assert_refused(mistakes[i][0], mistakes[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_guarantee_is_a_number_of_gpus_however_it_is_written),
        cmocka_unit_test(a_turn_that_is_set_is_not_stretched_unless_that_is_set_too),
        cmocka_unit_test(a_service_takes_the_terms_of_any_workload),
        cmocka_unit_test(what_cannot_be_kept_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
