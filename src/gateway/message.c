#include "gateway/message.h"

#define AS_FIELD_NAME(name, text) [FIELD_##name] = {text, sizeof text - 1},
static const struct span names[FIELD_KINDS] = {KNOWN_FIELDS(AS_FIELD_NAME)};

/* Every field is compared with every name in it. */
#define LONGEST_CONNECTION KIB

/* Where the check of a request's head stands. */
enum { IN_LINE, AFTER_CR, AT_LINE_START, AFTER_LAST_CR, HEAD_CHECKED };

static struct message *message_of(llhttp_t *parser)
{
    return CONTAINER(parser, struct message, parser);
}

static int refuse(struct message *message, int status, const char *cause)
{
    if (!message->refusal) {
        message->refusal = status;
        message->cause = cause;
        message->keep_alive = false;
    }
    return -1;
}

static struct field *last_field(struct message *message)
{
    return BUFFER_ITEMS(&message->fields, struct field) + BUFFER_COUNT(&message->fields, struct field) - 1;
}

/* Trailers are dropped, but count toward the limit. */
static int on_text(llhttp_t *parser, const char *bytes, size_t size)
{
    struct message *message = message_of(parser);
    if ((message->head_size += size) > HEAD_LARGEST)
        return refuse(message, 431, "its head is larger than 64 KiB");
    if (!message->has_head)
        buffer_add(&message->text, (struct span){bytes, size});
    return 0;
}

static int on_first_complete(llhttp_t *parser)
{
    message_of(parser)->first_size = message_of(parser)->text.size;
    return 0;
}

static int on_name_complete(llhttp_t *parser)
{
    struct message *message = message_of(parser);
    size_t count = BUFFER_COUNT(&message->fields, struct field);
    if (message->has_head)
        return 0;
    if (count == HEAD_MOST_FIELDS)
        return refuse(message, 431, "its head has more than 200 fields");
    size_t start = count ? last_field(message)->start + last_field(message)->size + 2 : message->first_size;
    struct span name = span_from(buffer_span(&message->text), lesser(start, message->text.size));
    if (!name.size || memchr(name.bytes, ' ', name.size) || memchr(name.bytes, '\t', name.size))
        return refuse(message, 400, "a field's name is empty or has a space");
    enum field_kind kind = FIELD_KINDS - 1;
    while (kind && (names[kind].size != name.size || strncasecmp(names[kind].bytes, name.bytes, name.size) != 0))
        kind--;
    if (message->first[kind])
        message->repeated |= 1U << kind;
    else
        message->first[kind] = (uint8_t)(count + 1);
    *BUFFER_PUSH(&message->fields, struct field) =
        (struct field){kind, (uint32_t)start, (uint32_t)name.size, (uint32_t)name.size};
    buffer_text(&message->text, ": ");
    return 0;
}

static int on_value_complete(llhttp_t *parser)
{
    struct message *message = message_of(parser);
    if (message->has_head)
        return 0;
    last_field(message)->size = (uint32_t)message->text.size - last_field(message)->start;
    buffer_text(&message->text, "\r\n");
    return 0;
}

static bool is_chunked(const struct message *message)
{
    return (message->parser.flags & F_CHUNKED) && !(message->repeated & FIELD_BIT(TRANSFER_ENCODING)) &&
           span_is_like(message_value(message, FIELD_TRANSFER_ENCODING), "chunked");
}

static int check_request(struct message *message)
{
    const llhttp_t *parser = &message->parser;
    if (parser->http_major != 1)
        return refuse(message, 400, "only HTTP/1.1 and 1.0 are spoken here");
    if (parser->method == HTTP_CONNECT)
        return refuse(message, 400, "CONNECT is for forward proxies");
    if (message->repeated & (FIELD_BIT(HOST) | FIELD_BIT(CONTENT_LENGTH)))
        return refuse(message, 400, "Host or Content-Length is given twice");
    if (parser->http_minor && !message_has(message, FIELD_HOST))
        return refuse(message, 400, "it has no Host");
    return 0;
}

static int on_head_complete(llhttp_t *parser)
{
    struct message *message = message_of(parser);
    if (parser->type == HTTP_REQUEST && check_request(message) < 0)
        return -1;
    if (message_value(message, FIELD_CONNECTION).size > LONGEST_CONNECTION)
        return refuse(message, 431, "its Connection field is larger than 1 KiB");
    /* Python's http.server says 1.0 unless it is told otherwise, whatever its user then sends. */
    bool is_old_request = parser->type == HTTP_REQUEST && !parser->http_minor;
    if (message_has(message, FIELD_TRANSFER_ENCODING) &&
        (is_old_request || message_has(message, FIELD_CONTENT_LENGTH) || !is_chunked(message)))
        return refuse(message, 400, "Transfer-Encoding may only be chunked, in HTTP/1.1, without Content-Length");
    message->has_head = true;
    message->length = parser->flags & F_CONTENT_LENGTH ? (int64_t)lesser(parser->content_length, INT64_MAX) : -1;
    /* 1 tells llhttp that no body follows, whatever the fields say. */
    return parser->type == HTTP_RESPONSE &&
           (message->headless || parser->status_code < 200 || parser->status_code == 204 || parser->status_code == 304);
}

/* Closes the gaps that the framing leaves, so that each read yields one run of bytes. */
static int on_body(llhttp_t *parser, const char *bytes, size_t size)
{
    struct message *message = message_of(parser);
    if (!message->body_start)
        message->body_start = message->body_end = (char *)bytes;
    if (message->body_end != bytes)
        memmove(message->body_end, bytes, size);
    message->body_end += size;
    return 0;
}

