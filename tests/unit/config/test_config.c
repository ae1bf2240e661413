#include "fixture.h"

#define SAMPLE "dedicated: [0, 2]\nturn: 30s\nhost_memory: 200G\n"

static void assert_sample(void)
{
    assert_true(config.dedicated[0] && !config.dedicated[1] && config.dedicated[2]);
    assert_int_equal(config.policy.turn, 30 * SECOND);
    assert_int_equal(config.host_memory, 200 * GIB);
    assert_int_equal(config.policy.park_after, 5 * MINUTE);
}

TEST(a_file_with_no_settings_gives_the_defaults)
{
    static const char *const texts[] = {"", "\n\n", "# nothing yet", "---\n", "---\n...\n", "{}", "\xef\xbb\xbf"};
    for (size_t i = 0; i < COUNT(texts); i++) {
        accept_text(texts[i]);
        assert_true(config.policy.turn == 10 * SECOND && config.drain_timeout == 5 * SECOND && config.host_memory);
        assert_true(!config.dedicated[0] && config.group == NO_GROUP);
        assert_string_equal(config.spill_dir, "/var/tmp");
    }
}

TEST(every_way_to_type_the_same_settings_gives_the_same)
{
    static const char *const texts[] = {
        SAMPLE,
        ("\xef\xbb\xbf" SAMPLE),
        "dedicated: [0, 2]\r\nturn: 30s\r\nhost_memory: 200G\r\n",
        "dedicated: [0, 2]\rturn: 30s\rhost_memory: 200G",
        "---\n# caf\xc3\xa9\ndedicated:  # these\n  - 0\n\n  - 2\nturn: 30s  # long\nhost_memory: 200G   \n...\n",
        "Dedicated: gpu-AA, GPU-cc\nTURN: 30 S\nHost-Memory: 200 GiB\n",
        "\"dedicated\": '0 2'\n'turn': \"30s\"\nhost memory: '200G'\n",
        "  dedicated: 0,2\n  turn : 0.5m\n  host_memory:\n    200gb\n",
        "dedicated:\t[0,\t2]\nturn:\t30s\t# tabs\nhost_memory: 200G\t\n",
        "{\"dedicated\": [0, 2], \"turn\": \"30s\", \"host_memory\": \"200G\"}",
    };
    for (size_t i = 0; i < COUNT(texts); i++) {
        accept_text(texts[i]);
        assert_sample();
    }
}

TEST(utf16_is_read_in_either_byte_order)
{
    for (size_t low = 0; low < 2; low++) {
        uint8_t bytes[2 * sizeof SAMPLE] = {0};
        bytes[low] = 0xff;
        bytes[!low] = 0xfe;
        for (size_t i = 0; SAMPLE[i]; i++)
            bytes[2 + 2 * i + low] = SAMPLE[i];
        accept_bytes(bytes, sizeof bytes);
        assert_sample();
    }
}

TEST(each_key_sets_its_own_field)
{
    accept_text("dedicated: all\npark_after: 1h\ndrain_timeout: 250ms\nspill_dir: /\ngroup: root\n");
    assert_true(config.dedicated[0] && config.dedicated[1] && config.dedicated[2] && !config.dedicated[3]);
    assert_true(config.policy.park_after == 60 * MINUTE && config.drain_timeout == 250 * MILLISECOND);
    assert_true(config.group == 0 && strcmp(config.spill_dir, "/") == 0);
    accept_text("dedicated: none\nspill_dir: None\ngroup: 4242\n");
    assert_true(!config.dedicated[0] && !config.spill_dir[0] && config.group == 4242);
    accept_text("dedicated: []\ngroup: none\n");
    assert_true(!config.dedicated[0] && config.group == NO_GROUP);
}

TEST(a_mistake_is_refused_with_its_line_and_the_remedy)
{
    static const char *const mistakes[][2] = {
        {"turn: 1s\n\nturns: 2s\n", "line 3: unknown key 'turns': did you mean 'turn'?"},
        {"turn: 1s\nTurn: 2s\n", "line 2: turn is given twice"},
        {"turn: 1s\n---\nturn: 2s\n", "line 3: turn is given twice"},
        {"# a\r\nturn: 30\r\n", "line 2: turn: '30' is not a duration"},
        {"host_memory: 1,5G", "is not a size"},
        {"turn:\n", "needs a plain value"},
        {"turn: [1s]", "needs a plain value"},
        {"park_after: *a", "no anchor &a"},
        {"turn:30s", "key: value"},
        {"turn = 30s", "key: value"},
        {"- turn: 30s", "key: value"},
        {"dedicated:\n\t- 0\n", "line 2: not valid YAML"},
        {"turn: \"30s", "not valid YAML"},
        {"dedicated: 3", "an index up to 2"},
        {"dedicated: true", "use all, none"},
        {"spill_dir: relative", "absolute path"},
        {"spill_dir: /dev/null", "is not a folder"},
        {"group: no-such-group", "there is no group"},
        {"group: -1", "there is no group"},
    };
    for (size_t i = 0; i < COUNT(mistakes); i++)
        assert_refused(mistakes[i][0], mistakes[i][1]);
}

TEST(deep_nesting_and_large_files_are_refused)
{
    static char text[MIB + 2];
    memset(text, '[', MIB);
    assert_refused(text, "key: value");
    text[sprintf(text, "dedicated: ")] = '[';
    assert_refused(text, "more than 32 levels");

    memset(text, '#', MIB);
    accept_text(text);
    text[MIB] = '#';
    assert_refused(text, "larger than 1 MiB");
}

TEST(a_path_that_cannot_be_read_is_named)
{
    assert_int_equal(read_path(scratch_path("absent")), -1);
    assert_contains(err.text, "absent: No such file");
    assert_int_equal(read_path(scratch_dir()), -1);
    assert_contains(err.text, "Is a directory");
}

TEST(a_damaged_file_is_read_whole_or_not_at_all)
{
    for (uint64_t round = 0, seed = 1; round < 2000; round++) {
        char text[] = SAMPLE;
        for (uint64_t left = random_in(&seed, 1, 3); left; left--)
            text[random_in(&seed, 0, sizeof text - 2)] = (char)random_in(&seed, 0, 0x8f);
        bool refused = read_bytes(text, sizeof text - 1) < 0;
        assert_int_equal(config.drain_timeout, refused ? -1 : 5 * SECOND);
        assert_true(!refused || (strstr(err.text, ", line ") && !strchr(err.text, '\n')));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_with_no_settings_gives_the_defaults),
        cmocka_unit_test(every_way_to_type_the_same_settings_gives_the_same),
        cmocka_unit_test(utf16_is_read_in_either_byte_order),
        cmocka_unit_test(each_key_sets_its_own_field),
        cmocka_unit_test(a_mistake_is_refused_with_its_line_and_the_remedy),
        cmocka_unit_test(deep_nesting_and_large_files_are_refused),
        cmocka_unit_test(a_path_that_cannot_be_read_is_named),
        cmocka_unit_test(a_damaged_file_is_read_whole_or_not_at_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
