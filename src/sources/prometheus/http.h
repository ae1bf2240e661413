/* Asks a server at a URL that a user has given. Its credentials go to that server, and into no name or message. */
#pragma once

#include "base/buffer.h"
#include "base/curl.h"

#define TOKEN_VARIABLE "GPUDOZE_PROMETHEUS_TOKEN"
#define TENANT_VARIABLE "GPUDOZE_PROMETHEUS_TENANT"

#define LARGEST_BODY (32 * MIB)

/* Begins zeroed, and stays where it is. */
struct http {
    struct buffer name;  /* the URL, fit to be shown */
    struct buffer place; /* host:port */
    struct buffer path;  /* without a final slash */

    long status;
    struct buffer body;
    bool overtaxed; /* the last answer was too large or too slow, and is not there */

    CURLU *url;
    char *query;
    CURL *easy;
    struct curl_slist *headers;
    char cause[CURL_ERROR_SIZE];
};

int http_open(struct http *http, const char *url, struct error *err);
void http_close(struct http *http);

/*
 * Gets the path with `more` after it. `parameters` are name=value, not yet encoded, and end with NULL.
 * Fails if there is no answer, or one that refuses the credentials.
 */
int http_get(struct http *http, const char *more, const char *const *parameters, struct error *err);