static int on_complete(llhttp_t *parser)
{
    message_of(parser)->done = true;
    message_of(parser)->keep_alive = llhttp_should_keep_alive(parser);
    return HPE_PAUSED;
}

void message_init(struct message *message, llhttp_type_t type)
{
    static const llhttp_settings_t calls = {.on_url = on_text,
                                            .on_url_complete = on_first_complete,
                                            .on_status = on_text,
                                            .on_status_complete = on_first_complete,
                                            .on_header_field = on_text,
                                            .on_header_field_complete = on_name_complete,
                                            .on_header_value = on_text,
                                            .on_header_value_complete = on_value_complete,
                                            .on_headers_complete = on_head_complete,
                                            .on_body = on_body,
                                            .on_message_complete = on_complete};
    *message = (struct message){.text = {message->text.bytes, 0, message->text.capacity},
                                .fields = {message->fields.bytes, 0, message->fields.capacity},
                                .line_state = type == HTTP_REQUEST ? IN_LINE : HEAD_CHECKED};
    llhttp_init(&message->parser, type, &calls);
}

void message_free(struct message *message)
{
    buffer_free(&message->text);
    buffer_free(&message->fields);
}

/* Every line of the head must end in CR LF, with neither elsewhere, and none may continue the one before. */
static void check_lines(struct message *message, struct span input)
{
    unsigned state = message->line_state;
    const char *at = input.bytes, *end = at + input.size;
    for (; at < end && state != HEAD_CHECKED; at++) {
        if (state == IN_LINE) {
            const char *cr = memchr(at, '\r', (size_t)(end - at));
            if (memchr(at, '\n', (size_t)((cr ? cr : end) - at)))
                refuse(message, 400, "a line ends without a carriage return");
            at = cr ? cr : end - 1;
            state = cr ? AFTER_CR : IN_LINE;
        } else if (state == AT_LINE_START) {
            if (*at == ' ' || *at == '\t' || *at == '\n')
                refuse(message, 400, "a line starts with a space, or has no carriage return");
            state = *at == '\r' ? AFTER_LAST_CR : IN_LINE;
        } else {
            if (*at != '\n')
                refuse(message, 400, "a carriage return is within a line");
            state = state == AFTER_CR ? AT_LINE_START : HEAD_CHECKED;
        }
    }
    message->line_state = state;
}

/* llhttp 8 lets a bare line feed end the trailers, where a proxy before us may read on. */
static void check_last_line(struct message *message, struct span taken)
{
    if (message->done && taken.size && (taken.size > 1 ? taken.bytes[taken.size - 2] : message->last_byte) != '\r')
        refuse(message, 400, "a line ends without a carriage return");
    message->last_byte = (char)(taken.size ? taken.bytes[taken.size - 1] : message->last_byte);
}

struct span message_read(struct message *message, struct span *input)
{
    message->body_start = message->body_end = NULL;
    check_lines(message, *input);
    llhttp_errno_t result = message->refusal ? HPE_USER : llhttp_execute(&message->parser, input->bytes, input->size);
    if (result != HPE_OK && !message->done)
        refuse(message, 400, llhttp_get_error_reason(&message->parser));
    size_t taken = message->done ? (size_t)(llhttp_get_error_pos(&message->parser) - input->bytes) : input->size;
    if (message->parser.type == HTTP_REQUEST && message_has(message, FIELD_TRANSFER_ENCODING))
        check_last_line(message, (struct span){input->bytes, taken});
    *input = span_from(*input, taken);
    return message->body_start ? (struct span){message->body_start, (size_t)(message->body_end - message->body_start)}
                               : span_of("");
}

bool message_finish(struct message *message)
{
    if (message->has_head && !message->refusal)
        llhttp_finish(&message->parser);
    return message->done;
}

struct span field_name(const struct message *message, const struct field *field)
{
    return (struct span){message->text.bytes + field->start, field->name_size};
}

struct span field_value(const struct message *message, const struct field *field)
{
    struct span line = {message->text.bytes + field->start, field->size};
    return span_trim(span_from(line, lesser(field->name_size + 2, field->size)));
}

struct span message_value(const struct message *message, enum field_kind kind)
{
    if (!message_has(message, kind))
        return span_of("");
    return field_value(message, BUFFER_ITEMS(&message->fields, struct field) + message->first[kind] - 1);
}

static bool listed(struct span list, struct span name)
{
    while (list.size) {
        struct span item = span_trim(span_take(&list, ','));
        if (item.size == name.size && strncasecmp(item.bytes, name.bytes, name.size) == 0)
            return true;
    }
    return false;
}

void message_write_fields(const struct message *message, uint32_t omitted, struct buffer *out)
{
    struct span connection = message_value(message, FIELD_CONNECTION);
    bool names_others = connection.size && !span_is_like(connection, "keep-alive");
    for (size_t i = 0; i < BUFFER_COUNT(&message->fields, struct field); i++) {
        const struct field *field = BUFFER_ITEMS(&message->fields, struct field) + i;
        if (!(omitted >> field->kind & 1) &&
            !(names_others && field->kind == FIELD_OTHER && listed(connection, field_name(message, field))))
            buffer_add(out, (struct span){message->text.bytes + field->start, field->size + 2});
    }
}

struct span url_split(struct span url, struct span *authority)
{
    size_t start = span_starts_like(url, "http://")    ? strlen("http://")
                   : span_starts_like(url, "https://") ? strlen("https://")
                                                       : 0;
    size_t end = start;
    while (start && end < url.size && url.bytes[end] != '/' && url.bytes[end] != '?')
        end++;
    *authority = (struct span){url.bytes + start, end - start};
    return span_from(url, end);
}
