#include "gateway/outline.h"

#include "base/json.h"

enum { BEFORE_ALL, BEFORE_FIRST, BEFORE_NEXT, BEFORE_COLON, BEFORE_VALUE, IN_VALUE, AFTER_ALL };

static bool is_space(char c)
{
    return c == ' ' || c == '\n' || c == '\t' || c == '\r';
}

/* Returns where the string ends, after its quote, or `end`. */
static const char *skip_string(struct outline *outline, const char *at, const char *end)
{
    at += outline->escaped;
    outline->escaped = false;
    while (at < end) {
        const char *quote = memchr(at, '"', (size_t)(end - at)), *stop = quote ? quote : end, *run = stop;
        while (run > at && run[-1] == '\\')
            run--;
        bool escaped = (stop - run) % 2;
        if (!quote) {
            outline->escaped = escaped;
            break;
        }
        at = quote + 1;
        if (!escaped) {
            outline->in_string = false;
            return at;
        }
    }
    return end;
}

/* Within a value, only strings and brackets matter. Long arrays of numbers spend their time here. */
static const char *skip_nested(const char *at, const char *end)
{
    static const bool matters[256] = {['"'] = true, ['['] = true, [']'] = true, ['{'] = true, ['}'] = true};
    while (at < end && !matters[(unsigned char)*at])
        at++;
    return at;
}

static bool closes(const struct outline *outline, char c)
{
    return c == (outline->kind == '{' ? '}' : ']');
}

static void end_part(struct outline *outline, char c)
{
    outline->too_many = outline_count(outline) == outline->most_parts;
    outline->failed =
        outline->too_many || outline->part.end <= outline->part.value || (c != ',' && !closes(outline, c));
    if (!outline->failed)
        *BUFFER_PUSH(&outline->parts, struct part) = outline->part;
    outline->phase = c == ',' ? BEFORE_NEXT : AFTER_ALL;
}

static void take_in_value(struct outline *outline, char c, uint64_t offset)
{
    if (!outline->depth && (c == ',' || c == '}' || c == ']')) {
        end_part(outline, c);
        return;
    }
    outline->depth += (c == '{' || c == '[') - (c == '}' || c == ']');
    outline->in_string = c == '"';
    outline->part.end = offset + 1;
}

static void take(struct outline *outline, char c, uint64_t offset)
{
    switch (outline->phase) {
    case BEFORE_ALL:
        outline->kind = c;
        outline->failed = c != '{' && c != '[';
        outline->phase = BEFORE_FIRST;
        break;
    case BEFORE_FIRST:
    case BEFORE_NEXT:
        outline->part = (struct part){offset, offset, offset, offset};
        if (outline->phase == BEFORE_FIRST && closes(outline, c)) {
            outline->phase = AFTER_ALL;
        } else if (outline->kind == '{') {
            outline->failed = !(outline->in_string = c == '"');
            outline->phase = BEFORE_COLON;
        } else {
            outline->phase = IN_VALUE;
            take_in_value(outline, c, offset);
        }
        break;
    case BEFORE_COLON:
        outline->failed = c != ':';
        outline->part.key_end = outline->part.end;
        outline->phase = BEFORE_VALUE;
        break;
    case BEFORE_VALUE:
        outline->part.value = offset;
        outline->phase = IN_VALUE;
        take_in_value(outline, c, offset);
        break;
    case IN_VALUE:
        take_in_value(outline, c, offset);
        break;
    default:
        outline->failed = true;
    }
}

void outline_feed(struct outline *outline, struct span text)
{
    const char *at = text.bytes, *end = at + text.size;
    while (at < end && !outline->failed) {
        if (outline->in_string) {
            at = skip_string(outline, at, end);
            outline->part.end = outline->offset + (uint64_t)(at - text.bytes);
        } else if (!outline->depth || (at = skip_nested(at, end)) < end) {
            uint64_t offset = outline->offset + (uint64_t)(at - text.bytes);
            /* Some editors and Windows shells begin a text with a byte order mark. */
            bool is_mark = outline->phase == BEFORE_ALL && offset < 3 && *at == "\xef\xbb\xbf"[offset];
            if (!is_space(*at) && !is_mark)
                take(outline, *at, offset);
            at++;
        }
    }
    outline->offset += text.size;
    outline->complete = outline->phase == AFTER_ALL;
}

struct outline outline_of(struct span text)
{
    struct outline outline = {.most_parts = SIZE_MAX};
    outline_feed(&outline, text);
    return outline;
}

struct span outline_value(const struct outline *outline, struct span text, const char *key)
{
    for (size_t i = 0; outline_is(outline, '{') && i < outline_count(outline); i++) {
        const struct part *part = outline_part(outline, i);
        if (span_is((struct span){text.bytes + part->start + 1, part->key_end - part->start - 2}, key))
            return part_value(part, text);
    }
    return (struct span){0};
}

bool json_unquote(struct span quoted, struct buffer *out)
{
    if (quoted.size < 2 || quoted.bytes[0] != '"' || quoted.bytes[quoted.size - 1] != '"')
        return false;
    struct span inside = {quoted.bytes + 1, quoted.size - 2};
    json_auto_t *decoded = NULL;
    if (memchr(inside.bytes, '\\', inside.size)) {
        if (!(decoded = json_loadb(quoted.bytes, quoted.size, JSON_DECODE_ANY, NULL)))
            return false;
        inside = span_of(json_string_value(decoded));
    }
    buffer_add(out, inside);
    return true;
}

void json_quote(struct span text, struct buffer *out)
{
    json_auto_t *string = text_json(text);
    json_write(string, out);
}
