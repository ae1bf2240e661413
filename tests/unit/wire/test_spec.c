#include "unit.h"
#include "wire/spec.h"

TEST(the_largest_spec_survives_the_environment)
{
    struct spec spec = {.id = INT64_MAX, .idle = INT64_MAX / 4, .memory = INT64_MAX}, parsed;
    memset(spec.name, 'n', SPEC_NAME_SIZE - 1);
    char text[SPEC_TEXT_SIZE];
    spec_format(&spec, text);
    assert_true(spec_parse(text, &parsed));
    assert_memory_equal(&parsed, &spec, sizeof spec);
}

TEST(a_damaged_spec_is_refused_and_changes_nothing)
{
    static const char *const wrong[] = {"",
                                        "1:2:3",
                                        "1:2:3:",
                                        "1::3:a",
                                        "1:-2:3:a",
                                        "1:2:3:4:a",
                                        "1:2:3:a b",
                                        " 1:2:3:a",
                                        "9223372036854775808:2:3:a",
                                        "18446744073709551617:2:3:a",
                                        "1:9223372036854775807:3:a"};
    for (size_t i = 0; i < COUNT(wrong); i++) {
        struct spec spec = {.id = 7};
        assert_false(spec_parse(wrong[i], &spec));
        assert_int_equal(spec.id, 7);
    }
}

TEST(a_name_cannot_pass_for_a_pid_an_option_or_a_path)
{
    assert_true(spec_name_valid("train.py") && spec_name_valid("7b") && spec_name_valid("a-b_c"));
    char longest[SPEC_NAME_SIZE + 1] = {0};
    const char *const wrong[] = {"", "123", "-x", "a/b", "a\n", "caf\xc3\xa9", memset(longest, 'a', SPEC_NAME_SIZE)};
    for (size_t i = 0; i < COUNT(wrong); i++)
        assert_false(spec_name_valid(wrong[i]));
}

TEST(any_command_gives_a_valid_name)
{
    static const char *const names[][2] = {
        {"./train.py", "train.py"}, {"/opt/my model", "my_model"}, {"bin/", "workload"}, {"123", "workload"}};
    char name[SPEC_NAME_SIZE];
    for (size_t i = 0; i < COUNT(names); i++) {
        spec_name_from(names[i][0], name);
        assert_string_equal(name, names[i][1]);
    }
    for (uint64_t round = 0, seed = 1; round < 10000; round++) {
        char command[200] = {0};
        random_fill(&seed, command, round % sizeof command);
        spec_name_from(command, name);
        assert_true(spec_name_valid(name));
    }
}

TEST(the_shown_size_leaves_headroom_unless_it_is_given)
{
    assert_int_equal(spec_shown(&(struct spec){0}, 80 * GIB), 75 * GIB);
    assert_int_equal(spec_shown(&(struct spec){0}, 101 * MIB), 84 * MIB);
    assert_int_equal(spec_shown(&(struct spec){0}, 8 * MIB), 0);
    assert_int_equal(spec_shown(&(struct spec){.memory = 20 * GIB}, 80 * GIB), 20 * GIB);
    assert_int_equal(spec_shown(&(struct spec){.memory = 90 * GIB}, 80 * GIB), 80 * GIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_largest_spec_survives_the_environment),
        cmocka_unit_test(a_damaged_spec_is_refused_and_changes_nothing),
        cmocka_unit_test(a_name_cannot_pass_for_a_pid_an_option_or_a_path),
        cmocka_unit_test(any_command_gives_a_valid_name),
        cmocka_unit_test(the_shown_size_leaves_headroom_unless_it_is_given),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
