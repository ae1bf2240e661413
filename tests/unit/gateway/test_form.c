#include "gateway/form.h"
#include "pieces.h"

#define TYPE "multipart/form-data; charset=utf-8; boundary=\"--a;b\""
#define DELIMITER "\r\n----a;b"

/* Full of near misses. None ends in a way that the next could complete to a delimiter. */
static void write_content(uint64_t *seed, struct buffer *out)
{
    static const char *const bits[] = {
        "\r",         "\r\n",     "\r\n\r\n", "\r\n---.",
        "\r\n----a;", "x----a;b", "text",     "Content-Disposition: form-data; name=model"};
    for (uint64_t count = random_in(seed, 0, 8); count; count--)
        buffer_text(out, RANDOM_OF(seed, bits));
}

/* Returns what a reader should find. */
static struct form write_form(uint64_t *seed, struct buffer *out)
{
    static const char *const models[] = {"Content-Disposition: form-data; name=\"model\"\r\n",
                                         "Content-Type: text/plain\r\ncontent-disposition:form-data;NAME=model\r\n"};
    static const char *const others[] = {"", "Content-Disposition: form-data; name=\"models\"\r\n",
                                         "Content-Disposition: form-data; filename=\"model\"; name=\"file\"\r\n",
                                         "Content-Disposition: form-data; filename=\";name=model;\"; name=file\r\n",
                                         "X-Other: form-data; name=\"model\"\r\n"};
    struct form expected = {0};
    buffer_text(out, random_chance(seed, 20) ? "a preamble" DELIMITER : &DELIMITER[2]);
    for (uint64_t count = random_in(seed, 1, 5); count; count--) {
        bool is_model = random_chance(seed, 25);
        buffer_printf(out, "\r\n%s\r\n", is_model ? RANDOM_OF(seed, models) : RANDOM_OF(seed, others));
        size_t start = out->size;
        write_content(seed, out);
        if (is_model)
            expected = (struct form){.models = expected.models + 1, .value = start, .end = out->size};
        buffer_text(out, DELIMITER);
    }
    buffer_text(out, "--\r\n");
    return expected;
}

static struct form read_form(uint64_t *seed, struct span text)
{
    struct form form = {0};
    assert_true(form_init(&form, span_of(TYPE)));
    PIECES_EACH (pieces, text, seed)
        form_feed(&form, pieces.piece);
    form_free(&form);
    return form;
}

TEST(the_model_is_found_however_the_form_is_cut_and_damage_reads_the_same_in_pieces)
{
    for (uint64_t round = 0; round < 10000; round++) {
        uint64_t seed = round;
        AUTO(buffer_free) struct buffer text = {0};
        struct form expected = write_form(&seed, &text);
        if (round % 2) {
            damage(&seed, &text, "\r\n-\";");
            expected = read_form(NULL, buffer_span(&text));
        }
        struct form form = read_form(&seed, buffer_span(&text));
        assert_int_equal(form.models, expected.models);
        assert_int_equal(form.value, expected.value);
        assert_int_equal(form.end, expected.end);
        assert_true(form.value <= form.end);
    }
}

TEST(a_form_that_breaks_off_in_a_second_model_keeps_the_first)
{
#define MODEL DELIMITER "\r\nContent-Disposition: form-data; name=model\r\n\r\n"
    struct form form = read_form(NULL, span_of(MODEL "a" MODEL "b"));
    assert_int_equal(form.models, 1);
    assert_int_equal(form.value, strlen(MODEL));
    assert_int_equal(form.end, strlen(MODEL "a"));
}

TEST(a_form_needs_a_boundary_of_up_to_70_bytes)
{
    struct form form = {0};
    char type[128];
    for (int size = 0; size < 90; size++) {
        snprintf(type, sizeof type, "Multipart/Form-Data; boundary=%.*d", size, 0);
        assert_int_equal(form_init(&form, span_of(type)), size >= 1 && size <= 70);
    }
    assert_false(form_init(&form, span_of("application/json; boundary=x")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_model_is_found_however_the_form_is_cut_and_damage_reads_the_same_in_pieces),
        cmocka_unit_test(a_form_that_breaks_off_in_a_second_model_keeps_the_first),
        cmocka_unit_test(a_form_needs_a_boundary_of_up_to_70_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
