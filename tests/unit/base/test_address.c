#include "base/address.h"
#include "unit.h"

static struct error err;

static struct address parsed(const char *text)
{
    struct address address;
    if (address_parse(text, &address, &err) < 0)
        fail_msg("%s", err.text);
    return address;
}

TEST(each_way_to_write_an_address_is_read)
{
    static const char *const cases[][2] = {
        {"8080", "127.0.0.1:8080"},     {":8080", "127.0.0.1:8080"},
        {"LocalHost:1", "127.0.0.1:1"}, {"HTTP://localhost:65535/", "127.0.0.1:65535"},
        {"0.0.0.0:80", "0.0.0.0:80"},   {"192.0.2.1:80", "192.0.2.1:80"},
        {"[::1]:8080", "[::1]:8080"},   {"http://[0:0::]:80", "[::]:80"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct address address = parsed(cases[i][0]), again = parsed(cases[i][1]);
        assert_string_equal(address_text(&address), cases[i][1]);
        assert_true(address_same(&address, &again));
    }
}

TEST(anything_else_is_refused_with_an_example)
{
    static const char *const texts[] = {
        "",
        ":",
        "0",
        "65536",
        "4294975376",
        "-1",
        "+80",
        "80 ",
        "0x50",
        "80.0",
        "localhost",
        "localhost:",
        "127.0.0.1",
        "::1",
        "::1:8080",
        "[::1]",
        "[::1:80",
        "*:80",
        "a b:80",
        "localhost:80/v1",
        "https://localhost:80",
        "me@localhost:80",
        "localhost:${PORT}",
    };
    for (size_t i = 0; i < COUNT(texts); i++) {
        struct address address = {0};
        if (address_parse(texts[i], &address, &err) == 0)
            fail_msg("accepted: %s", texts[i]);
        assert_contains(err.text, "use HOST:PORT");
        assert_int_equal(address.size, 0);
    }
}

TEST(loopback_is_known_in_both_families_and_is_among_all_addresses)
{
    static const struct {
        const char *text, *reached;
        bool loopback;
    } cases[] = {
        {"127.3.2.1:80", "127.3.2.1:80", true},
        {"[::1]:80", "[::1]:80", true},
        {"[::ffff:127.0.0.1]:80", "[::ffff:127.0.0.1]:80", true},
        {"0.0.0.0:80", "127.0.0.1:80", false},
        {"[::]:80", "127.0.0.1:80", false},
        {"192.0.2.127:80", "192.0.2.127:80", false},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct address address = parsed(cases[i].text), reached = address_reached(&address);
        assert_int_equal(address_is_loopback(&address), cases[i].loopback);
        assert_string_equal(address_text(&reached), cases[i].reached);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_way_to_write_an_address_is_read),
        cmocka_unit_test(anything_else_is_refused_with_an_example),
        cmocka_unit_test(loopback_is_known_in_both_families_and_is_among_all_addresses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
