#include "base/moment.h"
#include "unit.h"

/* 2025-06-13 00:27:52 UTC. */
#define KNOWN (INT64_C(1749774472) * SECOND)

TEST(each_spelling_gives_its_time)
{
    static const struct {
        const char *text;
        enum moment_kind kind;
        int64_t after;
    } cases[] = {
        {"2025/06/13 00:27:52.195", MOMENT_WALL, 195 * MILLISECOND},
        {"2025-06-13 00:27:52,5", MOMENT_WALL, 500 * MILLISECOND},
        {"2025-06-13T00:27:52.000000007Z", MOMENT_ABSOLUTE, 7},
        {"2025-06-13T05:57:52+05:30", MOMENT_ABSOLUTE, 0},
        {"2025-06-12 17:27:52 -0700", MOMENT_ABSOLUTE, 0},
        {"20250613   00:27:52", MOMENT_WALL, 0},
        {"Fri Jun 13 00:27:52 2025", MOMENT_WALL, 0},
        {"Fri Jun 13 12:27:52 AM UTC 2025", MOMENT_ABSOLUTE, 0},
        {"Fri Jun 13 00:27:52 CEST 2025", MOMENT_WALL, 0},
        {"Fri 13 Jun 2025 12:27:52 PM GMT", MOMENT_ABSOLUTE, MINUTE * 60 * 12},
        {"13/Jun/2025:02:27:52 +0200", MOMENT_ABSOLUTE, 0},
        {"13.06.2025 00:27", MOMENT_WALL, -52 * SECOND},
        {"6/13/25 0:27:52", MOMENT_WALL, 0},
        {"1749774472", MOMENT_ABSOLUTE, 0},
        {"1749774472.25", MOMENT_ABSOLUTE, 250 * MILLISECOND},
        {"1749774472195", MOMENT_ABSOLUTE, 195 * MILLISECOND},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct moments moments = {0};
        for (int again = 0; again < 2; again++) {
            int64_t time = 0;
            if (moment_read(&moments, span_of(cases[i].text), &time) != cases[i].kind || time != KNOWN + cases[i].after)
                fail_msg("%s gave %lld", cases[i].text, (long long)time);
        }
    }
}

TEST(what_is_no_time_is_refused)
{
    static const char *const texts[] = {"",
                                        "100",
                                        "2025/06/13",
                                        "27:52.2",
                                        "2025/02/30 00:00:00",
                                        "2025/06/13 24:00:00.000",
                                        "2025/06/13 00:27:52 MiB",
                                        "2025/06/13 00:27:52.1952025/06/13",
                                        "9999/01/01 00:00",
                                        "Jun 13 00:27:52"};
    struct moments moments = {0};
    int64_t time;
    assert_int_equal(moment_read(&moments, span_of("2025/06/13 00:27:52.195"), &time), MOMENT_WALL);
    for (size_t i = 0; i < COUNT(texts); i++)
        if (moment_read(&moments, span_of(texts[i]), &time) != MOMENT_NONE)
            fail_msg("%s was read", texts[i]);
    assert_int_equal(moment_read(&moments, span_of("01/02/2025 10:00"), &time), MOMENT_AMBIGUOUS);
}

TEST(the_quick_way_agrees_with_the_careful_one)
{
    uint64_t seed = 1;
    for (int i = 0; i < 200000; i++) {
        char text[] = "2025/06/13 19:27:52.195";
        struct moments moments = {0};
        int64_t quick = 0, careful = 0;
        moment_read(&moments, span_of(text), &quick);
        for (int change = 0; change < 2; change++)
            text[random_next(&seed) % strlen(text)] =
                (char)(random_chance(&seed, 70) ? '0' + random_next(&seed) % 10 : 1 + random_next(&seed) % 255);
        enum moment_kind kind = moment_read(&moments, span_of(text), &quick);
        if (kind != moment_parse(&(struct moments){0}, span_of(text), &careful) ||
            (kind && kind != MOMENT_AMBIGUOUS && quick != careful))
            fail_msg("%s", text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_spelling_gives_its_time),
        cmocka_unit_test(what_is_no_time_is_refused),
        cmocka_unit_test(the_quick_way_agrees_with_the_careful_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
