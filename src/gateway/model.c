#include "gateway/model.h"

#include "gateway/endpoints.h"
#include "gateway/reply.h"

#include <ctype.h>

#define MOST_KEYS 1024
#define LARGEST_READ_LATE (32 * MIB)

/* Every character may be written as \uXXXX. */
#define LONGEST_QUOTED (6 * NAME_LONGEST + 2)

/* What the body says. */
struct naming {
    unsigned count;
    bool is_text;
    struct buffer name;
    uint64_t start, end; /* of the value in the body */
};

static void naming_free(struct naming *naming)
{
    buffer_free(&naming->name);
}

void model_begin(struct request *request)
{
    /* Whatever its type says, since `curl -d` calls JSON a form. */
    request->format =
        form_init(&request->form, message_value(&request->message, FIELD_CONTENT_TYPE)) ? FORMAT_FORM : FORMAT_JSON;
    request->outline.most_parts = MOST_KEYS;
}

void model_feed(struct request *request, struct span bytes)
{
    if (request->format == FORMAT_FORM)
        form_feed(&request->form, bytes);
    else
        outline_feed(&request->outline, bytes);
}

/* Appends the string that is between these offsets. */
static bool read_string(const struct request *request, uint64_t start, uint64_t end, struct buffer *out)
{
    AUTO(buffer_free) struct buffer space = {0};
    return end - start <= LONGEST_QUOTED && json_unquote(body_view(&request->body, start, end, &space), out);
}

static struct span key_of(const struct request *request, const struct part *part, struct buffer *key)
{
    key->size = 0;
    read_string(request, part->start, part->key_end, key);
    return buffer_span(key);
}

/* Speech servers take "stream" to mean audio as it comes, which no comment may precede. */
static bool may_have_events(const struct request *request)
{
    return request_calls_api(request) && !span_is(request->path, "/v1/audio/speech");
}

static void read_json(struct request *request, struct naming *naming)
{
    static struct buffer key;
    const struct outline *outline = &request->outline;
    for (size_t i = 0; outline_is(outline, '{') && i < outline_count(outline); i++) {
        const struct part *part = outline_part(outline, i);
        struct span text = key_of(request, part, &key);
        if (span_is(text, "model") && naming->count++ == 0) {
            naming->start = part->value;
            naming->end = part->end;
            naming->is_text = read_string(request, part->value, part->end, &naming->name);
        } else if (span_is(text, "stream") && part->end - part->value == strlen("true")) {
            request->streams =
                may_have_events(request) && span_is(body_view(&request->body, part->value, part->end, &key), "true");
        }
    }
}

bool model_streams(struct request *request)
{
    const struct body *body = &request->body;
    if (request->format == FORMAT_UNREAD && may_have_events(request) && body->size <= LARGEST_READ_LATE) {
        AUTO(buffer_free) struct buffer space = {0};
        AUTO(naming_free) struct naming naming = {0};
        model_begin(request);
        for (uint64_t at = 0; at < body->size; at += SOCK_READ_SIZE)
            model_feed(request, body_view(body, at, lesser(at + SOCK_READ_SIZE, body->size), &space));
        read_json(request, &naming);
    }
    return request->streams;
}

static void read_form(const struct request *request, struct naming *naming)
{
    AUTO(buffer_free) struct buffer space = {0};
    const struct form *form = &request->form;
    *naming = (struct naming){.count = form->models, .start = form->value, .end = form->end};
    if ((naming->is_text = form->models && form->end - form->value <= LONGEST_QUOTED))
        buffer_add(&naming->name, body_view(&request->body, form->value, form->end, &space));
}

static void insert_member(struct body *body, bool *first, struct span member)
{
    body_insert(body, span_of(*first ? "{" : ","));
    body_insert(body, member);
    *first = false;
}

static void edit_json(struct request *request, const struct name *name, const char *model)
{
    static const struct params none;
    const struct route_settings *settings = name->route->settings;
    const struct params *general = &settings->set_params, *special = name->params ? name->params : &none;
    AUTO(buffer_free) struct buffer text = {0};
    bool first = true;
    for (size_t i = 0; i < outline_count(&request->outline); i++) {
        const struct part *part = outline_part(&request->outline, i);
        struct span key = key_of(request, part, &text);
        if (span_is(key, "model")) {
            text.size = 0;
            buffer_text(&text, "\"model\":");
            json_quote(span_of(model), &text);
            insert_member(&request->body, &first, buffer_span(&text));
        } else if (!words_have(&settings->strip_params, key) && !words_have(&general->keys, key) &&
                   !words_have(&special->keys, key)) {
            insert_member(&request->body, &first, span_of(""));
            body_keep(&request->body, part->start, part->end);
        }
    }
    for (size_t i = 0; i < general->keys.count; i++)
        if (!words_have(&special->keys, span_of(general->keys.items[i])))
            insert_member(&request->body, &first, span_of(general->members.items[i]));
    for (size_t i = 0; i < special->keys.count; i++)
        insert_member(&request->body, &first, span_of(special->members.items[i]));
    body_insert(&request->body, span_of(first ? "{}" : "}"));
}

