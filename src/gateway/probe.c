#include "gateway/probe.h"

#include "gateway/upstream.h"

void probe_cancel(struct probe *probe)
{
    if (probe->request)
        request_destroy(STEAL(probe->request));
}

static void conclude(struct request *request, int result)
{
    struct probe *probe = request->probe;
    probe->result = result;
    probe_cancel(probe);
    gateway.owner.changed();
}

static void take(struct request *request, const struct message *answer, struct span body)
{
    (void)body;
    /* Hanging up sooner would put a traceback into many a server's log. */
    if (answer->done)
        conclude(request, answer->parser.status_code);
}

static void fail(struct request *request, int status, const char *cause)
{
    (void)status;
    (void)cause;
    conclude(request, PROBE_NO_ANSWER);
}

static void take_over(struct request *request, struct backend *backend, struct sock *sock, const struct message *answer,
                      struct span rest)
{
    (void)backend;
    (void)answer;
    (void)rest;
    sock_close(&sock);
    conclude(request, PROBE_CONNECTED);
}

void probe_begin(struct probe *probe, struct backend *backend, const char *path)
{
    static const struct sink sink = {take, fail, take_over};
    struct request *request = probe->request = request_create(&sink);
    request->probe = probe;
    request->passive = true;
    request->raw = !*path;
    probe->began = clock_now();

    AUTO(buffer_free) struct buffer head = {0};
    buffer_printf(&head, "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: gpudoze\r\n\r\n", *path ? path : "/",
                  address_text(&backend->address));
    request_set_head(request, &head);
    upstream_send(request, backend);
}
