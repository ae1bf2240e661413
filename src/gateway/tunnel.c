#include "gateway/tunnel.h"

/* Where a stream of WebSocket frames stands (RFC 6455, 5.2). */
struct frames {
    uint8_t head[14];
    size_t head_size;
    uint64_t remaining;
};

struct side {
    struct tunnel *tunnel;
    struct side *other;
    struct sock *sock;
    struct frames frames;
    bool ended;
};

struct tunnel {
    struct tie tie;
    struct side client, server;
    bool framed;
    int64_t lost_at; /* when one end was first found to talk to nobody, or 0 */
    LIST_ENTRY(tunnel) link;
};

/* Such an end learns of it once it has read what the other has left for it, which it may never do. */
static LIST_HEAD(, tunnel) lost;

static void take_head_byte(struct frames *frames, uint8_t byte)
{
    frames->head[frames->head_size++] = byte;
    if (frames->head_size < 2)
        return;
    uint8_t length = frames->head[1] & 0x7f;
    size_t extra = length == 127 ? 8 : length == 126 ? 2 : 0;
    if (frames->head_size < 2 + extra + (frames->head[1] & 0x80 ? 4 : 0))
        return;
    frames->remaining = extra ? 0 : length;
    for (size_t i = 0; i < extra; i++)
        frames->remaining = frames->remaining << 8 | frames->head[2 + i];
    frames->head_size = 0;
}

/* Returns whether any of the bytes belong to a message, and not to a ping, a pong or a close. */
static bool frames_feed(struct frames *frames, struct span bytes)
{
    bool data = false;
    while (bytes.size) {
        size_t size = frames->remaining ? lesser(frames->remaining, bytes.size) : 1;
        if (frames->remaining)
            frames->remaining -= size;
        else
            take_head_byte(frames, (uint8_t)*bytes.bytes);
        data |= !(frames->head[0] & 0x08);
        bytes = span_from(bytes, size);
    }
    return data;
}

static void note_traffic(struct side *side, struct span bytes)
{
    struct tunnel *tunnel = side->tunnel;
    bool data = tunnel->framed ? frames_feed(&side->frames, bytes) : bytes.size > 0;
    if (tunnel->tie.backend && data)
        backend_note_use(tunnel->tie.backend);
    /* A frozen server would never close its own end. */
    if (tunnel->tie.backend && side == &tunnel->client && (bytes.size || side->ended))
        backend_stir(tunnel->tie.backend);
}

static void note_loss(struct tunnel *tunnel)
{
    if (tunnel->lost_at)
        return;
    tunnel->lost_at = clock_now();
    LIST_INSERT_HEAD(&lost, tunnel, link);
}

static void tunnel_close(struct tunnel *tunnel)
{
    if (tunnel->lost_at)
        LIST_REMOVE(tunnel, link);
    if (tunnel->tie.backend)
        tunnel->tie.backend->tunnels--;
    tie_undo(&tunnel->tie);
    sock_close(&tunnel->client.sock);
    sock_close(&tunnel->server.sock);
    free(tunnel);
}

void tunnels_tick(int64_t now)
{
    for (struct tunnel *tunnel = LIST_FIRST(&lost), *next; tunnel; tunnel = next) {
        next = LIST_NEXT(tunnel, link);
        if (now - tunnel->lost_at > gateway.settings.client_timeout) {
            sock_abort(&tunnel->client.sock);
            sock_abort(&tunnel->server.sock);
            tunnel_close(tunnel);
        }
    }
}

/* Whether nothing more can pass from this side to the other. */
static bool spent(const struct side *side)
{
    return side->other->sock->error || (side->ended && !sock_congested(side->other->sock));
}

static void settle(struct side *side)
{
    if (spent(side) && spent(side->other)) {
        tunnel_close(side->tunnel);
        return;
    }
    sock_set_reading(side->sock, !side->ended && !sock_congested(side->other->sock));
    sock_set_reading(side->other->sock, !side->other->ended && !sock_congested(side->sock));
}

static void on_readable(void *owner)
{
    struct side *side = owner;
    struct span bytes;
    if ((side->ended = sock_read(side->sock, &bytes) == SOCK_ENDED))
        sock_end(side->other->sock);
    sock_write(side->other->sock, bytes);
    if (side->other->sock->error)
        note_loss(side->tunnel);
    else
        note_traffic(side, bytes);
    settle(side);
}

static void on_drained(void *owner)
{
    settle(owner);
}

/* Until it has ended, what it sent before it hung up is still to be read. */
static void on_broken(void *owner)
{
    struct side *side = owner;
    if (!side->ended)
        return;
    side->sock->error = EPIPE;
    if (spent(side))
        tunnel_close(side->tunnel);
}

static void side_open(struct side *side, struct side *other, struct tunnel *tunnel, struct tunnel_end end)
{
    static const struct sock_calls calls = {on_readable, on_drained, on_broken};
    *side = (struct side){.tunnel = tunnel, .other = other, .sock = end.sock};
    end.sock->calls = &calls;
    end.sock->owner = side;
    sock_write(end.sock, end.owed);
    note_traffic(side, end.received);
}

void tunnel_open(struct backend *backend, bool framed, struct tunnel_end client, struct tunnel_end server)
{
    struct tunnel *tunnel = must_calloc(1, sizeof *tunnel);
    tunnel->framed = framed;
    tie_make(&tunnel->tie, backend);
    if (backend)
        backend->tunnels++;
    side_open(&tunnel->client, &tunnel->server, tunnel, client);
    side_open(&tunnel->server, &tunnel->client, tunnel, server);
    settle(&tunnel->client);
}
