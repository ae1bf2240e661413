#include "gateway/routing.h"

#include "gateway/access.h"
#include "gateway/connection.h"
#include "gateway/endpoints.h"
#include "gateway/model.h"
#include "gateway/passive.h"
#include "gateway/reply.h"

#define PREFIX "/upstream/"

static bool split_target(struct request *request)
{
    struct span authority, target = message_first(&request->message);
    if (!span_starts(target, "/")) {
        target = url_split(target, &authority);
        if (!authority.size)
            return false;
    }
    request_set_target(request, target);
    return true;
}

/* The longest name that the path has after the prefix, since names may contain slashes. */
static const struct name *name_in_path(struct span path, size_t *end)
{
    const struct name *longest = NULL;
    for (size_t i = strlen(PREFIX); i <= lesser(path.size, strlen(PREFIX) + 3 * NAME_LONGEST); i++) {
        if (i < path.size && path.bytes[i] != '/')
            continue;
        const struct name *name = name_find_encoded(span_from((struct span){path.bytes, i}, strlen(PREFIX)), false);
        if (name) {
            longest = name;
            *end = i;
        }
    }
    return longest;
}

static void refuse_prefix(struct request *request)
{
    struct span rest = span_from(request->path, strlen(PREFIX));
    endpoints_refuse_name(request, span_take(&rest, '/'));
}

static bool has_prefix(const struct request *request)
{
    return !request->connection->listener->service && span_starts(request->path, PREFIX);
}

static void refuse_body(struct request *request, const struct error *err)
{
    if (err->code == EMFILE || err->code == ENFILE)
        reply_error_later(request, 503, SECOND, "%s", err->text);
    else
        reply_error(request, err->code == EFBIG || err->code == ENOSPC ? 413 : 500, "%s", err->text);
}

/* Before its body has been waited for. */
static bool worth_reading(struct request *request)
{
    const struct message *message = &request->message;
    struct error err;
    if (!request->admitted)
        access_refuse(request);
    else if (has_prefix(request) && !name_in_path(request->path, &(size_t){0}))
        refuse_prefix(request);
    else if (body_expect(message->length < 0 ? 0 : (uint64_t)message->length, &err) < 0)
        refuse_body(request, &err);
    else
        return true;
    return false;
}

/* An upgrade skips the queue, so a request that a server would simply answer must not pass for one. */
static bool asks_to_upgrade(const struct request *request)
{
    const struct message *message = &request->message;
    if (!message->parser.upgrade || !message->parser.http_minor || !request_is(request, HTTP_GET))
        return false;
    struct span protocol = message_value(message, FIELD_UPGRADE);
    /* Some clients offer HTTP/2 or TLS with every request. */
    return protocol.size && !span_starts_like(protocol, "h2") && !span_starts_like(protocol, "tls/");
}

bool routing_begin(struct request *request)
{
    const struct message *message = &request->message;
    if (!split_target(request)) {
        reply_error(request, 400, "the request's target is not a path");
        return false;
    }
    if (!access_check(request) || (!message->done && !worth_reading(request)))
        return false;
    request->upgrade = asks_to_upgrade(request);
    request->by_model = !request->connection->listener->service && !has_prefix(request);
    if (request->by_model)
        model_begin(request);
    if (!message->done && message->parser.http_minor &&
        span_is_like(message_value(message, FIELD_EXPECT), "100-continue"))
        sock_write(request->connection->sock, span_of(STATUS_LINE_START "100 Continue\r\n\r\n"));
    return true;
}

bool routing_add_body(struct request *request, struct span bytes)
{
    struct error err;
    if (body_add(&request->body, bytes, &err) < 0) {
        refuse_body(request, &err);
        return false;
    }
    if (request->by_model)
        model_feed(request, bytes);
    return true;
}

/* These three return NULL if they have answered. */
static struct route *route_by_port(struct request *request, const char *service)
{
    const struct name *name = name_find(span_of(service));
    if (!name)
        reply_error(request, 503, "%s is no longer served", service);
    return name ? name->route : NULL;
}

static struct route *route_by_prefix(struct request *request)
{
    size_t end = 0;
    const struct name *name = name_in_path(request->path, &end);
    if (name && end < request->path.size) {
        request->prefix = (struct span){request->path.bytes, end};
        request->path = span_from(request->path, end);
        return name->route;
    }
    if (name) {
        /* A page's relative links need the slash. */
        AUTO(buffer_free) struct buffer field = {0};
        buffer_printf(&field, "Location: %.*s/%.*s\r\n", SPAN_ARGUMENTS(request->path), SPAN_ARGUMENTS(request->query));
        reply_send(request, 308, buffer_string(&field), span_of(""));
    } else if (request->admitted) {
        refuse_prefix(request);
    } else {
        access_refuse(request);
    }
    return NULL;
}

static struct route *route_by_model(struct request *request)
{
    if (endpoints_answer(request))
        return NULL;
    if (span_starts(request->path, "/v/"))
        request->path = span_from(request->path, strlen("/v"));
    return model_route(request);
}

void routing_end(struct request *request)
{
    const char *service = request->connection->listener->service;
    struct route *route = request->by_model ? route_by_model(request)
                          : service         ? route_by_port(request, service)
                                            : route_by_prefix(request);
    if (!route)
        return;
    if (!request->raw && passive_answer(request, route))
        return;
    if (!request->raw && !request->admitted) {
        access_refuse(request);
        return;
    }
    route_join(request, route);
    route_submit(request);
}
