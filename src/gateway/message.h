/*
 * Reads one HTTP/1 message, through llhttp. The head is kept as fields; the body is handed on with its framing removed.
 * Requests are held to more than llhttp asks, since its older releases let ambiguous ones through.
 */
#pragma once

#include "base/buffer.h"

#include <llhttp.h>

#define HEAD_LARGEST (64 * KIB)
#define HEAD_MOST_FIELDS 200

#define KNOWN_FIELDS(X)                                  \
    X(HOST, "host")                                      \
    X(CONNECTION, "connection")                          \
    X(KEEP_ALIVE, "keep-alive")                          \
    X(PROXY_CONNECTION, "proxy-connection")              \
    X(TE, "te")                                          \
    X(TRAILER, "trailer")                                \
    X(UPGRADE, "upgrade")                                \
    X(TRANSFER_ENCODING, "transfer-encoding")            \
    X(CONTENT_LENGTH, "content-length")                  \
    X(CONTENT_TYPE, "content-type")                      \
    X(CONTENT_ENCODING, "content-encoding")              \
    X(ACCEPT_ENCODING, "accept-encoding")                \
    X(ACCEPT_LANGUAGE, "accept-language")                \
    X(EXPECT, "expect")                                  \
    X(AUTHORIZATION, "authorization")                    \
    X(API_KEY, "x-api-key")                              \
    X(USER_AGENT, "user-agent")                          \
    X(ORIGIN, "origin")                                  \
    X(ALLOW_ORIGIN, "access-control-allow-origin")       \
    X(REQUEST_METHOD, "access-control-request-method")   \
    X(REQUEST_HEADERS, "access-control-request-headers") \
    X(FORWARDED, "forwarded")                            \
    X(REAL_IP, "x-real-ip")                              \
    X(FORWARDED_FOR, "x-forwarded-for")                  \
    X(FORWARDED_PROTO, "x-forwarded-proto")              \
    X(FORWARDED_PREFIX, "x-forwarded-prefix")            \
    X(ACCEL_BUFFERING, "x-accel-buffering")              \
    X(LOCATION, "location")

#define AS_FIELD_KIND(name, text) FIELD_##name,
enum field_kind { FIELD_OTHER, KNOWN_FIELDS(AS_FIELD_KIND) FIELD_KINDS };

#define FIELD_BIT(name) (1U << FIELD_##name)

/* What concerns one connection only. */
#define HOP_FIELDS                                                                                 \
    (FIELD_BIT(CONNECTION) | FIELD_BIT(KEEP_ALIVE) | FIELD_BIT(PROXY_CONNECTION) | FIELD_BIT(TE) | \
     FIELD_BIT(TRAILER) | FIELD_BIT(UPGRADE) | FIELD_BIT(TRANSFER_ENCODING) | FIELD_BIT(CONTENT_LENGTH))

struct message {
    bool headless; /* set by the caller: it answers a HEAD */
    bool has_head, done;
    int refusal;       /* the status for a message that cannot be read, or 0 */
    const char *cause; /* of that */
    bool keep_alive;
    int64_t length; /* as its Content-Length says, or -1 */
    llhttp_t parser;

    struct buffer text;         /* the target or the reason, and then each field as a line */
    size_t first_size;          /* of that target or reason */
    struct buffer fields;       /* struct field */
    uint8_t first[FIELD_KINDS]; /* for each kind, 1 + the index of its first field */
    uint32_t repeated;          /* FIELD_BITs */
    size_t head_size;
    unsigned line_state;
    char last_byte; /* of the input so far */
    char *body_start, *body_end;
};

struct field {
    enum field_kind kind;
    uint32_t start, name_size, size; /* the whole line, without its end */
};

/* The message must be zeroed, or have been used before. */
void message_init(struct message *message, llhttp_type_t type);
void message_free(struct message *message);

/*
 * Takes what belongs to this message off the front of `input`, which it overwrites. Returns the body's bytes in it.
 * The caller skips any empty lines before a request.
 */
struct span message_read(struct message *message, struct span *input);

/* At the end of the input. Returns whether that has completed the message. */
bool message_finish(struct message *message);

/* A request's target, or a response's reason. */
static inline struct span message_first(const struct message *message)
{
    return (struct span){buffer_span(&message->text).bytes, message->first_size};
}

static inline bool message_has(const struct message *message, enum field_kind kind)
{
    return message->first[kind];
}

/* Of the first such field; empty if there is none. */
struct span message_value(const struct message *message, enum field_kind kind);

static inline bool message_is_events(const struct message *message)
{
    return span_starts_like(message_value(message, FIELD_CONTENT_TYPE), "text/event-stream");
}

struct span field_name(const struct message *message, const struct field *field);
struct span field_value(const struct message *message, const struct field *field);

/* Appends the fields, but for the kinds in `omitted`, and those that its Connection field names. */
void message_write_fields(const struct message *message, uint32_t omitted, struct buffer *out);

/* What follows the authority of an http or https URL; of other text, all, with an empty authority. */
struct span url_split(struct span url, struct span *authority);

static inline void field_write(struct buffer *out, const char *name, struct span value)
{
    buffer_text(out, name);
    buffer_text(out, ": ");
    buffer_add(out, value);
    buffer_text(out, "\r\n");
}

static inline void field_write_number(struct buffer *out, const char *name, uint64_t value)
{
    buffer_text(out, name);
    buffer_text(out, ": ");
    buffer_number(out, value, 10);
    buffer_text(out, "\r\n");
}
