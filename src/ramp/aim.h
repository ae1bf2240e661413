/* From what the user has typed to the query that a server is sent. */
#pragma once

#include "ramp/ramp.h"

/* What all the servers are asked. */
struct question {
    const char *path; /* for a service */
    struct buffer body;
    bool has_body, has_type, insecure;
    json_t *json; /* the body, if it is JSON */
    struct curl_slist *headers;
};

/* Either value may be @FILE. Headers are one to a line, and come before the body. */
int question_add_headers(struct question *question, const char *value, struct error *err);
int question_set_body(struct question *question, const char *value, struct error *err);
void question_free(struct question *question);

bool is_url(const char *text);

/* `name` is a URL, or a service in `status`, whose `slo` becomes the objective. The question must outlive the server.
 */
int server_aim(struct server *server, const char *name, const struct question *question, const json_t *status,
               struct arena *arena, struct error *err);