static void rename_in_body(struct request *request, const struct naming *naming, const char *model)
{
    AUTO(buffer_free) struct buffer value = {0};
    if (request->format == FORMAT_JSON)
        json_quote(span_of(model), &value);
    else
        buffer_text(&value, model);
    body_keep(&request->body, 0, naming->start);
    body_insert(&request->body, buffer_span(&value));
    body_keep(&request->body, naming->end, request->body.size);
}

/* `value` is a part of the query. */
static void rename_in_query(struct request *request, struct span value, const char *model)
{
    AUTO(buffer_free) struct buffer query = {0};
    size_t start = (size_t)(value.bytes - request->query.bytes);
    buffer_add(&query, (struct span){request->query.bytes, start});
    for (const unsigned char *c = (const unsigned char *)model; *c; c++)
        buffer_printf(&query, isalnum(*c) || strchr("-._~", *c) ? "%c" : "%%%02X", *c);
    buffer_add(&query, span_from(request->query, start + value.size));
    request_set_query(request, buffer_span(&query));
}

static void edit(struct request *request, const struct name *name, const struct naming *naming, struct span asked)
{
    const struct route_settings *settings = name->route->settings;
    const char *model = settings->model ? settings->model : settings->name;
    bool renames = naming->count && !span_is(buffer_span(&naming->name), model);
    bool has_params = name->params || settings->set_params.keys.count || settings->strip_params.count;
    if (has_params && outline_is(&request->outline, '{'))
        edit_json(request, name, model);
    else if (renames)
        rename_in_body(request, naming, model);
    if (!naming->count && !span_is(name->text, model))
        rename_in_query(request, asked, model);
}

static void refuse_unnamed(struct request *request)
{
    const struct outline *outline = &request->outline;
    if (!request->body.size && !request_is(request, HTTP_POST))
        reply_error(request, 404,
                    "there is nothing at %.*s: add ?model=NAME, or use /upstream/NAME/; /v1/models has the names",
                    (int)lesser(request->path.size, 200), request->path.bytes);
    else if (message_has(&request->message, FIELD_CONTENT_ENCODING))
        reply_error(request, 400,
                    "'model' cannot be read in a compressed body: add ?model=NAME, or use /upstream/NAME/");
    else if (outline->kind == '{' && !outline_is(outline, '{'))
        reply_error(request, 400, "the body is not valid JSON: %s",
                    outline->failed ? "check its double quotes, commas and brackets"
                                    : "a quote or a bracket is left open");
    else if (request->format == FORMAT_JSON && !outline_is(outline, '{'))
        reply_error(request, 400, "the body must be a JSON object or a multipart form, with a 'model'");
    else
        reply_error(request, 400, "the request names no 'model'; /v1/models has the names");
}

/* Returns how many there are. */
static unsigned query_model(struct span query, struct span *model)
{
    unsigned count = 0;
    for (query = span_from(query, query.size > 0); query.size;) {
        struct span value = span_take(&query, '&');
        if (span_is(span_take(&value, '='), "model") && count++ == 0)
            *model = value;
    }
    return count;
}

struct route *model_route(struct request *request)
{
    AUTO(naming_free) struct naming naming = {0};
    if (request->format == FORMAT_FORM)
        read_form(request, &naming);
    else
        read_json(request, &naming);
    struct span asked = buffer_span(&naming.name);
    unsigned count = naming.count ? naming.count : query_model(request->query, &asked);
    const struct name *name = naming.count ? name_find(asked) : name_find_encoded(asked, true);
    if (request->outline.too_many && request->outline.kind == '{') {
        reply_error(request, 400, "the body has more than %d keys, which is the limit", MOST_KEYS);
    } else if (count > 1) {
        reply_error(request, 400, "'model' is given twice");
    } else if (naming.count && !naming.is_text) {
        reply_error(request, 400, "'model' must be a string, of up to %d bytes", NAME_LONGEST);
    } else if (!count) {
        refuse_unnamed(request);
    } else if (!name) {
        endpoints_refuse_name(request, asked);
    } else {
        edit(request, name, &naming, asked);
        return name->route;
    }
    return NULL;
}
