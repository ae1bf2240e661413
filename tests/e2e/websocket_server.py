"""usage: websocket_server.py PORT. Echoes messages, and pings its clients all the time."""

import sys

from websockets.sync.server import serve


def echo(connection):
    for message in connection:
        connection.send(message)


def health(connection, request):
    return connection.respond(200, "") if request.path == "/health" else None


settings = {"process_request": health, "ping_interval": 0.02, "ping_timeout": None, "max_size": None}
with serve(echo, "127.0.0.1", int(sys.argv[1]), subprotocols=["echo"], **settings) as server:
    server.serve_forever()
