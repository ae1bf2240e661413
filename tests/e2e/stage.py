"""Lets a test play both the client and the server, byte by byte, with the gateway between them."""

import contextlib
import email.parser
import json
import re
import select
import signal
import socket
import struct
from pathlib import Path

import pytest
from machine import MIB
from processes import PATIENCE, open_files, send_signal, stop, wait_until

EVENTS = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
UPGRADE = ("Connection: keep-alive, Upgrade", "Upgrade: websocket")
SWITCH = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"


def message(first, fields, body):
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    length = [] if body is None else [f"Content-Length: {len(body)}"]
    return "".join(f"{line}\r\n" for line in (first, *fields, *length, "")).encode() + (body or b"")


def get(path="/upstream/a/", *fields, method="GET"):
    return message(f"{method} {path} HTTP/1.1", ["Host: gateway", *fields], None)


def post(body, *fields, path="/v1/chat/completions"):
    return message(f"POST {path} HTTP/1.1", ["Host: gateway", *fields], body)


def answer(body=b"fine", *fields, status="200 OK"):
    return message(f"HTTP/1.1 {status}", fields, body)


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@contextlib.contextmanager
def unnoticed(machine):
    """The daemon finds all that the block has done at once, and in that order."""
    stop(machine.daemon.pid)
    try:
        yield
    finally:
        send_signal(machine.daemon.pid, signal.SIGCONT)


class Message:
    def __init__(self, first, fields):
        self.first, self.fields, self.body = first, fields, b""

    def __getitem__(self, name):
        """A field's value, or None. No field may come twice."""
        [value] = self.fields.get_all(name, [None])
        return value

    @property
    def status(self):
        return int(re.fullmatch(r"HTTP/1\.1 (\d{3}) .*", self.first)[1])

    @property
    def target(self):
        return re.fullmatch(r"[A-Z]+ (\S+) HTTP/1\.1", self.first)[1]

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        assert (self.json["type"], self.json["error"]["code"]) == ("error", self.status)
        return self.json["error"]["message"]


