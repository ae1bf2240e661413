/* The parts of an import that turn one notation into another. Whole files are in tests/e2e/test_import.py. */
#include "import/command.h"
#include "import/emit.h"
#include "import/patterns.h"
#include "texts.h"

#include <fnmatch.h>
#include <regex.h>

static struct error err;

TEST(a_command_is_split_by_the_rules_of_llama_swap)
{
    static const char *const cases[][2] = {
        {"a\n  # it's out\nb # in", "a|b|#|in"},
        {"a \\\n  b\\  \nc\\", "a|b|c"},
        {"a 'b c' \"d\\\"\\e\" f\\ g ''", "a|b c|d\"\\e|f g|"},
        {"~/a $B && c;", "~/a|$B|&&|c;"},
        {"sh -c 'a\n # out\n b \\\n c'", "sh|-c|a\nb  \n c"},
        {"a 'never closed", "a|never closed"},
    };
    AUTO(arena_drop) struct arena *arena = arena_create();
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_words(command_split(cases[i][0], arena).words, cases[i][1]);
}

TEST(a_command_keeps_its_lines_and_comments)
{
    AUTO(arena_drop) struct arena *arena = arena_create();
    struct command command = command_split("# first\na  \\\n\n   -b \"c d\"\n  # -e\n-f $G\n", arena);
    assert_string_equal(command_join(&command, arena), "# first\na\n-b 'c d'\n# -e\n-f '$G'\n");
}

TEST(any_command_gives_gpudoze_the_words_that_it_gave_llama_swap)
{
    static const char *const pieces[] = {"a",  "2", " ",  " ", "\n",      "\n", "'", "\"",
                                         "\\", "#", "~/", "$", "${PORT}", ">",  "&"};
    AUTO(arena_drop) struct arena *arena = arena_create();
    for (uint64_t round = 0, seed = 1; round < 5000; round++) {
        struct command command = command_split(random_text(&seed, pieces, COUNT(pieces), 12, arena), arena);
        struct words words;
        if (round % 2)
            command_append(&command, arena, "added");
        assert_int_equal(words_split(command_join(&command, arena), arena, &words, &err), 0);
        assert_int_equal(words.count, command.words.count);
        for (size_t i = 0; i < words.count; i++)
            assert_string_equal(words.items[i], command.words.items[i]);
    }
}

TEST(a_usual_expression_becomes_patterns)
{
    static const char *const cases[][2] = {
        {".*\\.(js|jpe?g)$", "*.js|*.jpeg|*.jpg"},
        {"^\\/ws$|^/api/(?:jobs|v\\d)", "/ws|/api/jobs*|/api/v[0-9]*"},
        {"status", "*status*"},
        {"^/a\\*[b-d].+$", "/a\\*[b-d]?*"},
    };
    static const char *const others[] = {"a+", "(ab)*", "a{2}", "\\w", "(?i)a",         "(a",
                                         "a)", "[a",    "a\\",  "a^b", "a?b?c?d?e?f?g?"};
    AUTO(arena_drop) struct arena *arena = arena_create();
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct words patterns = {0};
        assert_true(patterns_from_regex(cases[i][0], arena, &patterns));
        assert_words(patterns, cases[i][1]);
    }
    for (size_t i = 0; i < COUNT(others); i++) {
        struct words patterns = {0};
        assert_true(!patterns_from_regex(others[i], arena, &patterns) && !patterns.count);
    }
}

TEST(patterns_match_exactly_what_their_expression_does)
{
    static const char *const pieces[] = {"a",    "b", "/", ".",      ".*", ".+", "\\.", "\\*", "[ab]",
                                         "[^a]", "(", ")", "(a|b/)", "|",  "?",  "^",   "$"};
    static const char *const letters[] = {"a", "b", "/", ".", "*"};
    size_t converted = 0;
    for (uint64_t round = 0, seed = 1; round < 2000; round++) {
        AUTO(arena_drop) struct arena *arena = arena_create();
        const char *expression = random_text(&seed, pieces, COUNT(pieces), 5, arena);
        struct words patterns = {0};
        regex_t regex;
        if (!patterns_from_regex(expression, arena, &patterns) || regcomp(&regex, expression, REG_EXTENDED | REG_NOSUB))
            continue;
        for (int i = 0; i < 20; i++) {
            const char *path = random_text(&seed, letters, COUNT(letters), 4, arena);
            bool matches = false;
            for (size_t k = 0; k < patterns.count; k++)
                matches |= fnmatch(patterns.items[k], path, 0) == 0;
            if (matches != (regexec(&regex, path, 0, NULL, 0) == 0))
                fail_msg("'%s' and its patterns differ on '%s'", expression, path);
        }
        regfree(&regex);
        converted++;
    }
    assert_true(converted > 500);
}

TEST(any_text_is_read_back_as_that_text)
{
    static const char *const pieces[] = {"a",         "1",        ".",      " ",      "  ",     "\n",     "\r",
                                         "\t",        ":",        "#",      "-",      "'",      "\"",     "\\",
                                         ",",         "{",        "*",      "~",      "<<",     "true",   "---",
                                         "services:", "\xc2\x85", "\u2028", "\ufeff", "\uffff", "\u00e9", "\U0001f600"};
    for (uint64_t round = 0, seed = 1; round < 3000; round++) {
        AUTO(arena_drop) struct arena *arena = arena_create();
        AUTO(buffer_free) struct buffer yaml = {0};
        const char *text = random_text(&seed, pieces, COUNT(pieces), 4, arena);
        struct item services[] = {
            {.key = text, .text = text},
            {.key = "list", .text = "", .kind = ITEM_LIST, .count = 1, .items = &(struct item){.text = text}}};
        struct item root = {.kind = ITEM_MAP,
                            .count = 1,
                            .items =
                                &(struct item){.key = "services", .kind = ITEM_MAP, .count = 2, .items = services}};
        struct item read;
        emit_comment(text, &yaml);
        /* As when a message has been cut short. */
        emit_comment(arena_copy(arena, (struct span){text, strlen(text) / 2}), &yaml);
        if (emit_config(&root, &yaml, &err) < 0 || document_parse("it", buffer_span(&yaml), arena, &read, &err) < 0)
            fail_msg("%s:\n%s", err.text, buffer_string(&yaml));
        json_auto_t *given = item_json(&root), *got = item_json(&read);
        if (!json_equal(given, got))
            fail_msg("'%s' has changed:\n%s", text, buffer_string(&yaml));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_command_is_split_by_the_rules_of_llama_swap),
        cmocka_unit_test(a_command_keeps_its_lines_and_comments),
        cmocka_unit_test(any_command_gives_gpudoze_the_words_that_it_gave_llama_swap),
        cmocka_unit_test(a_usual_expression_becomes_patterns),
        cmocka_unit_test(patterns_match_exactly_what_their_expression_does),
        cmocka_unit_test(any_text_is_read_back_as_that_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
