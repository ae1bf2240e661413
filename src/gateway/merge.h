/* The JSON of batching: which requests are alike, one body from theirs, and their answers from one. */
#pragma once

#include "gateway/request.h"
#include "gateway/settings.h"

/* One request's part in a batch. Offsets are in its body, as edited. */
struct share {
    struct request *request;
    size_t inputs;
    size_t value, end;              /* of the list, or of the one string */
    size_t first_input, inputs_end; /* the same, without brackets */
};

/* False if the request cannot be merged. Those that can be merged with each other get the same key. */
bool share_of(struct request *request, const struct batch_settings *settings, struct share *share, struct buffer *key);

/* Fills a new request with what they have in common, and the inputs of all. False if that exceeds a limit. */
bool merge(const struct share *shares, size_t count, struct request *whole);

struct division {
    struct span text, list;
    struct outline top;
    struct buffer results; /* struct result, in the order of the inputs */
    bool ranked;           /* the server's order may mean something, as a reranker's does, and is kept */
    size_t results_given;
    uint64_t weight, weight_given;
};

/*
 * False unless the answer has exactly one result for each input, and no other list of that length. `output` is their
 * key, or "." for all of it.
 */
bool division_init(struct division *division, struct span answer, const char *output, const struct request *whole,
                   const struct share *shares, size_t count);

/* Appends the answer for the next share. */
void division_next(struct division *division, const struct share *share, struct buffer *out);
void division_free(struct division *division);
