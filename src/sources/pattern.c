#include "sources/pattern.h"

#include "base/numeral.h"

#define WORD sizeof(uint64_t)

/* Up to a word of fixed bytes, and then what may change. */
struct step {
    uint64_t bytes, mask;
    double scale;
    uint16_t slot; /* or the size of a text */
    uint8_t size;
    enum __attribute__((packed)) { THEN_NOTHING, THEN_WHOLE, THEN_DECIMAL, THEN_TEXT } then;
    char mark;
};

/* Up to seven, all at once: a loop would guess wrong at the end of nearly every number. Returns how many. */
static inline unsigned read_digits(const char *bytes, uint32_t *number)
{
    const uint64_t ones = UINT64_MAX / 255;
    uint64_t digits = eight_bytes(bytes) ^ '0' * ones;
    uint64_t others = ((digits + (0x80 - 10) * ones) | digits | UINT64_C(1) << 63) & 0x80 * ones;
    unsigned count = (unsigned)__builtin_ctzll(others) / 8;
    digits = digits << 8 << (56 - 8 * count);
    digits = (digits * (1 + (10 << 8)) >> 8) & UINT64_C(0x00ff00ff00ff00ff);
    digits = (digits * (1 + (100 << 16)) >> 16) & UINT64_C(0x0000ffff0000ffff);
    *number = (uint32_t)(digits * (1 + (UINT64_C(10000) << 32)) >> 32);
    return count;
}

void pattern_begin(struct pattern *pattern, const char *line)
{
    pattern->steps.size = pattern->longest = 0;
    pattern->learnt = line;
}

/* Adds the fixed bytes before a part, and returns the last step. */
static struct step *step_to(struct pattern *pattern, struct span part)
{
    struct step *step;
    do {
        size_t size = lesser((size_t)(part.bytes - pattern->learnt), WORD);
        uint64_t mask = size == WORD ? UINT64_MAX : ~(UINT64_MAX << 8 * size);
        step = BUFFER_PUSH(&pattern->steps, struct step);
        *step = (struct step){eight_bytes(pattern->learnt) & mask, mask, .size = (uint8_t)size};
        pattern->learnt += size;
        pattern->longest += size;
    } while (pattern->learnt < part.bytes);
    pattern->learnt += part.size;
    return step;
}

void pattern_end(struct pattern *pattern, const char *end)
{
    step_to(pattern, (struct span){end, 0});
}

size_t pattern_number_size(struct span text)
{
    uint32_t number;
    size_t size = read_digits(text.bytes, &number);
    if (size && size < text.size && (text.bytes[size] == '.' || text.bytes[size] == ',')) {
        unsigned decimals = read_digits(text.bytes + size + 1, &number);
        size = decimals == 1 || decimals == 2 ? size + 1 + decimals : 0;
    }
    for (size_t at = size; at < text.size; at++)
        if (text.bytes[at] >= '0' && text.bytes[at] <= '9')
            return 0;
    return size <= text.size ? size : 0;
}

void pattern_number(struct pattern *pattern, struct span number, size_t slot, double scale)
{
    size_t whole = read_digits(number.bytes, &(uint32_t){0});
    struct step *step = step_to(pattern, number);
    step->then = whole < number.size ? THEN_DECIMAL : THEN_WHOLE;
    step->mark = number.bytes[whole];
    step->slot = (uint16_t)slot;
    step->scale = scale;
    pattern->longest += 2 * WORD;
}

void pattern_text(struct pattern *pattern, struct span text)
{
    struct step *step = step_to(pattern, text);
    step->then = THEN_TEXT;
    step->slot = (uint16_t)text.size;
    pattern->longest += text.size;
}

size_t pattern_match(const struct pattern *pattern, const struct input *input, double *slots, struct span *text)
{
    const char *line = input->text.bytes + input->at, *at = line;
    if (input->text.size - input->at < pattern->longest)
        return 0;
    const struct step *step = BUFFER_ITEMS(&pattern->steps, struct step);
    for (size_t left = pattern->steps.size; left; left -= sizeof *step, step++) {
        if ((eight_bytes(at) & step->mask) != step->bytes)
            return 0;
        at += step->size;
        if (step->then == THEN_NOTHING)
            continue;
        if (step->then == THEN_TEXT) {
            *text = (struct span){at, step->slot};
            at += step->slot;
            continue;
        }
        uint32_t whole, fraction;
        unsigned size = read_digits(at, &whole);
        if (!size)
            return 0;
        at += size;
        double number = whole;
        if (step->then == THEN_DECIMAL && *at == step->mark) {
            size = read_digits(at + 1, &fraction);
            if (size - 1 > 1)
                return 0;
            number += fraction * (size == 1 ? 0.1 : 0.01);
            at += 1 + size;
        }
        slots[step->slot] = number * step->scale;
    }
    return (size_t)(at - line);
}

void pattern_free(struct pattern *pattern)
{
    buffer_free(&pattern->steps);
    *pattern = (struct pattern){0};
}
