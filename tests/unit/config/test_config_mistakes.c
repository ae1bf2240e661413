/* What is said of mistakes in the gateway's and the services' keys. */
#include "fixture.h"
#include "texts.h"

static void assert_all_refused(const char *before, const char *const (*mistakes)[2], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        AUTO(buffer_free) struct buffer text = {0};
        buffer_printf(&text, "%s%s\n", before, mistakes[i][0]);
        assert_refused(buffer_string(&text), mistakes[i][1]);
    }
}

/* Each mistake is then on line 4. */
#define SERVICE "services:\n  a:\n    <<: {cmd: serve}\n    "

TEST(any_key_with_a_value_of_the_wrong_shape_is_named_with_its_line)
{
    for (const struct key *key = service_keys; key->name; key++) {
        char text[200], place[100];
        snprintf(text, sizeof text, SERVICE "%s: [[1]]\n", key->name);
        snprintf(place, sizeof place, "config.yaml, line 4: services: a: %s: ", key->name);
        assert_refused(text, place);
    }
}

TEST(any_key_with_two_letters_swapped_is_answered_with_that_key)
{
    for (const struct key *key = service_keys; key->name; key++) {
        char text[200], advice[100];
        snprintf(text, sizeof text, SERVICE "%c%c%s: 1\n", key->name[1], key->name[0], key->name + 2);
        snprintf(advice, sizeof advice, "did you mean '%s'?", key->name);
        assert_refused(text, advice);
    }
}

TEST(a_key_from_another_tool_or_another_level_is_pointed_to_ours)
{
    static const char *const mistakes[][2] = {
        {"command: a", "line 4: services: a: unknown key 'command': did you mean 'cmd'?"},
        {"ttl: 5", "'stop_after'"},
        {"port: 5", "'address'"},
        {"idle_timeout: 5s", "'idle'"},
        {"mem: 5G", "'memory'"},
        {"colour: 1", "unknown key 'colour': docs/configuration.md"},
        {"startTimeout: 5s", "'start_timeout'"},
        {"batch:\n      maxsize: 1", "line 5: services: a: batch: unknown key 'maxsize': did you mean 'max_size'?"},
        {"park_after: 5s", "line 4: park_after is for all services at once"},
        {"\nidle: 5s", "line 5: idle is a service's key: indent it"},
    };
    assert_all_refused(SERVICE, mistakes, COUNT(mistakes));
    assert_refused("startPort: 1\nmodels: {}",
                   "line 2: unknown key 'models': did you mean 'services'? 'gpudoze import'");
}

TEST(a_wrong_value_is_refused_with_the_remedy)
{
    static const char *const mistakes[][2] = {
        {"cmd: ''", "needs a command line"},
        {"cmd: a && b", "line 4: services: a: cmd: no shell runs it"},
        {"cmd: a ${MODEL_ID}", "'${MODEL_ID}' stands for nothing: use ${PORT}, ${NAME} or ${env.VARIABLE}"},
        {"cmd: a ${PID}", "'${PID}' stands for nothing"},
        {"cmd: a ${env.UNSET}", "the environment variable UNSET is not set"},
        {"cmd: docker run -d image", "line 4: services: a: cmd: remove -d"},
        {"env: [A]", "a list of NAME=value"},
        {"env:\n      A: 1\n      A: 2", "line 6: services: a: env: A is given twice"},
        {"dir: /absent", "is not a folder"},
        {"ready: http://localhost/health", "is not a path"},
        {"start: always", "neither request nor boot"},
        {"idle: 30", "such as 10s"},
        {"stop_after: 0", "longer than 0, or never"},
        {"memory: 17G", "use up to 16 GiB"},
        {"gpus: 4", "from 1 to 3"},
        {"gpus: [0]", "set CUDA_VISIBLE_DEVICES"},
        {"replicas: 65", "from 1 to 64"},
        {"replicas: {min: 3, max: 2}", "min is above max"},
        {"replicas: 2\n    address: 9000", "replicas cannot share an address"},
        {"slo: {p99: 1s, p50: 1s}", "needs one percentile"},
        {"protocol: tcp", "needs a port of its own"},
        {"greets: true", "needs 'protocol: tcp'"},
        {"concurrency: 1.5", "not a whole number"},
        {"queue: 18446744073709551617", "not a whole number"},
        {"set_params: {model: b}", "use the service's own key 'model'"},
        {"idle: 1s\n    Idle: 2s", "line 5: services: a: idle is given twice"},
    };
    assert_all_refused(SERVICE, mistakes, COUNT(mistakes));
}

