#include "gateway/tokens.h"

#define AS_KEY(name, start, end) {"\"" start end "\"", sizeof(start), sizeof(end)},
static const struct {
    const char *text;
    size_t before, after; /* its underscore, which is among the latter */
} keys[] = {TOKEN_KEYS(AS_KEY)};

/* A number that the end cuts short is read again, whole, with the next bytes. */
static void take_number(uint64_t *count, const char *at, const char *end)
{
    const char *colon = at + (at < end && *at == ' ');
    if (colon == end || *colon != ':')
        return;
    uint64_t number = 0;
    const char *first = colon + 1 + (colon + 1 < end && colon[1] == ' ');
    for (at = first; at < end && at < first + 12 && *at >= '0' && *at <= '9'; at++)
        number = number * 10 + (uint64_t)(*at - '0');
    if (at > first && at < end)
        *count = number;
}

/* Underscores are rare in answers, and every key has one. A quote within a string is escaped, so no text can match. */
static void scan(struct tokens *tokens, struct span text)
{
    const char *end = text.bytes + text.size;
    for (const char *at = text.bytes; (at = memchr(at, '_', (size_t)(end - at))) && at + 2 < end; at++) {
        if (!(at[1] == 't' && at[2] == 'o') && !(at[1] == 'n' && at[2] == '"'))
            continue;
        for (size_t key = 0; key < COUNT(keys); key++) {
            size_t before = keys[key].before, after = keys[key].after;
            if ((size_t)(at - text.bytes) >= before && (size_t)(end - at) >= after && *(at - before) == '"' &&
                memcmp(at - before, keys[key].text, before + after) == 0)
                take_number(&tokens->counts[key], at + after, end);
        }
    }
}

void tokens_feed(struct tokens *tokens, struct span bytes)
{
    char seam[2 * TOKENS_OVERLAP];
    size_t joined = tokens->tail_size + lesser(bytes.size, TOKENS_OVERLAP);
    memcpy(seam, tokens->tail, tokens->tail_size);
    memcpy(seam + tokens->tail_size, bytes.bytes, joined - tokens->tail_size);
    if (tokens->tail_size)
        scan(tokens, (struct span){seam, joined});
    scan(tokens, bytes);
    struct span latest = bytes.size < TOKENS_OVERLAP ? (struct span){seam, joined} : bytes;
    tokens->tail_size = lesser(latest.size, TOKENS_OVERLAP);
    memcpy(tokens->tail, latest.bytes + latest.size - tokens->tail_size, tokens->tail_size);
}

uint64_t tokens_input(const struct tokens *tokens)
{
    const uint64_t *counts = tokens->counts;
    uint64_t in_parts = counts[TOKENS_INPUT] + counts[TOKENS_CACHE_READ] + counts[TOKENS_CACHE_CREATED];
    uint64_t stated = counts[TOKENS_PROMPT] ? counts[TOKENS_PROMPT] : in_parts;
    return stated ? stated : counts[TOKENS_PROMPT_N] + counts[TOKENS_CACHE_N];
}

uint64_t tokens_output(const struct tokens *tokens)
{
    const uint64_t *counts = tokens->counts;
    uint64_t stated = counts[TOKENS_COMPLETION] ? counts[TOKENS_COMPLETION] : counts[TOKENS_OUTPUT];
    return stated ? stated : counts[TOKENS_PREDICTED_N];
}

bool tokens_done(const struct tokens *tokens)
{
    struct span tail = {tokens->tail, tokens->tail_size};
    while (tail.size && (tail.bytes[tail.size - 1] == '\n' || tail.bytes[tail.size - 1] == '\r'))
        tail.size--;
    return span_ends(tail, "data: [DONE]");
}
