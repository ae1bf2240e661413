#include "gateway/merge.h"

#include "base/json.h"

#define LARGEST_BODY MIB
#define LARGEST_KEY (64 * KIB) /* a key stays in memory while its batch waits, even if the body does not */
#define EMBEDDINGS "/v1/embeddings"
#define DEEPEST_USAGE 4

/* How the fields begin that have no say in the results. Most tell requests, clients or their programs apart. */
static const char *const incidental[] = {"content-length:",
                                         "accept-encoding:",
                                         "user-agent:",
                                         "x-stainless-",
                                         "x-forwarded-for:",
                                         "x-real-ip:",
                                         "x-request-id:",
                                         "x-correlation-id:",
                                         "traceparent:",
                                         "tracestate:",
                                         "baggage:",
                                         "x-b3-",
                                         "b3:",
                                         "x-amzn-trace-id:",
                                         "sentry-trace:"};

struct result {
    struct span text;
    struct span index; /* within it; its bytes are NULL if it has none */
    size_t input;      /* that it is for */
};

static bool is_incidental(struct span line)
{
    for (size_t i = 0; i < COUNT(incidental); i++)
        if (span_starts_like(line, incidental[i]))
            return true;
    return false;
}

/* What the server would get, less what is one caller's own: a server may echo that, and the others would see it. */
static void write_common_head(const struct request *request, struct buffer *out)
{
    AUTO(buffer_free) struct buffer head = {0};
    request_write_head(request, &head);
    for (struct span rest = buffer_span(&head), line; (line = span_take(&rest, '\n')).size > strlen("\r");)
        if (!is_incidental(line))
            buffer_add(out, (struct span){line.bytes, line.size + 1});
}

/* The type that all the inputs have, or JSON_NULL. A list of numbers may as well be one input, of tokens. */
static json_type input_type(const json_t *input, bool embeddings)
{
    if (json_is_string(input))
        return embeddings ? JSON_STRING : JSON_NULL;
    json_type type = json_array_size(input) ? json_typeof(json_array_get(input, 0)) : JSON_NULL;
    for (size_t i = 1; i < json_array_size(input); i++)
        if (json_typeof(json_array_get(input, i)) != type)
            return JSON_NULL;
    return type == JSON_STRING || type == JSON_ARRAY || type == JSON_OBJECT ? type : JSON_NULL;
}

bool share_of(struct request *request, const struct batch_settings *settings, struct share *share, struct buffer *key)
{
    AUTO(buffer_free) struct buffer body = {0};
    if (request->raw || !request_is(request, HTTP_POST) || request->streams || request->upgrade ||
        !span_is(request->path, settings->path ? settings->path : EMBEDDINGS) ||
        body_length(&request->body) > LARGEST_BODY || !body_copy(&request->body, 0, LARGEST_BODY, &body))
        return false;
    /* Only text that is valid through and through goes into a body that others share. */
    struct span text = buffer_span(&body);
    json_auto_t *json = json_loadb(text.bytes, text.size, JSON_REJECT_DUPLICATES, NULL);
    const json_t *input = json_object_get(json, settings->input);
    json_type type = input_type(input, span_is(request->path, EMBEDDINGS));
    AUTO(outline_free) struct outline outline = outline_of(text);
    struct span value = outline_value(&outline, text, settings->input);
    if (type == JSON_NULL || !value.size)
        return false;

    size_t start = (size_t)(value.bytes - text.bytes), end = start + value.size, bracket = json_is_array(input);
    *share = (struct share){request, bracket ? json_array_size(input) : 1, start, end, start + bracket, end - bracket};
    json_object_set_new(json, settings->input, json_integer(type));
    AUTO(memory_free) char *parameters = json_dumps(json, JSON_COMPACT | JSON_SORT_KEYS);
    write_common_head(request, key);
    buffer_printf(key, "%s %s", settings->input, parameters);
    return key->size <= LARGEST_KEY;
}

static bool merge_head(const struct request *first, struct request *whole)
{
    AUTO(buffer_free) struct buffer head = {0};
    write_common_head(first, &head);
    /* The true length is put in when it is sent. */
    buffer_text(&head, "Content-Length: 0\r\n\r\n");
    return request_set_head(whole, &head);
}

bool merge(const struct share *shares, size_t count, struct request *whole)
{
    const struct request *first = shares->request;
    AUTO(buffer_free) struct buffer body = {0};
    bool read = body_copy(&first->body, 0, shares->value, &body);
    for (const struct share *share = shares; share < shares + count; share++) {
        buffer_text(&body, share == shares ? "[" : ",");
        read &= body_copy(&share->request->body, share->first_input, share->inputs_end - share->first_input, &body);
    }
    buffer_text(&body, "]");
    read &= body_copy(&first->body, shares->end, LARGEST_BODY, &body);
    return read && merge_head(first, whole) && body_add(&whole->body, buffer_span(&body), &(struct error){0}) == 0;
}

static bool whole_number(struct span text, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.bytes[i] < '0' || text.bytes[i] > '9')
            return false;
        *number = *number * 10 + (uint64_t)(text.bytes[i] - '0');
    }
    return text.size > 0 && text.size < 10;
}

static struct span index_of(struct span result)
{
    if (*result.bytes != '{')
        return (struct span){0};
    AUTO(outline_free) struct outline members = outline_of(result);
    return outline_value(&members, result, "index");
}

