#include "texts.h"

static struct error err;

TEST(a_command_is_split_as_a_shell_would)
{
    static const char *const cases[][2] = {
        {"", ""},
        {"  a\tb \n c ", "a|b|c"},
        {"a 'b c' \"d e\" f\\ g", "a|b c|d e|f g"},
        {"a '' \"\" b", "a|||b"},
        {"--x='{\"k\": 1}'y", "--x={\"k\": 1}y"},
        {"'a\\b' \"c\\d\\\"\\\\\\$e\"", "a\\b|c\\d\"\\$e"},
        {"a \\\n  b\\\nc \"d\\\ne\" \\", "a|bc|de"},
        {"a \\ --folded \\  \n b\\", "a|--folded|b"},
        {"# it's first\na # and 'this\n  # too\nb#c '#d'", "a|b#c|#d"},
        {"~/bin/a '~/b' c~/d ~", "/home/me/bin/a|~/b|c~/d|~"},
        {"a $PORT -p=$PORT:1 \"$PORT\" '$PORT'", "a|${PORT}|-p=${PORT}:1|${PORT}|$PORT"},
        {"A=1 b ${PORT} \"${env.X}\"", "A=1|b|${PORT}|${env.X}"},
        {"sh -c \"a $B | c\" '$D'", "sh|-c|a $B | c|$D"},
        {"-ot blk.(1|2).ffn=CPU a;b x$", "-ot|blk.(1|2).ffn=CPU|a;b|x$"},
        {"caf\u00e9 a\u2013b '\u201cc\u00a0'", "caf\u00e9|a\u2013b|\u201cc\u00a0"},
    };
    AUTO(arena_drop) struct arena *arena = arena_create();
    setenv("HOME", "/home/me", 1);
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct words words;
        if (words_split(cases[i][0], arena, &words, &err) < 0)
            fail_msg("%s: %s", cases[i][0], err.text);
        assert_words(words, cases[i][1]);
    }
}

TEST(what_only_a_shell_could_do_is_refused)
{
    static const char *const cases[][2] = {
        {"a && b", "'&&' would have no effect: use sh -c"},
        {"a&&b", "'&&b'"},
        {"cd x; b", "';'"},
        {"a | b", "'|'"},
        {"a &", "'&'"},
        {"a >log", "'>log'"},
        {"a 2>log", "'>log'"},
        {"a 2>&1", "'>&1'"},
        {"a <in", "'<in'"},
        {"a $PORTS", "'$PORTS' would have no effect: write ${PORT} or ${env.NAME}"},
        {"a \"$HOME/m\"", "'$HOME/m'"},
        {"a $(nproc)", "'$(nproc)'"},
        {"a `nproc`", "'`nproc`'"},
        {"a 'b c", "the quote at ''b c' is never closed"},
        {"a \"b\\\"", "never closed"},
        {"a \u2013port 1", "typographic"},
        {"a \u201cb c\u201d", "typographic"},
        {"a\u00a0b", "typographic"},
    };
    AUTO(arena_drop) struct arena *arena = arena_create();
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct words words = {0};
        if (words_split(cases[i][0], arena, &words, &err) == 0)
            fail_msg("accepted: %s", cases[i][0]);
        assert_contains(err.text, cases[i][1]);
        assert_int_equal(words.count, 0);
    }
}

TEST(any_word_survives_quoting)
{
    static const char *const pieces[] = {"a", "2",  " ", "\n", "'", "\"", "\\",     "#",     "~/",
                                         "$", "${", "}", ">",  "&", "`",  "\u2013", "\u00a0"};
    AUTO(arena_drop) struct arena *arena = arena_create();
    for (uint64_t round = 0, seed = 1; round < 5000; round++) {
        AUTO(buffer_free) struct buffer quoted = {0};
        const char *word = random_text(&seed, pieces, COUNT(pieces), 5, arena);
        struct words words;
        /* As it is, it may be refused, but must do no harm. */
        words_split(word, arena, &words, &err);
        word_quote(&quoted, word);
        assert_int_equal(words_split(buffer_string(&quoted), arena, &words, &err), 0);
        assert_int_equal(words.count, 1);
        assert_words(words, word);
    }
}

TEST(a_setting_is_a_name_and_an_equals_sign)
{
    assert_int_equal(word_setting("A_1=x=y"), 3);
    assert_int_equal(word_setting("A="), 1);
    assert_true(!word_setting("=x") && !word_setting("1=x") && !word_setting("--a=x") && !word_setting("A"));
}

TEST(a_slip_of_the_finger_is_one_step_away)
{
    static const char *const slips[] = {"redy", "readdy", "raedy", "reedy", "READY_"};
    for (size_t i = 0; i < COUNT(slips); i++)
        assert_int_equal(text_distance(slips[i], "ready"), 1);
    assert_int_equal(text_distance("", "ready"), 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_command_is_split_as_a_shell_would),
        cmocka_unit_test(what_only_a_shell_could_do_is_refused),
        cmocka_unit_test(any_word_survives_quoting),
        cmocka_unit_test(a_setting_is_a_name_and_an_equals_sign),
        cmocka_unit_test(a_slip_of_the_finger_is_one_step_away),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
