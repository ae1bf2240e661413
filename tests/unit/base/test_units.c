#include "base/clock.h"
#include "base/units.h"
#include "unit.h"

struct spelling {
    const char *text;
    uint64_t value;
};

TEST(sizes_are_read_as_people_type_them)
{
    static const struct spelling sizes[] = {
        {"0", 0},           {"0G", 0},
        {"512B", 512},      {"4k", 4 * KIB},
        {"20G", 20 * GIB},  {"20gb", 20 * GIB},
        {"20Gi", 20 * GIB}, {" 20 GiB ", 20 * GIB},
        {".5M", 512 * KIB}, {"1.5G", 3 * GIB / 2},
        {"010M", 10 * MIB}, {"1024T", GIB << 20},
    };
    for (size_t i = 0; i < COUNT(sizes); i++) {
        uint64_t bytes = 1;
        assert_int_equal(size_parse(sizes[i].text, &bytes, &(struct error){0}), 0);
        assert_int_equal(bytes, sizes[i].value);
    }
}

TEST(durations_are_read_as_people_type_them)
{
    static const struct spelling durations[] = {
        {"0", 0},
        {"250ms", 250 * MILLISECOND},
        {"0.1s", 100 * MILLISECOND},
        {"30 SEC", 30 * SECOND},
        {"1m30s", 90 * SECOND},
        {"1 hour 5 Minutes", 65 * MINUTE},
        {"5m", 5 * MINUTE},
        {"5 min", 5 * MINUTE},
        {"1.5h", 90 * MINUTE},
        {"3650d", MINUTE * 1440 * 3650},
    };
    for (size_t i = 0; i < COUNT(durations); i++) {
        int64_t duration = 1;
        assert_int_equal(duration_parse(durations[i].text, &duration, &(struct error){0}), 0);
        assert_int_equal(duration, durations[i].value);
    }
}

TEST(anything_else_is_refused_with_an_example_and_changes_nothing)
{
    static const char *const wrong[] = {"",      " ",      "20",    "M",    ".M",   "-1M",
                                        "+1M",   "1e3M",   "0x1M",  "infM", "nanM", "1.2.3M",
                                        "1,5M",  "1 000M", "1M 2M", "1M2",  "1MM",  "1X",
                                        "1025T", "3651d",  "30s1m", "1m30", "1M\n", "99999999999999999999999M"};
    for (size_t i = 0; i < COUNT(wrong); i++) {
        struct error err;
        uint64_t bytes = 7;
        int64_t duration = 7;
        assert_int_equal(size_parse(wrong[i], &bytes, &err), -1);
        assert_contains(err.text, "such as 20G");
        assert_int_equal(duration_parse(wrong[i], &duration, &err), -1);
        assert_contains(err.text, "such as 10s");
        assert_true(bytes == 7 && duration == 7 && !strchr(err.text, '\n'));
    }
}

TEST(figures_are_shown_to_three_digits)
{
    assert_string_equal(size_text(0), "0 B");
    assert_string_equal(size_text(1023), "1023 B");
    assert_string_equal(size_text(20 * GIB), "20 GiB");
    assert_string_equal(size_text(1536 * MIB), "1.50 GiB");
    assert_string_equal(size_text(UINT64_MAX), "16777216 TiB");
    assert_string_equal(duration_text(MILLISECOND / 4), "0.25 ms");
    assert_string_equal(duration_text(12345 * MILLISECOND), "12.3 s");
    assert_string_equal(duration_text(5 * MINUTE), "5 m");
}

TEST(a_size_that_is_shown_can_be_typed_back)
{
    for (uint64_t round = 0, seed = 1; round < 10000; round++) {
        uint64_t bytes = random_next(&seed) >> random_in(&seed, 14, 63), parsed = 0;
        assert_int_equal(size_parse(size_text(bytes), &parsed, &(struct error){0}), 0);
        assert_in_range(parsed, bytes - bytes / 100, bytes + bytes / 100);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_as_people_type_them),
        cmocka_unit_test(durations_are_read_as_people_type_them),
        cmocka_unit_test(anything_else_is_refused_with_an_example_and_changes_nothing),
        cmocka_unit_test(figures_are_shown_to_three_digits),
        cmocka_unit_test(a_size_that_is_shown_can_be_typed_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
