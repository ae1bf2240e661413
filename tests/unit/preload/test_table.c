#include "preload/table.h"
#include "unit.h"

#define SPACE 2000

static struct range *first_owner(struct range *const *owners, uint64_t start, uint64_t end)
{
    for (; start < end; start++)
        if (owners[start])
            return owners[start];
    return NULL;
}

static void set_owner(struct range **owners, const struct range *range, struct range *owner)
{
    for (uint64_t at = range->start; at < range_end(range); at++)
        owners[at] = owner;
}

TEST(a_table_agrees_with_a_plain_map)
{
    static struct range ranges[SPACE], *owners[SPACE];
    struct table table = {0};
    for (uint64_t round = 0, seed = 1; round < 50000; round++) {
        uint64_t start = random_in(&seed, 0, SPACE - 9), end = start + random_in(&seed, 0, 8);
        struct range *found = first_owner(owners, start, end);
        assert_ptr_equal(table_first(&table, start, end), found);
        assert_ptr_equal(table_find(&table, start), owners[start]);
        if (found && random_chance(&seed, 30)) {
            table_remove(&table, found);
            set_owner(owners, found, NULL);
        } else if (!found && start < end) {
            ranges[start] = (struct range){start, end - start};
            assert_true(table_insert(&table, &ranges[start]));
            set_owner(owners, &ranges[start], &ranges[start]);
        }
    }
    assert_true(table.count > 128);
    free((void *)table.items);
}

TEST(a_walk_visits_what_overlaps_and_may_remove_it)
{
    struct range ranges[] = {{0, 10}, {10, 10}, {25, 5}, {30, 10}, {40, 1}, {UINT64_MAX - 5, 5}}, *item;
    struct table table = {0};
    for (size_t i = COUNT(ranges); i-- > 0;)
        assert_true(table_insert(&table, &ranges[i]));
    size_t next = 1;
    FOR_EACH (item, &table, 19, 40) {
        assert_ptr_equal(item, &ranges[next++]);
        table_remove(&table, item);
        *item = (struct range){0};
    }
    assert_int_equal(next, 4);
    size_t left = 0;
    FOR_EACH (item, &table, 0, UINT64_MAX)
        left++;
    assert_int_equal(left, 3);
    assert_null(table_find(&table, UINT64_MAX));
    free((void *)table.items);
}

TEST(a_range_is_extended_only_by_what_follows_it)
{
    struct range run = {0};
    assert_true(range_extend(&run, (struct range){10, 5}) && range_extend(&run, (struct range){15, 5}));
    assert_false(range_extend(&run, (struct range){21, 5}) || range_extend(&run, (struct range){5, 5}));
    assert_true(run.start == 10 && run.size == 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_table_agrees_with_a_plain_map),
        cmocka_unit_test(a_walk_visits_what_overlaps_and_may_remove_it),
        cmocka_unit_test(a_range_is_extended_only_by_what_follows_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
