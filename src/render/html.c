#include "render/html.h"

#include "render/text.h"

extern const char style_css[];

void html_text(struct buffer *out, struct span text)
{
    AUTO(buffer_free) struct buffer tame = {0};
    text_tame(&tame, text);
    for (size_t i = 0; i < tame.size; i++) {
        if (strchr("&<>\"'", tame.bytes[i]))
            buffer_printf(out, "&#%d;", tame.bytes[i]);
        else
            *buffer_extend(out, 1) = tame.bytes[i];
    }
}

void html_printf(struct buffer *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    struct span rest = span_of(format);
    for (buffer_add(out, span_take(&rest, '%')); rest.size; buffer_add(out, span_take(&rest, '%'))) {
        size_t size = strcspn(rest.bytes, "sduf%") + 1;
        struct span conversion = {rest.bytes, size};
        if (span_is(conversion, "s")) {
            const char *text = va_arg(arguments, const char *);
            html_text(out, span_of(text ? text : ""));
        } else if (span_is(conversion, "d")) {
            buffer_printf(out, "%d", va_arg(arguments, int));
        } else if (span_is(conversion, "zu")) {
            buffer_number(out, va_arg(arguments, size_t), 10);
        } else if (size == 3 && span_starts(conversion, ".") && span_ends(conversion, "f")) {
            buffer_printf(out, "%.*f", rest.bytes[1] - '0', va_arg(arguments, double));
        } else if (span_is(conversion, "%")) {
            buffer_text(out, "%");
        } else {
            abort();
        }
        rest = span_from(rest, size);
    }
    va_end(arguments);
}

void html_begin(struct buffer *out, const char *title, const char *policy)
{
    html_printf(out,
                "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
                "<meta http-equiv=\"Content-Security-Policy\" "
                "content=\"default-src 'none'; style-src 'unsafe-inline'; %s\">\n"
                "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                "<title>%s</title>\n<style>\n",
                policy, title);
    buffer_text(out, style_css);
    buffer_text(out, "</style>\n</head>\n<body>\n");
}

void html_end(struct buffer *out)
{
    buffer_text(out, "</body>\n</html>\n");
}