/* Results that say which input they are for may come in any order. */
static bool place_results(struct division *division, size_t inputs)
{
    AUTO(outline_free) struct outline list = outline_of(division->list);
    if (!outline_is(&list, '[') || outline_count(&list) != inputs)
        return false;
    struct result *results =
        memset(buffer_extend(&division->results, inputs * sizeof *results), 0, inputs * sizeof *results);
    for (size_t i = 0; i < inputs; i++) {
        struct span text = part_value(outline_part(&list, i), division->list), index = index_of(text);
        uint64_t input = i;
        if ((index.bytes && !whole_number(index, &input)) || input >= inputs || results[input].text.size)
            return false;
        results[input] = (struct result){text, index, input};
    }
    return true;
}

/* Such as an echo of the inputs. Every caller would get all of it, and only the user knows how it would divide. */
static bool has_other_list_of(const struct division *division, size_t inputs)
{
    for (size_t i = 0; i < outline_count(&division->top); i++) {
        struct span value = part_value(outline_part(&division->top, i), division->text);
        if (value.bytes == division->list.bytes || *value.bytes != '[')
            continue;
        AUTO(outline_free) struct outline list = outline_of(value);
        if (outline_count(&list) == inputs)
            return true;
    }
    return false;
}

static uint64_t weight_of(const struct share *share)
{
    return share->inputs_end - share->first_input;
}

bool division_init(struct division *division, struct span answer, const char *output, const struct request *whole,
                   const struct share *shares, size_t count)
{
    size_t inputs = 0;
    division->text = division->list = answer;
    division->ranked = !span_is(whole->path, EMBEDDINGS);
    for (size_t i = 0; i < count; i++) {
        inputs += shares[i].inputs;
        division->weight += weight_of(&shares[i]);
    }
    if (strcmp(output, ".") != 0) {
        division->top = outline_of(answer);
        division->list = outline_value(&division->top, answer, output);
    }
    return division->list.size && !has_other_list_of(division, inputs) && place_results(division, inputs);
}

static int compare_positions(const void *a, const void *b)
{
    const char *first = ((const struct result *)a)->text.bytes, *second = ((const struct result *)b)->text.bytes;
    return (first > second) - (first < second);
}

static void write_results(struct division *division, const struct share *share, struct buffer *out)
{
    struct result *results = BUFFER_ITEMS(&division->results, struct result) + division->results_given;
    if (division->ranked)
        qsort(results, share->inputs, sizeof *results, compare_positions);
    for (size_t i = 0; i < share->inputs; i++) {
        struct span text = results[i].text, index = results[i].index;
        buffer_text(out, i ? "," : "[");
        if (index.bytes) {
            buffer_add(out, (struct span){text.bytes, (size_t)(index.bytes - text.bytes)});
            buffer_number(out, results[i].input - division->results_given, 10);
            text = span_from(text, (size_t)(index.bytes - text.bytes) + index.size);
        }
        buffer_add(out, text);
    }
    buffer_text(out, "]");
}

/* Rounding the running total, and not each share, keeps the sum exact. */
static uint64_t portion(const struct division *division, const struct share *share, uint64_t total)
{
    uint64_t before = division->weight_given, after = before + weight_of(share), half = division->weight / 2;
    return (total * after + half) / division->weight - (total * before + half) / division->weight;
}

/* Appends what leads up to the value of an object's member, and returns its key, with the quotes. */
static struct span begin_member(const struct outline *object, size_t index, struct span text, struct buffer *out)
{
    const struct part *part = outline_part(object, index);
    struct span key = {text.bytes + part->start, part->key_end - part->start};
    buffer_text(out, index ? "," : "{");
    buffer_add(out, key);
    buffer_text(out, ":");
    return key;
}

/* Counts may be nested, as in "prompt_tokens_details". */
static void write_usage(const struct division *division, const struct share *share, struct span usage, unsigned depth,
                        struct buffer *out)
{
    AUTO(outline_free) struct outline object = outline_of(usage);
    uint64_t count;
    if (whole_number(usage, &count)) {
        buffer_number(out, portion(division, share, count), 10);
    } else if (outline_is(&object, '{') && outline_count(&object) && depth < DEEPEST_USAGE) {
        for (size_t i = 0; i < outline_count(&object); i++) {
            begin_member(&object, i, usage, out);
            write_usage(division, share, part_value(outline_part(&object, i), usage), depth + 1, out);
        }
        buffer_text(out, "}");
    } else {
        buffer_add(out, usage);
    }
}

static void write_answer(struct division *division, const struct share *share, struct buffer *out)
{
    for (size_t i = 0; i < outline_count(&division->top); i++) {
        struct span key = begin_member(&division->top, i, division->text, out);
        struct span value = part_value(outline_part(&division->top, i), division->text);
        if (value.bytes == division->list.bytes)
            write_results(division, share, out);
        else if (span_is(key, "\"usage\""))
            write_usage(division, share, value, 0, out);
        else
            buffer_add(out, value);
    }
    buffer_text(out, "}");
}

void division_next(struct division *division, const struct share *share, struct buffer *out)
{
    if (division->top.complete)
        write_answer(division, share, out);
    else
        write_results(division, share, out);
    division->results_given += share->inputs;
    division->weight_given += weight_of(share);
}

void division_free(struct division *division)
{
    outline_free(&division->top);
    buffer_free(&division->results);
}
