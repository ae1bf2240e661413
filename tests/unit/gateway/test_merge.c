#include "gateway/merge.h"
#include "unit.h"

#include <jansson.h>

#define MOST_SHARES 40

static const struct request embeddings = {.path = {"/v1/embeddings", sizeof "/v1/embeddings" - 1}};

static struct share share_with(size_t inputs, size_t weight)
{
    return (struct share){.inputs = inputs, .inputs_end = weight};
}

/* Between a request of one input and one of two, whose answers end up in `out`, a line each. */
static bool divide(struct span answer, struct buffer *out)
{
    const struct share shares[] = {share_with(1, 10), share_with(2, 30)};
    AUTO(division_free) struct division division = {0};
    if (!division_init(&division, answer, "data", &embeddings, shares, COUNT(shares)))
        return false;
    for (size_t i = 0; i < COUNT(shares); i++) {
        division_next(&division, &shares[i], out);
        buffer_text(out, "\n");
    }
    return true;
}

static const char sample[] =
    "{\"id\":\"x]\", \"data\" : [{\"index\":2,\"v\":[3.0]}, {\"v\":\"\\\"}\",\"index\":0},\t"
    "{\"index\":1,\"v\":{\"index\":9}}],\"usage\":{\"n\":8,\"cost\":0.5,\"in\":{\"n\":4},\"no\":{}}}";

TEST(results_go_by_their_index_and_only_counts_are_divided)
{
    AUTO(buffer_free) struct buffer out = {0};
    assert_true(divide(span_of(sample), &out));
    assert_string_equal(buffer_string(&out),
                        "{\"id\":\"x]\",\"data\":[{\"v\":\"\\\"}\",\"index\":0}],"
                        "\"usage\":{\"n\":2,\"cost\":0.5,\"in\":{\"n\":1},\"no\":{}}}\n"
                        "{\"id\":\"x]\",\"data\":[{\"index\":0,\"v\":{\"index\":9}},{\"index\":1,\"v\":[3.0]}],"
                        "\"usage\":{\"n\":6,\"cost\":0.5,\"in\":{\"n\":3},\"no\":{}}}\n");
}

TEST(an_answer_without_exactly_one_result_for_each_input_is_refused)
{
    static const char *const wrong[] = {
        "",
        "[1,2,3]",
        "{\"results\":[1,2,3]}",
        "{\"data\":null}",
        "{\"data\":{\"a\":1,\"b\":2,\"c\":3}}",
        "{\"data\":[1,2]}",
        "{\"data\":[1,2,3,4]}",
        "{\"data\":[1,,3]}",
        "{\"data\":[1,2,3]",
        "{\"data\":[1,2,3]} {}",
        "{\"data\":[{\"index\":0},{\"index\":0},{\"index\":0}]}",
        "{\"data\":[{\"index\":1},{\"index\":2},{\"index\":3}]}",
        "{\"data\":[{\"index\":0},{\"index\":1},{\"index\":-2}]}",
        "{\"data\":[{\"index\":0},{\"index\":1},{\"index\":\"2\"}]}",
        "{\"data\":[{\"index\":0},{\"index\":1},{\"index\":18446744073709551618}]}",
        "{\"data\":[{\"index\":1},{},{}]}",
    };
    AUTO(buffer_free) struct buffer out = {0};
    for (size_t i = 0; i < COUNT(wrong); i++)
        if (divide(span_of(wrong[i]), &out))
            fail_msg("%s was divided", wrong[i]);
}

TEST(an_answer_with_a_second_list_by_input_is_refused_since_all_would_see_it)
{
    AUTO(buffer_free) struct buffer out = {0};
    assert_false(divide(span_of("{\"data\":[1,2,3],\"texts\":[\"mine\",\"yours\",\"yours\"]}"), &out));
    assert_true(divide(span_of("{\"data\":[1,2,3],\"warnings\":[]}"), &out));
}

static bool is_json(struct span text)
{
    json_auto_t *json = json_loadb(text.bytes, text.size, 0, NULL);
    return json;
}

TEST(a_damaged_answer_is_read_within_its_bounds_and_json_stays_json)
{
    static const char strays[] = "{}[]\",:\\ 019-";
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        size_t size = random_chance(&seed, 10) ? random_in(&seed, 1, strlen(sample)) : strlen(sample);
        AUTO(memory_free) char *text = memcpy(must_calloc(size, 1), sample, size);
        for (uint64_t left = random_in(&seed, 1, 3); left; left--)
            text[random_in(&seed, 0, size - 1)] = strays[random_in(&seed, 0, strlen(strays) - 1)];
        AUTO(buffer_free) struct buffer out = {0};
        if (divide((struct span){text, size}, &out) && is_json((struct span){text, size}))
            for (struct span rest = buffer_span(&out); rest.size;)
                assert_true(is_json(span_take(&rest, '\n')));
    }
}

TEST(usage_sums_exactly_whatever_the_weights)
{
    uint64_t seed = 2;
    for (int round = 0; round < 1000; round++) {
        struct share shares[MOST_SHARES];
        size_t count = random_in(&seed, 2, MOST_SHARES);
        uint64_t total = random_in(&seed, 0, round % 2 ? 50 : 999999999), sum = 0;
        AUTO(buffer_free) struct buffer answer = {0}, own = {0};
        buffer_printf(&answer, "{\"usage\":%ju,\"data\":", (uintmax_t)total);
        for (size_t i = 0; i < count; i++) {
            shares[i] = share_with(1, random_in(&seed, 2, random_chance(&seed, 50) ? 20 : MIB));
            buffer_text(&answer, i ? ",0" : "[0");
        }
        buffer_text(&answer, "]}");
        AUTO(division_free) struct division division = {0};
        assert_true(division_init(&division, buffer_span(&answer), "data", &embeddings, shares, count));
        for (size_t i = 0; i < count; i++) {
            own.size = 0;
            division_next(&division, &shares[i], &own);
            uint64_t portion = strtoull(buffer_string(&own) + strlen("{\"usage\":"), NULL, 10);
            assert_in_range(portion, 0, total);
            sum += portion;
        }
        assert_int_equal(sum, total);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_go_by_their_index_and_only_counts_are_divided),
        cmocka_unit_test(an_answer_without_exactly_one_result_for_each_input_is_refused),
        cmocka_unit_test(an_answer_with_a_second_list_by_input_is_refused_since_all_would_see_it),
        cmocka_unit_test(a_damaged_answer_is_read_within_its_bounds_and_json_stays_json),
        cmocka_unit_test(usage_sums_exactly_whatever_the_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
