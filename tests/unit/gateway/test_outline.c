#include "gateway/outline.h"
#include "pieces.h"

#include <jansson.h>

static void write_space(uint64_t *seed, struct buffer *out)
{
    static const char *const spaces[] = {"", "", "", " ", "\r\n\t"};
    buffer_text(out, RANDOM_OF(seed, spaces));
}

/* The number keeps the keys of an object apart. */
static void write_string(uint64_t *seed, size_t number, struct buffer *out)
{
    static const char *const bits[] = {"model", "\\\"", "\\\\", "\\\\\\\"", "\\u0022", "é",
                                       "{",     "}",    "[",    "]",        ",",       ":"};
    buffer_printf(out, "\"%zu", number);
    for (uint64_t count = random_in(seed, 0, 5); count; count--)
        buffer_text(out, RANDOM_OF(seed, bits));
    buffer_text(out, "\"");
}

static void write_container(uint64_t *seed, unsigned depth, struct buffer *out) // NOLINT(misc-no-recursion)
{
    static const char *const scalars[] = {"0", "-1.5e+3", "true", "null"};
    bool object = random_chance(seed, 60);
    buffer_text(out, object ? "{" : "[");
    for (size_t i = 0, count = random_in(seed, 0, 5); i < count; i++) {
        buffer_text(out, i ? "," : "");
        write_space(seed, out);
        if (object) {
            write_string(seed, i, out);
            write_space(seed, out);
            buffer_text(out, ":");
            write_space(seed, out);
        }
        if (depth && random_chance(seed, 30))
            write_container(seed, depth - 1, out);
        else if (random_chance(seed, 50))
            write_string(seed, 0, out);
        else
            buffer_text(out, RANDOM_OF(seed, scalars));
        write_space(seed, out);
    }
    buffer_text(out, object ? "}" : "]");
}

static void assert_same_in_pieces(uint64_t *seed, const struct outline *whole, struct span text)
{
    AUTO(outline_free) struct outline cut = {.most_parts = SIZE_MAX};
    PIECES_EACH (pieces, text, seed)
        outline_feed(&cut, pieces.piece);
    assert_int_equal(outline_is(&cut, '{'), outline_is(whole, '{'));
    assert_int_equal(outline_is(&cut, '['), outline_is(whole, '['));
    assert_true(span_same(buffer_span(&cut.parts), buffer_span(&whole->parts)));
}

static void assert_agrees(const struct outline *outline, struct span text, const json_t *json)
{
    assert_true(outline_is(outline, json_is_object(json) ? '{' : '['));
    assert_int_equal(outline_count(outline), json_object_size(json) + json_array_size(json));
    for (size_t i = 0; i < outline_count(outline); i++) {
        const struct part *part = outline_part(outline, i);
        AUTO(buffer_free) struct buffer key = {0};
        assert_int_equal(json_unquote((struct span){text.bytes + part->start, part->key_end - part->start}, &key),
                         json_is_object(json));
        struct span value = part_value(part, text);
        json_auto_t *found = json_loadb(value.bytes, value.size, JSON_DECODE_ANY, NULL);
        assert_true(json_equal(found, json_is_object(json) ? json_object_get(json, buffer_string(&key))
                                                           : json_array_get(json, i)));
        assert_int_equal(span_trim(value).size, value.size);
    }
}

TEST(json_is_outlined_as_jansson_reads_it_however_it_is_cut_or_damaged)
{
    for (uint64_t round = 0; round < 10000; round++) {
        uint64_t seed = round;
        AUTO(buffer_free) struct buffer buffer = {0};
        write_space(&seed, &buffer);
        write_container(&seed, 3, &buffer);
        write_space(&seed, &buffer);
        if (round % 2)
            damage(&seed, &buffer, "\"\\{}[],: ");
        struct span text = buffer_span(&buffer);
        AUTO(outline_free) struct outline outline = outline_of(text);
        assert_same_in_pieces(&seed, &outline, text);
        json_auto_t *json = json_loadb(text.bytes, text.size, JSON_REJECT_DUPLICATES, NULL);
        assert_true(json || round % 2);
        /* jansson takes a zero byte for the end. */
        if (json && !memchr(text.bytes, '\0', text.size))
            assert_agrees(&outline, text, json);
    }
}

TEST(no_beginning_of_a_text_is_complete)
{
    for (uint64_t round = 0; round < 200; round++) {
        AUTO(buffer_free) struct buffer text = {0};
        AUTO(outline_free) struct outline outline = {.most_parts = SIZE_MAX};
        write_container(&(uint64_t){round}, 3, &text);
        for (size_t i = 0; i < text.size; i++) {
            assert_false(outline.complete || outline.failed);
            outline_feed(&outline, (struct span){text.bytes + i, 1});
        }
        assert_true(outline.complete);
    }
}

TEST(a_broken_top_level_is_refused)
{
    static const char *const texts[] = {"1",      "\"a\"",     "{\"a\"}",    "{\"a\":}", "{a:1}", "{\"a\":1,}", "{,}",
                                        "[1,,2]", "{\"a\":1]", "{\"a\" 1 }", "[1,]",     "{}{}",  "[] x"};
    for (size_t i = 0; i < COUNT(texts); i++) {
        AUTO(outline_free) struct outline outline = outline_of(span_of(texts[i]));
        assert_true(outline.failed);
    }
}

TEST(a_byte_order_mark_is_skipped)
{
    struct span text = span_of("\xef\xbb\xbf{\"a\":1}");
    AUTO(outline_free) struct outline outline = outline_of(text);
    assert_true(span_is(outline_value(&outline, text, "a"), "1"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_is_outlined_as_jansson_reads_it_however_it_is_cut_or_damaged),
        cmocka_unit_test(no_beginning_of_a_text_is_complete),
        cmocka_unit_test(a_broken_top_level_is_refused),
        cmocka_unit_test(a_byte_order_mark_is_skipped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
