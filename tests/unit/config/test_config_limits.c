/* Files at and beyond the limits. Work that grew with the square of their size would outlast the test's time limit. */
#include "fixture.h"

static void repeat(struct buffer *text, const char *before, const char *after, size_t count)
{
    for (size_t i = 0; i < count; i++)
        buffer_printf(text, "%s%zu%s", before, i, after);
}

TEST(a_thousand_services_are_read_and_one_more_is_refused)
{
    AUTO(buffer_free) struct buffer text = {0};
    buffer_text(&text, "defaults:\n  cmd: serve\n  env:\n");
    repeat(&text, "    V", ": a value that every service has\n", 1000);
    buffer_text(&text, "services:\n");
    repeat(&text, "  s", ": {env: [A=1]}\n", 1000);
    accept_text(buffer_string(&text));
    assert_true(config.service_count == 1000 && config.services[999].env.count == 1001);
    assert_string_equal(config.services[999].route.name, "s999");
    buffer_text(&text, "  last:\n");
    assert_refused(buffer_string(&text), "services: there are more than 1000");
}

TEST(aliases_of_aliases_are_refused_before_they_are_written_out)
{
    for (int merged = 0; merged < 2; merged++) {
        AUTO(buffer_free) struct buffer text = {0};
        buffer_text(&text, "x-0: &a0 {k: v}\n");
        for (size_t i = 0; i < 30; i++)
            buffer_printf(&text, "x-%zu: &a%zu %s[*a%zu, *a%zu]%s\n", i + 1, i + 1, merged ? "{<<: " : "", i, i,
                          merged ? "}" : "");
        assert_refused(buffer_string(&text), "with its aliases written out it is larger than 64 MiB");
    }
}

TEST(many_merges_of_one_large_map_are_refused)
{
    AUTO(buffer_free) struct buffer text = {0};
    buffer_text(&text, "x-large: &a\n");
    repeat(&text, " k", ": v\n", 30000);
    repeat(&text, "x-", ": {<<: *a}\n", 30000);
    assert_refused(buffer_string(&text), "larger than 64 MiB");
}

TEST(aliases_cannot_nest_deeper_than_text_can)
{
    AUTO(buffer_free) struct buffer text = {0};
    buffer_text(&text, "x-0: &a0 v\n");
    for (size_t i = 0; i < 40; i++)
        buffer_printf(&text, "x-%zu: &a%zu [*a%zu]\n", i + 1, i + 1, i);
    assert_refused(buffer_string(&text), "line 33: nested more than 32 levels");
}

TEST(a_command_of_too_many_words_is_refused)
{
    AUTO(buffer_free) struct buffer text = {0};
    buffer_text(&text, "defaults:\n  cmd:");
    repeat(&text, " ", "", 4096);
    accept_text(buffer_string(&text));
    repeat(&text, " ", "", 150000);
    assert_refused(buffer_string(&text), "line 2: defaults: cmd: has more than 4096 words");
}

TEST(variables_cannot_make_a_file_grow_without_bound)
{
    static char value[64 * KIB];
    AUTO(buffer_free) struct buffer text = {0};
    setenv("LARGE", memset(value, 'a', sizeof value - 1), 1);
    buffer_text(&text, "api_keys:\n");
    repeat(&text, "- ", "${env.LARGE}\n", 40000);
    assert_refused(buffer_string(&text), "LARGE makes it too long");
}

TEST(a_name_may_have_200_bytes)
{
    char text[300];
    snprintf(text, sizeof text, "services: {%0200d: {cmd: serve}}", 0);
    accept_text(text);
    snprintf(text, sizeof text, "services: {%0201d: {cmd: serve}}", 0);
    assert_refused(text, "use 1 to 200 bytes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thousand_services_are_read_and_one_more_is_refused),
        cmocka_unit_test(aliases_of_aliases_are_refused_before_they_are_written_out),
        cmocka_unit_test(many_merges_of_one_large_map_are_refused),
        cmocka_unit_test(aliases_cannot_nest_deeper_than_text_can),
        cmocka_unit_test(a_command_of_too_many_words_is_refused),
        cmocka_unit_test(variables_cannot_make_a_file_grow_without_bound),
        cmocka_unit_test(a_name_may_have_200_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
