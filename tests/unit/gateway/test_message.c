#include "gateway/message.h"
#include "pieces.h"

#define NEXT "GET /next"

/* A message, and what is to be made of it. */
struct sample {
    struct buffer text, first, fields, body;
    bool done, refused;
    size_t left; /* of the text, after the message */
};

static void sample_free(struct sample *sample)
{
    buffer_free(&sample->text);
    buffer_free(&sample->first);
    buffer_free(&sample->fields);
    buffer_free(&sample->body);
}

static void write_fields(uint64_t *seed, struct sample *sample)
{
    static const char *const names[] = {"X", "Content-Type", "content-lengthy", "USER-AGENT", "Transfer"};
    static const char *const values[] = {"", "1", "a: b", "caf\xe9", "two\twords"};
    static const char *const spaces[] = {"", " ", " \t "};
    for (uint64_t count = random_in(seed, 0, 6); count; count--) {
        const char *name = RANDOM_OF(seed, names), *value = RANDOM_OF(seed, values);
        buffer_printf(&sample->text, "%s:%s%s\r\n", name, RANDOM_OF(seed, spaces), value);
        buffer_printf(&sample->fields, "%s: %s\r\n", name, value);
    }
}

static void write_data(uint64_t *seed, size_t size, struct sample *sample)
{
    char *data = buffer_extend(&sample->body, size);
    for (size_t i = 0; i < size; i++)
        data[i] = "\r\n0a "[random_in(seed, 0, 4)];
    buffer_add(&sample->text, (struct span){data, size});
}

static void write_chunks(uint64_t *seed, struct sample *sample)
{
    buffer_text(&sample->text, "Transfer-Encoding: Chunked\r\n\r\n");
    for (uint64_t count = random_in(seed, 0, 4); count; count--) {
        size_t size = random_in(seed, 1, 40);
        buffer_printf(&sample->text, random_chance(seed, 70) ? "%zx\r\n" : "0%zX;a=b\r\n", size);
        write_data(seed, size, sample);
        buffer_text(&sample->text, "\r\n");
    }
    buffer_text(&sample->text, random_chance(seed, 70) ? "0\r\n\r\n" : "0\r\nX-Trailer: 1\r\n\r\n");
}

static struct sample sample_make(uint64_t *seed, llhttp_type_t type)
{
    struct sample sample = {.done = true, .left = strlen(NEXT)};
    buffer_text(&sample.first, type == HTTP_REQUEST ? "/a%2Fb?c=d" : random_chance(seed, 70) ? "All Right" : "");
    buffer_printf(&sample.text, type == HTTP_REQUEST ? "POST %s HTTP/1.1\r\n" : "HTTP/1.1 200 %s\r\n",
                  buffer_string(&sample.first));
    write_fields(seed, &sample);
    buffer_text(&sample.text, "Host: h\r\n");
    buffer_text(&sample.fields, "Host: h\r\n");
    write_fields(seed, &sample);
    if (random_chance(seed, 50)) {
        write_chunks(seed, &sample);
    } else {
        size_t size = random_in(seed, 0, 40);
        buffer_printf(&sample.text, "Content-Length: %zu\r\n\r\n", size);
        write_data(seed, size, &sample);
    }
    buffer_text(&sample.text, NEXT);
    return sample;
}

static struct sample sample_read(uint64_t *seed, llhttp_type_t type, struct span text)
{
    struct sample read = {0};
    AUTO(message_free) struct message message = {0};
    message_init(&message, type);
    PIECES_EACH (pieces, text, seed) {
        struct span input = pieces.piece;
        if (!message.done && !message.refusal)
            buffer_add(&read.body, message_read(&message, &input));
        read.left += input.size;
    }
    read.refused = message.refusal;
    if ((read.done = message.done && !message.refusal)) {
        buffer_add(&read.first, message_first(&message));
        message_write_fields(&message, HOP_FIELDS, &read.fields);
    }
    return read;
}

static void assert_same(struct sample *a, struct sample *b)
{
    assert_int_equal(a->refused, b->refused);
    assert_int_equal(a->done, b->done);
    assert_string_equal(buffer_string(&a->first), buffer_string(&b->first));
    assert_string_equal(buffer_string(&a->fields), buffer_string(&b->fields));
    assert_true(!a->done || (span_same(buffer_span(&a->body), buffer_span(&b->body)) && a->left == b->left));
}

/* What is passed on must not give its reader a line that we have not seen as one. */
static void assert_plain_lines(struct sample *read)
{
    assert_null(strpbrk(buffer_string(&read->first), "\r\n"));
    assert_int_equal(strlen(buffer_string(&read->fields)), read->fields.size);
    for (const char *line = read->fields.bytes; *line; line += strcspn(line, "\r\n") + 2) {
        size_t name_size = strcspn(line, ": \t\r\n");
        assert_true(name_size > 0 && line[name_size] == ':');
        assert_memory_equal(line + strcspn(line, "\r\n"), "\r\n", 2);
    }
}

TEST(a_message_is_read_whole_and_no_further_however_it_is_cut)
{
    for (uint64_t round = 0; round < 4000; round++) {
        uint64_t seed = round;
        llhttp_type_t type = round % 2 ? HTTP_REQUEST : HTTP_RESPONSE;
        AUTO(sample_free) struct sample sample = sample_make(&seed, type);
        AUTO(sample_free) struct sample read = sample_read(round % 5 ? &seed : NULL, type, buffer_span(&sample.text));
        assert_same(&read, &sample);
    }
}

TEST(a_damaged_message_means_the_same_however_it_is_cut)
{
    for (uint64_t round = 0; round < 20000; round++) {
        uint64_t seed = round;
        llhttp_type_t type = round % 2 ? HTTP_REQUEST : HTTP_RESPONSE;
        AUTO(sample_free) struct sample sample = sample_make(&seed, type);
        for (uint64_t count = random_in(&seed, 1, 2); count; count--)
            damage(&seed, &sample.text, "\r\n\r\n \t:;0");
        AUTO(sample_free) struct sample whole = sample_read(NULL, type, buffer_span(&sample.text));
        AUTO(sample_free) struct sample cut = sample_read(&seed, type, buffer_span(&sample.text));
        assert_same(&cut, &whole);
        assert_plain_lines(&whole);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_is_read_whole_and_no_further_however_it_is_cut),
        cmocka_unit_test(a_damaged_message_means_the_same_however_it_is_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
