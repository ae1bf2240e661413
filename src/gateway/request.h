/* One request, from its first byte to its answer's last. Batches and probes are requests that have no client. */
#pragma once

#include "gateway/body.h"
#include "gateway/form.h"
#include "gateway/message.h"
#include "gateway/outline.h"
#include "gateway/route.h"
#include "gateway/sock.h"
#include "gateway/tokens.h"

#include <sys/queue.h>

/* Where the answer goes. The call that ends the request frees it, and may free the answer. */
struct sink {
    /* Called for each read, once the head is whole. `answer->done` ends it. */
    void (*take)(struct request *request, const struct message *answer, struct span body);
    void (*fail)(struct request *request, int status, const char *cause);
    /* Takes the socket of an upgrade, with what followed its answer; or of raw TCP, with no answer. */
    void (*take_over)(struct request *request, struct backend *backend, struct sock *sock, const struct message *answer,
                      struct span rest);
};

enum format { FORMAT_UNREAD, FORMAT_JSON, FORMAT_FORM };

/* How far the client's answer has got. */
struct reply {
    int status;       /* of the service's answer, once that has begun */
    bool sounded_out; /* the start of its status line, or of a chunk, has been sent ahead */
    bool started, chunked, has_length;
    bool last; /* the connection ends with it */
    bool events;
    bool as_event; /* pings have promised events, and the service's answer is something else, which is `held` */
    struct buffer held;
    int64_t first_byte_at, pinged_at;
    struct tokens tokens;
};

struct request {
    const struct sink *sink;
    struct connection *connection;

    struct message message;
    struct span prefix, path, query; /* in the message's text; the query with its '?' */
    struct body body;
    enum format format;
    struct outline outline;
    struct form form;

    bool raw;       /* TCP, with no message */
    bool upgrade;   /* to a WebSocket or the like */
    bool has_key;   /* one of ours, which the server must not see */
    bool admitted;  /* it has a key, or needs none */
    bool from_page; /* of an origin that may call us */
    bool by_model;
    bool streams; /* its client expects events; known once the body has a format */
    bool passive; /* it does not count as use */
    bool batchable;

    struct route *route;
    enum request_stage stage;
    bool queued;
    TAILQ_ENTRY(request) link;
    struct batch *batch; /* that it is a part of, or that it is */
    struct probe *probe; /* that it is */
    struct upstream *upstream;

    int64_t arrived, sent_at;
    const char *woke_from; /* NULL unless it has had to wait for a backend */
    struct reply reply;
};

struct request *request_create(const struct sink *sink);

/* Takes it out of its queue or batch, and closes its connection to the backend. */
void request_destroy(struct request *request);

static inline bool request_is(const struct request *request, llhttp_method_t method)
{
    return request->message.parser.method == method;
}

/* In the manner of OpenAI's and Anthropic's APIs. */
static inline bool request_calls_api(const struct request *request)
{
    return request_is(request, HTTP_POST) && span_starts(request->path, "/v1/");
}

/* Divides it into path and query. */
void request_set_target(struct request *request, struct span target);

/* For a request of our own making. Returns whether the text is a whole, valid head. */
bool request_set_head(struct request *request, const struct buffer *head);

/* Gives it another query, with its '?'. It must have no prefix. */
void request_set_query(struct request *request, struct span query);

/* Appends the head that the backend gets. */
void request_write_head(const struct request *request, struct buffer *out);
