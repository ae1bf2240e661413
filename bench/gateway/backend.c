/*
 * gateway-backend PORT [BYTES]
 *
 * A chat server that costs next to nothing, so that a benchmark sees the proxy in front of it. /stream is answered with
 * an event each millisecond, and /last with "Connection: close". With BYTES, it holds that much GPU memory, and reads a
 * word of it for each request.
 */
#include "base/buffer.h"
#include "nvidia/cuda.h"

#include <llhttp.h>
#include <stdio.h>
#include <uv.h>

#define EVENTS 32
#define COMPLETION                                                                                                    \
    "{\"id\":\"chatcmpl-1\",\"object\":\"chat.completion\",\"model\":\"chat\",\"choices\":[{\"index\":0,\"message\":" \
    "{\"role\":\"assistant\",\"content\":\"Sunlight is scattered by the air, and blue light most of all.\"},"         \
    "\"finish_reason\":\"stop\"}],\"usage\":{\"prompt_tokens\":21,\"completion_tokens\":14,\"total_tokens\":35}}"
#define EVENT                                                                                                         \
    "data: {\"id\":\"chatcmpl-1\",\"object\":\"chat.completion.chunk\",\"model\":\"chat\",\"choices\":[{\"index\":0," \
    "\"delta\":{\"content\":\" blue\"},\"finish_reason\":null}]}\n\n"

struct client {
    uv_tcp_t tcp;
    uv_timer_t pace;
    llhttp_t parser;
    struct buffer path;
    unsigned events_left;
};

static struct buffer completion, last_completion, event;
static CUdeviceptr memory;

static void must(int result, const char *what)
{
    if (result == 0)
        return;
    fprintf(stderr, "gateway-backend: %s failed with %d\n", what, result);
    exit(EXIT_FAILURE);
}

/* An answer is far smaller than a socket's buffer, and a client that has gone shows at the next read. */
static void say(struct client *client, struct span text)
{
    uv_try_write((uv_stream_t *)&client->tcp, &(uv_buf_t){(char *)text.bytes, text.size}, 1);
}

static void on_pace(uv_timer_t *pace)
{
    struct client *client = CONTAINER(pace, struct client, pace);
    if (client->events_left--) {
        say(client, buffer_span(&event));
    } else {
        say(client, span_of("e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n"));
        uv_timer_stop(pace);
    }
}

static int on_path(llhttp_t *parser, const char *bytes, size_t size)
{
    buffer_add(&CONTAINER(parser, struct client, parser)->path, (struct span){bytes, size});
    return 0;
}

static int on_request(llhttp_t *parser)
{
    struct client *client = CONTAINER(parser, struct client, parser);
    if (memory)
        must(cuMemcpyDtoH_v2(&(uint32_t){0}, memory, sizeof(uint32_t)), "cuMemcpyDtoH");
    if (span_is(buffer_span(&client->path), "/stream")) {
        say(client,
            span_of("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"));
        client->events_left = EVENTS;
        uv_timer_start(&client->pace, on_pace, 1, 1);
    } else {
        say(client, buffer_span(span_is(buffer_span(&client->path), "/last") ? &last_completion : &completion));
    }
    client->path.size = 0;
    return 0;
}

static void on_pace_closed(uv_handle_t *pace)
{
    struct client *client = CONTAINER(pace, struct client, pace);
    buffer_free(&client->path);
    free(client);
}

static void on_closed(uv_handle_t *tcp)
{
    uv_close((uv_handle_t *)&CONTAINER(tcp, struct client, tcp)->pace, on_pace_closed);
}

static void lend_space(uv_handle_t *tcp, size_t wanted, uv_buf_t *buffer)
{
    static char space[64 * KIB];
    (void)tcp, (void)wanted;
    *buffer = (uv_buf_t){space, sizeof space};
}

static void on_read(uv_stream_t *tcp, ssize_t count, const uv_buf_t *buffer)
{
    struct client *client = CONTAINER(tcp, struct client, tcp);
    if (count < 0 || llhttp_execute(&client->parser, buffer->base, (size_t)count) != HPE_OK)
        uv_close((uv_handle_t *)tcp, on_closed);
}

static void on_connection(uv_stream_t *listener, int status)
{
    static const llhttp_settings_t calls = {.on_url = on_path, .on_message_complete = on_request};
    must(status, "accept");
    struct client *client = must_calloc(1, sizeof *client);
    llhttp_init(&client->parser, HTTP_REQUEST, &calls);
    uv_timer_init(listener->loop, &client->pace);
    uv_tcp_init(listener->loop, &client->tcp);
    must(uv_accept(listener, (uv_stream_t *)&client->tcp), "accept");
    uv_tcp_nodelay(&client->tcp, true);
    uv_read_start((uv_stream_t *)&client->tcp, lend_space, on_read);
}

static void hold_memory(size_t size)
{
    CUcontext context;
    must(cuInit(0), "cuInit");
    must(cuDevicePrimaryCtxRetain(&context, 0), "cuDevicePrimaryCtxRetain");
    must(cuCtxSetCurrent(context), "cuCtxSetCurrent");
    must(cuMemAlloc_v2(&memory, size), "cuMemAlloc");
    must(cuMemsetD8_v2(memory, 1, size), "cuMemsetD8");
}

static void write_completion(const char *connection, struct buffer *out)
{
    buffer_printf(out, "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: %s\r\n", connection);
    buffer_printf(out, "Content-Length: %zu\r\n\r\n%s", strlen(COMPLETION), COMPLETION);
}

int main(int argc, char **argv)
{
    if (argc != 2 && argc != 3) {
        fprintf(stderr, "usage: %s PORT [BYTES]\n", argv[0]);
        return 2;
    }
    if (argc == 3)
        hold_memory(strtoull(argv[2], NULL, 10));
    write_completion("keep-alive", &completion);
    write_completion("close", &last_completion);
    buffer_printf(&event, "%zx\r\n%s\r\n", strlen(EVENT), EVENT);
    signal(SIGPIPE, SIG_IGN);

    static uv_tcp_t listener;
    struct sockaddr_in address;
    uv_ip4_addr("127.0.0.1", (int)strtol(argv[1], NULL, 10), &address);
    uv_tcp_init(uv_default_loop(), &listener);
    must(uv_tcp_bind(&listener, (struct sockaddr *)&address, 0), "bind");
    must(uv_listen((uv_stream_t *)&listener, SOMAXCONN, on_connection), "listen");
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