TEST(what_yaml_would_read_otherwise_than_it_was_meant_is_refused)
{
    static const char *const mistakes[][2] = {
        {"cmd: >\n      serve\n      # quietly\n      --port 1", "write '|' for '>'"},
        {"set_params: {temperature:0.7}",
         "line 4: 'temperature:0.7' has no value; within {}, put a space after each colon"},
        {"env: {CUDA_VISIBLE_DEVICES: 0,1}", "quotes around a value that has a comma"},
        {"env: [CUDA_VISIBLE_DEVICES=0,1]", "a list of NAME=value"},
        {"env:\n      PATH: /opt:${PATH}", "'${PATH}' stands for nothing"},
        {"model: org/${NAME}", "work only in cmd, stop_cmd and env"},
        {"model: ~", "needs a plain value"},
        {"ready: false", "'false' is not a path"},
        {"passive: [status]", "begin it with / or *"},
        {"info: {a: {b: 1, b: 2}}", "b is given twice"},
    };
    assert_all_refused(SERVICE, mistakes, COUNT(mistakes));
}

TEST(broken_yaml_is_refused_with_its_likely_cause)
{
    static const char *const mistakes[][2] = {
        {"env: {P: ${PORT}}", "line 4: not valid YAML: did not find expected ',' or '}'; within {} and [], put quotes "
                              "around a value that has ${...}"},
        {"cmd: [a, --port, ${PORT}]", "put quotes around a value that has ${...}"},
        {"cmd: a --json {\"k\": 1}", "a value that has ': ' in it"},
        {"cmd: \"a -ot \\.ffn\"", "single quotes around a value that has a backslash"},
        {"cmd: \"/my bin/a\" -v", "nothing follows a closing quote"},
        {"cmd: a\n    --port 1\n    idle: 1s", "line 5: not valid YAML: could not find expected ':'; put a space"},
        {"cmd: a\n\tidle: 1s", "indent with spaces"},
        {"passive: *.js", "put quotes around a value that begins with * or &"},
        {"cmd: caf\xe9 a", "line 4: not valid YAML: invalid trailing UTF-8 octet; save the file as UTF-8"},
        {"cmd: \"a\\0\"", "NUL"},
        {"cmd: a\n```", "line 5: remove the lines with ```"},
        {"cmd:\u00a0a", "line 4: it has a no-break space"},
        {"\n\u00a0\u00a0b: {}", "line 5: it has a no-break space"},
        {"info: {<<: a}", "<< needs the alias of a map"},
        {"info: &a {b: *a}", "no anchor &a"},
    };
    assert_all_refused(SERVICE, mistakes, COUNT(mistakes));
}

TEST(no_two_may_have_one_name_or_one_port)
{
    static const char *const mistakes[][2] = {
        {"  a: {}", "line 4: services: a is given twice"},
        {"  b: {aliases: a}", "line 4: services: b: the name 'a' is already taken by a"},
        {"  b: {variants: {c: {}}}", "the name 'c' is already taken by a"},
        {"  b: {listen: 0.0.0.0:9000}", "127.0.0.1:9000 is already taken by a"},
        {"  b: {address: localhost:8080}", "taken by the gateway's own 'listen'"},
        {"  b: {address: 9001}\nlisten: '[::]:9001'", "taken by the gateway's own 'listen'"},
        {"  \"b\\n\": {}", "is not a name"},
        {"  ${env.HOME}: {}", "is not a name"},
    };
    assert_all_refused("defaults: {cmd: serve}\nservices:\n  a: {aliases: c, address: 9000}\n", mistakes,
                       COUNT(mistakes));
}

