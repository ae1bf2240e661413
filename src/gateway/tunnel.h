/* Carries bytes both ways between a client and a backend, until both have ended. Only data counts as use. */
#pragma once

#include "gateway/route.h"
#include "gateway/sock.h"

struct tunnel_end {
    struct sock *sock;
    struct span received; /* from it already, and included in what is owed to the other */
    struct span owed;
};

/* Takes the sockets. `backend` may be NULL. With `framed`, the bytes are WebSocket frames. */
void tunnel_open(struct backend *backend, bool framed, struct tunnel_end client, struct tunnel_end server);

void tunnels_tick(int64_t now);
