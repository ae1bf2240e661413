/*
 * Picks the token counts out of an answer as it streams past, whether it is one JSON text or events. Servers state
 * running totals, so the last figure under each key stands.
 */
#pragma once

#include "base/buffer.h"

#define TOKENS_OVERLAP 48

/* Each key is divided before its last underscore. OpenAI's come first, then Anthropic's, then llama.cpp's timings. */
#define TOKEN_KEYS(X)                                   \
    X(PROMPT, "prompt", "_tokens")                      \
    X(COMPLETION, "completion", "_tokens")              \
    X(INPUT, "input", "_tokens")                        \
    X(CACHE_READ, "cache_read_input", "_tokens")        \
    X(CACHE_CREATED, "cache_creation_input", "_tokens") \
    X(OUTPUT, "output", "_tokens")                      \
    X(PROMPT_N, "prompt", "_n")                         \
    X(CACHE_N, "cache", "_n")                           \
    X(PREDICTED_N, "predicted", "_n")

#define AS_TOKEN_KEY(name, start, end) TOKENS_##name,
enum { TOKEN_KEYS(AS_TOKEN_KEY) TOKENS_KEYS };

struct tokens {
    uint64_t counts[TOKENS_KEYS];
    char tail[TOKENS_OVERLAP];
    size_t tail_size;
};

void tokens_feed(struct tokens *tokens, struct span bytes);

/* The input includes what was cached, whichever way the answer has put it. */
uint64_t tokens_input(const struct tokens *tokens);
uint64_t tokens_output(const struct tokens *tokens);

/* Whether the last bytes were the event that ends a stream in OpenAI's API. */
bool tokens_done(const struct tokens *tokens);
