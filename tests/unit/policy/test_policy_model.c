/*
 * usage: test_policy_model [FIRST_SEED [COUNT]]
 * Runs the policy in random worlds. With one seed and no count, it prints each action and the state that led to it.
 */
#include "policy/model.h"

static uint64_t first_seed = 1, count = 2000;

TEST(promises_hold_in_random_worlds)
{
    struct tally tally = {0};
    for (uint64_t seed = first_seed; seed < first_seed + count; seed++)
        world_run(seed, count == 1, &tally);
    if (count < 100)
        return;
    /* Promises are easily kept in worlds where nothing happens. */
    assert_true(tally.grants > count && tally.resumes > count && tally.preemptions > count);
    assert_true(tally.overlaps > count && tally.setbacks > count && tally.restores > count / 10);
    assert_true(tally.refusals > 0);
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        first_seed = strtoull(argv[1], NULL, 10);
        count = argc > 2 ? strtoull(argv[2], NULL, 10) : 1;
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(promises_hold_in_random_worlds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
