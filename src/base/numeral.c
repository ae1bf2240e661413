#include "base/numeral.h"

#include "base/words.h"

#include <math.h>

#define LONGEST 64
#define EXACT_DIGITS 15

static size_t count_digits(struct span text)
{
    size_t count = 0;
    while (count < text.size && text.bytes[count] >= '0' && text.bytes[count] <= '9')
        count++;
    return count;
}

/* Nearly every number is short and plain. Both sides of the division are then exact, so it rounds as strtod() does. */
static bool parse_plain(struct span text, char mark, double *value)
{
    size_t whole = count_digits(text);
    bool fraction = whole < text.size && text.bytes[whole] == mark;
    if (!whole || text.size > EXACT_DIGITS ||
        text.size != whole + (fraction ? 1 + count_digits(span_from(text, whole + 1)) : 0))
        return false;
    int64_t digits = 0, scale = 1;
    for (size_t i = 0; i < text.size; i++) {
        digits = i == whole ? digits : 10 * digits + (text.bytes[i] - '0');
        scale *= i > whole ? 10 : 1;
    }
    *value = (double)digits / (double)scale;
    return true;
}

/* The length of the thousands separator that `text` begins with, or 0. */
static size_t separator_size(struct span text, char mark)
{
    const char *const separators[] = {mark == '.' ? "," : ".", " ", "'", NO_BREAK_SPACE, "\u202f", "\u2019"};
    for (size_t i = 0; i < COUNT(separators); i++)
        if (span_starts(text, separators[i]) && count_digits(span_from(text, strlen(separators[i]))) == 3)
            return strlen(separators[i]);
    return 0;
}

bool numeral_parse(struct span text, char mark, double *value)
{
    if (parse_plain(text, mark, value))
        return true;
    if (!text.size || text.size >= LONGEST)
        return false;
    size_t sign = text.bytes[0] == '-' || text.bytes[0] == '+', first = count_digits(span_from(text, sign));
    bool grouped = first >= 1 && first <= 3 && text.bytes[sign] != '0';
    char plain[LONGEST], *to = plain, *end;
    for (size_t at = 0; at < text.size; at++) {
        if (grouped && at >= sign + first)
            at += separator_size(span_from(text, at), mark);
        char byte = text.bytes[at];
        if (byte != mark && !strchr("0123456789+-eE", byte))
            return false;
        grouped &= at < sign || (byte >= '0' && byte <= '9');
        *to++ = byte == mark ? '.' : byte;
    }
    *to = '\0';
    double number = strtod(plain, &end);
    if (end != to || !isfinite(number))
        return false;
    *value = number;
    return true;
}
