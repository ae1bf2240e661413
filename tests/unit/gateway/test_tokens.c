#include "gateway/tokens.h"
#include "pieces.h"

#include <inttypes.h>

static void write_decoys(uint64_t *seed, struct buffer *out)
{
    static const char *const decoys[] = {"\"text\":\"\\\"prompt_tokens\\\": 7\",",
                                         "\"max_output_tokens\":7,",
                                         "\"input_tokens_details\":{\"cached_tokens\":7},",
                                         "\"output_tokens\":null,",
                                         "\"name\":\"completion_tokens\",",
                                         "\"total_tokens\":7,",
                                         "\"_\":\"__\","};
    for (uint64_t count = random_in(seed, 0, 3); count; count--)
        buffer_text(out, RANDOM_OF(seed, decoys));
}

static uint64_t write_count(uint64_t *seed, const char *key, struct buffer *out)
{
    static const char *const colons[] = {":", ": ", " : "};
    uint64_t count = random_in(seed, 1, UINT64_C(1) << random_in(seed, 0, 32));
    write_decoys(seed, out);
    buffer_printf(out, "\"%s\"%s%" PRIu64 ",", key, RANDOM_OF(seed, colons), count);
    return count;
}

/* The later outrank the earlier. */
static const struct dialect {
    const char *output, *inputs[4];
} dialects[] = {
    {"predicted_n", {"cache_n", "prompt_n"}},
    {"output_tokens", {"cache_creation_input_tokens", "cache_read_input_tokens", "input_tokens"}},
    {"completion_tokens", {"prompt_tokens"}},
};

struct counts {
    const struct dialect *dialect;
    uint64_t input, output;
};

static struct counts write_event(uint64_t *seed, struct buffer *out)
{
    struct counts counts = {.dialect = &RANDOM_OF(seed, dialects)};
    buffer_text(out, "data: {");
    for (const char *const *key = counts.dialect->inputs; *key; key++)
        counts.input += write_count(seed, *key, out);
    counts.output = write_count(seed, counts.dialect->output, out);
    buffer_text(out, "\"text\":\"data: [DONE]\"}\n\n");
    return counts;
}

TEST(the_last_counts_of_the_best_kind_stand_however_the_answer_is_cut)
{
    for (uint64_t round = 0; round < 10000; round++) {
        uint64_t seed = round;
        AUTO(buffer_free) struct buffer text = {0};
        struct counts expected = {.dialect = dialects};
        for (uint64_t events = random_in(&seed, 0, 4); events; events--) {
            struct counts counts = write_event(&seed, &text);
            expected = counts.dialect >= expected.dialect ? counts : expected;
        }
        bool done = random_chance(&seed, 50);
        buffer_text(&text, done ? "data: [DONE]\r\n\r\n" : "");
        struct tokens tokens = {0};
        PIECES_EACH (pieces, buffer_span(&text), round % 10 ? &seed : NULL)
            tokens_feed(&tokens, pieces.piece);
        assert_int_equal(tokens_input(&tokens), expected.input);
        assert_int_equal(tokens_output(&tokens), expected.output);
        assert_int_equal(tokens_done(&tokens), done);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_counts_of_the_best_kind_stand_however_the_answer_is_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
