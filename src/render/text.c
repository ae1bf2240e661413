#include "render/text.h"

#include <locale.h>
#include <wchar.h>

/* Takes one character. A byte that begins none is taken alone, and gives 0. */
static uint32_t take_character(struct span *text)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text->bytes;
    size_t size = *bytes < 0x80 ? 1 : *bytes < 0xc0 ? 0 : *bytes < 0xe0 ? 2 : *bytes < 0xf0 ? 3 : *bytes < 0xf8 ? 4 : 0;
    uint32_t code = size == 1 ? *bytes : *bytes & (0x7fu >> size);
    bool whole = size && size <= text->size;
    for (size_t i = 1; whole && i < size; i++) {
        whole = (bytes[i] & 0xc0) == 0x80;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    whole &= code >= least[size] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
    *text = span_from(*text, whole ? size : 1);
    return whole ? code : 0;
}

void text_tame(struct buffer *out, struct span text)
{
    while (text.size) {
        const char *start = text.bytes;
        uint32_t code = take_character(&text);
        bool wild = code < ' ' || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
                    (code >= 0x2066 && code <= 0x2069);
        buffer_add(out, wild ? span_of("?") : (struct span){start, (size_t)(text.bytes - start)});
    }
}

/* The process stays in the C locale, whose wcwidth() knows only ASCII. */
static size_t character_width(uint32_t code)
{
    static locale_t unicode;
    if (code < 0x300 || (!unicode && !(unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL))))
        return 1;
    locale_t before = uselocale(unicode);
    int width = wcwidth((wchar_t)code);
    uselocale(before);
    return width < 0 ? 1 : (size_t)width;
}

size_t text_width(struct span text)
{
    size_t width = 0;
    while (text.size)
        width += character_width(take_character(&text));
    return width;
}

struct span text_fit(struct span text, size_t columns)
{
    struct span fitting = {text.bytes, 0};
    for (size_t width = 0; text.size && (width += character_width(take_character(&text))) <= columns;)
        fitting.size = (size_t)(text.bytes - fitting.bytes);
    return fitting;
}

void text_shorten(struct buffer *out, struct span text, size_t columns)
{
    size_t width = text_width(text);
    if (width > columns) {
        size_t kept = excess(columns, 3);
        text_tame(out, text_fit(text, kept - kept / 2));
        buffer_text(out, "...");
        while (width > kept / 2)
            width -= character_width(take_character(&text));
    }
    text_tame(out, text);
}