class Wire:
    """One end of a connection. It reads HTTP more strictly than a library would."""

    def __init__(self, connection):
        connection.settimeout(PATIENCE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self.input = connection, connection.makefile("rb")

    def send(self, data):
        self.socket.sendall(data)
        return self

    def send_until_blocked(self, data, most=1024 * MIB):
        """Repeats the data until the way is full. Returns how many bytes that took."""
        sent = 0
        while select.select([], [self.socket], [], 0.2)[1]:
            sent += self.socket.send(memoryview(data)[sent % len(data) :])
            assert sent < most, "nothing pushes back"
        return sent

    def send_blocks(self, block, count, sent=0):
        """Sends so many copies, but for the bytes that have been `sent`."""
        for index in range(sent // len(block), count):
            self.send(memoryview(block)[max(0, sent - index * len(block)) :])
        return self

    def has_input(self):
        return bool(select.select([self.socket], [], [], 0)[0])

    def read(self, size):
        data = self.input.read(size)
        assert len(data) == size, f"the connection ended after {data[-200:]}"
        return data

    def pieces(self, size):
        for offset in range(0, size, MIB):
            yield self.read(min(MIB, size - offset))

    def line(self):
        line = self.input.readline()
        assert line.endswith(b"\r\n"), f"the connection ended after {line}"
        return line[:-2].decode()

    def head(self):
        first, *lines = iter(self.line, "")
        return Message(first, email.parser.HeaderParser().parsestr("\n".join(lines)))

    def chunk(self):
        data = self.read(int(self.line(), 16))
        assert self.line() == ""
        return data

    def receive(self):
        received = self.head()
        if received["Transfer-Encoding"]:
            assert (received["Transfer-Encoding"], received["Content-Length"]) == ("chunked", None)
            received.body = b"".join(iter(self.chunk, b""))
        else:
            received.body = self.read(int(received["Content-Length"] or 0))
        return received

    def rest(self):
        """Up to an orderly end."""
        return self.input.read()

    def expect_reset(self):
        with pytest.raises(ConnectionResetError):
            self.rest()

    def finish(self):
        self.socket.shutdown(socket.SHUT_WR)
        return self

    def close(self):
        self.input.close()
        self.socket.close()

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()


class Stage:
    """Its services are processes that only say which port they were given. The test listens there in their place."""

    def __init__(self, gateway):
        self.gateway, self.machine = gateway, gateway.machine
        self.listeners, self._services = {}, {}
        self._closing = contextlib.ExitStack()

    def service(self, gpu=0, **keys):
        script = 'echo "$PORT $0" >> ports; exec sleep 1000'
        if gpu:
            script = f'{{ echo alloc a plain {gpu}; exec sleep 1000; }} | "$1" | {{ read -r _; {script}; }}'
        cmd = ["sh", "-c", script, "${NAME}", str(self.machine.tool("workload"))]
        return {"cmd": cmd, "ready": "none", "idle": "1h", "grace": "1ms"} | keys

    def start(self, service=None, ready=True, **settings):
        """Starts the daemon with one service, `a`."""
        self.start_all({"a": service or {}}, ready, **settings)

    def start_all(self, services, ready=True, **settings):
        """Without `ready`, a service starts when it is asked for, and its requests wait until `listen`."""
        (self.machine.folder / "ports").touch()
        start = "boot" if ready else "request"
        self._services = {name: self.service(start=start, **keys) for name, keys in services.items()}
        self.gateway.start(self._services, **settings)
        for name in services if ready else ():
            self.listen(name)
            wait_until(lambda name=name: self.gateway.service(name)["state"] != "starting", f"{name} to be ready")

    def reload(self, keys=None, **settings):
        """With the same services, and these further keys. A short timeout that is set only once the scene is set
        cannot strike early on a busy machine."""
        self.gateway.reload({name: service | (keys or {}) for name, service in self._services.items()}, **settings)

    def ports(self):
        lines = (self.machine.folder / "ports").read_text().split("\n")[:-1]
        return {name: int(port) for port, name in (line.split(" ", 1) for line in lines)}

    def listen(self, name="a", probed=True):
        port = wait_until(lambda: self.ports().get(name), f"{name} to start")
        self.listeners[name] = self._closing.enter_context(socket.create_server(("127.0.0.1", port), backlog=1024))
        self.listeners[name].settimeout(PATIENCE)
        if probed:
            assert self.accept(name).rest() == b""

    def wire(self, connection):
        return self._closing.enter_context(contextlib.closing(Wire(connection)))

    def client(self, data=b"", port=None):
        return self.wire(self.gateway.socket(port)).send(data)

    def accept(self, name="a"):
        return self.wire(self.listeners[name].accept()[0])

    def has_caller(self, name="a"):
        return bool(select.select([self.listeners[name]], [], [], 0)[0])

    def ask(self, request, port=None):
        """For what the gateway answers by itself."""
        with contextlib.closing(self.client(request, port)) as client:
            return client.receive()

    def serve(self, reply=None, name="a"):
        """Answers the next request, which is returned, on a connection that is not used again."""
        with contextlib.closing(self.accept(name)) as server:
            seen = server.receive()
            server.send((reply or answer()).replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
        return seen

    def exchange(self, request, reply=None, name="a", port=None):
        """Returns what the server got, and what the client got."""
        with contextlib.closing(self.client(request, port)) as client:
            return self.serve(reply, name), client.receive()

    def forwarded(self, request, **options):
        seen, got = self.exchange(request, **options)
        assert got.status == 200, got.body
        return seen

    def begin(self, request, port=None):
        """Returns the client, and the server once it has read the request."""
        client, server = self.client(request, port), self.accept()
        server.receive()
        return client, server

    def switch(self, client):
        """Opens a WebSocket, and returns its two ends."""
        client.send(get("/upstream/a/", *UPGRADE))
        server = self.accept()
        server.receive()
        server.send(SWITCH)
        assert client.head().status == 101
        return client, server

    def counted(self, code, name="a"):
        return self.gateway.metric(f'gpudoze_requests_total{{service="{name}",code="{code}"}}')

    def peak_memory(self):
        status = Path(f"/proc/{self.machine.daemon.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024

    @contextlib.contextmanager
    def bounded_memory(self):
        before = self.peak_memory()
        yield
        # The address sanitizer keeps what is freed.
        if "libasan" not in Path(f"/proc/{self.machine.daemon.pid}/maps").read_text():
            assert self.peak_memory() - before < 8 * MIB

    def files(self, start):
        """The daemon's open files whose names start so."""
        return [name for name in open_files(self.machine.daemon.pid).values() if name.startswith(start)]

    def close(self):
        self._closing.close()
