#include "gateway/form.h"

#define LARGEST_HEAD (8 * KIB)

/* The value of `name=value` or `name="value"` among parameters that semicolons divide. */
static struct span parameter(struct span text, const char *name)
{
    while (text.size) {
        bool quoted = false;
        size_t size = 0;
        for (; size < text.size && (quoted || text.bytes[size] != ';'); size++)
            quoted ^= text.bytes[size] == '"';
        struct span value = {text.bytes, size};
        text = span_from(text, lesser(size + 1, text.size));
        if (!span_is_like(span_trim(span_take(&value, '=')), name))
            continue;
        value = span_trim(value);
        return value.size >= 2 && *value.bytes == '"' ? (struct span){value.bytes + 1, value.size - 2} : value;
    }
    return span_of("");
}

bool form_init(struct form *form, struct span content_type)
{
    if (!span_starts_like(content_type, "multipart/form-data"))
        return false;
    struct span boundary = parameter(content_type, "boundary");
    if (!boundary.size || boundary.size > 70)
        return false;
    form->delimiter_size =
        (size_t)snprintf(form->delimiter, sizeof form->delimiter, "\r\n--%.*s", SPAN_ARGUMENTS(boundary));
    /* The first delimiter has no line before it. */
    form->matched = 2;
    return true;
}

static bool names_model(struct span head)
{
    while (head.size) {
        struct span line = span_take(&head, '\n');
        if (span_starts_like(line, "content-disposition:"))
            return span_is(parameter(span_take(&line, '\r'), "name"), "model");
    }
    return false;
}

static void take_head_byte(struct form *form, char c, uint64_t next)
{
    *buffer_extend(&form->head, 1) = c;
    struct span head = buffer_span(&form->head);
    bool whole = span_ends(head, "\r\n\r\n");
    if (!whole && head.size < LARGEST_HEAD)
        return;
    form->in_head = false;
    form->in_model = whole && names_model(head);
    form->part_start = next;
    form->head.size = 0;
}

void form_feed(struct form *form, struct span bytes)
{
    const char *at = bytes.bytes, *end = at + bytes.size;
    while (at < end) {
        if (!form->in_head && !form->matched && !(at = memchr(at, '\r', (size_t)(end - at))))
            break;
        char c = *at++;
        uint64_t next = form->offset + (uint64_t)(at - bytes.bytes);
        if (form->in_head) {
            take_head_byte(form, c, next);
            continue;
        }
        /* Only a delimiter's first byte is a carriage return, so a match that fails need not look back. */
        form->matched = c == form->delimiter[form->matched] ? form->matched + 1 : c == '\r';
        if (form->matched < form->delimiter_size)
            continue;
        if (form->in_model) {
            form->value = form->part_start;
            form->end = next - form->delimiter_size;
            form->models++;
        }
        form->matched = 0;
        form->in_model = false;
        form->in_head = true;
    }
    form->offset += bytes.size;
}

void form_free(struct form *form)
{
    buffer_free(&form->head);
}
