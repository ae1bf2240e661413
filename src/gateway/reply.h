/* Answers to clients: the gateway's own, and the services' passed on. All but the last two always end the request. */
#pragma once

#include "gateway/request.h"

#define STATUS_LINE_START "HTTP/1.1 "
#define JSON_FIELD "Content-Type: application/json\r\n"

extern const struct sink reply_sink;

/* `fields` are whole lines. */
void reply_send(struct request *request, int status, const char *fields, struct span body);

/* With Retry-After, unless `retry_after` is 0. */
void reply_error_later(struct request *request, int status, int64_t retry_after, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

#define reply_error(request, status, ...) reply_error_later(request, status, 0, __VA_ARGS__)

/* A client that has only finished sending looks like one that has gone, until it is sent something. */
void reply_sound_out(struct request *request);

/* Sends pings, and ends the request if it has waited too long. */
void reply_tick(struct request *request, int64_t now);