TEST(a_wrong_setting_of_the_gateway_is_refused)
{
    static const char *const mistakes[][2] = {
        {"listen: localhost", "line 1: listen: 'localhost' is not an address"},
        {"tls: {cert: a}", "needs both cert and key"},
        {"tls: {cert: /absent, key: /absent}", "line 1: tls: its files: cannot use /absent"},
        {"origins: [example.com]", "use https://HOST"},
        {"client_timeout: 0", "must be longer than 0"},
        {"spool_dir: /absent", "is not a folder"},
        {"services: [a]", "expected each service's name"},
        {"services: {a: {idle: 1s}}", "a: needs a cmd"},
        {"defaults:\n  idel: 1s", "line 2: defaults: unknown key 'idel': did you mean 'idle'?"},
    };
    assert_all_refused("", mistakes, COUNT(mistakes));
}

TEST(a_slip_in_api_keys_neither_opens_the_door_nor_shows_the_key)
{
    static const char *const values[] = {
        "",           "~", "none", "false", "','", "[$secret]", "['${secret}']", "[Bearer secret]", "['${env.EMPTY}']",
        "{a: secret}"};
    setenv("EMPTY", "", 1);
    for (size_t i = 0; i < COUNT(values); i++) {
        char text[100];
        snprintf(text, sizeof text, "api_keys: %s", values[i]);
        assert_refused(text, "line 1: api_keys: ");
        assert_null(strstr(err.text, "secret"));
    }
}

TEST(a_damaged_service_is_read_whole_or_refused_in_one_line)
{
    static const char *const pieces[] = {"",  " ",  "\n", ":",   "-",    "{",  "}", "[", "]",  ",",
                                         "'", "\"", "*s", "&t ", "<<: ", "${", "#", "~", "\\", "0"};
    static const char sample[] =
        "defaults: &s {idle: 1s, env: [A=1]}\nservices:\n  a:\n    <<: *s\n    cmd: s '${PORT}'\n"
        "    replicas: {max: 2}\n    slo: {p99: 1s}\n    batch: true\n    aliases: [b]\n"
        "    variants: {c: {t: [1, {u: x}]}}\n    passive: /p\n";
    AUTO(arena_drop) struct arena *arena = arena_create();
    for (uint64_t round = 0, seed = 1; round < 1000; round++) {
        AUTO(buffer_free) struct buffer text = {0};
        size_t start = random_in(&seed, 0, sizeof sample - 1),
               end = lesser(start + random_in(&seed, 0, 8), sizeof sample - 1);
        buffer_printf(&text, "%.*s%s%s", (int)start, sample, random_text(&seed, pieces, COUNT(pieces), 2, arena),
                      sample + end);
        bool refused = read_bytes(text.bytes, text.size) < 0;
        assert_int_equal(config.drain_timeout, refused ? -1 : 5 * SECOND);
        assert_true(!refused ||
                    (strstr(err.text, ", line ") && !strchr(err.text, '\n') && !strstr(err.text, "(null)")));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_key_with_a_value_of_the_wrong_shape_is_named_with_its_line),
        cmocka_unit_test(any_key_with_two_letters_swapped_is_answered_with_that_key),
        cmocka_unit_test(a_key_from_another_tool_or_another_level_is_pointed_to_ours),
        cmocka_unit_test(a_wrong_value_is_refused_with_the_remedy),
        cmocka_unit_test(what_yaml_would_read_otherwise_than_it_was_meant_is_refused),
        cmocka_unit_test(broken_yaml_is_refused_with_its_likely_cause),
        cmocka_unit_test(no_two_may_have_one_name_or_one_port),
        cmocka_unit_test(a_wrong_setting_of_the_gateway_is_refused),
        cmocka_unit_test(a_slip_in_api_keys_neither_opens_the_door_nor_shows_the_key),
        cmocka_unit_test(a_damaged_service_is_read_whole_or_refused_in_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
