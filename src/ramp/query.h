/* One HTTP request that is sent over and over, and one sending of it. */
#pragma once

#include "base/curl.h"
#include "base/words.h"

#include <signal.h>

#define FAILURE_SIZE 300

struct query {
    const char *url;
    const char *body; /* NULL for a GET */
    size_t body_size;
    bool numbered; /* ${N} in the body stands for the number of the sending */
    bool insecure;
    struct curl_slist *headers;
};

struct sending {
    CURL *easy;
    int64_t first_byte_at; /* of the body, or 0 */
    bool by_gateway;       /* which has answered for a service, without asking it */
    char start[160];       /* of the body */
    char cause[CURL_ERROR_SIZE];
};

/* The handle is kept for the next time, and the sending must stay where it is. */
void sending_prepare(struct sending *sending, const struct query *query, uint64_t number, int64_t timeout);
void sending_free(struct sending *sending);

/* Whether a whole answer with a status of 2xx has come. If not, says what has. */
bool sending_succeeded(const struct sending *sending, CURLcode code, char failure[static FAILURE_SIZE]);

/* Sends it once and waits, which also wakes a service. */
int query_try(const struct query *query, int64_t patience, const volatile sig_atomic_t *interrupted, struct error *err);
