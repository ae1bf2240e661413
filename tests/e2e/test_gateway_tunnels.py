"""WebSockets and raw TCP."""

import random
import struct

import pytest
from machine import MIB, SMALL
from processes import wait_until
from serving import free_port
from stage import SWITCH, UPGRADE, answer, get

PING, PONG, TEXT = 0x89, 0x8A, 0x81


def frame(kind, payload, masked=True):
    size, mask = len(payload), 0x80 * masked
    length = bytes([mask | size]) if size < 126 else struct.pack("!BQ", mask | 127, size)
    return bytes([kind]) + length + bytes(4 * masked) + payload


def start_raw(stage, ready=True, **keys):
    port = free_port()
    stage.start({"listen": port, "protocol": "tcp", **keys}, ready)
    return port


@pytest.fixture(params=["websocket", "tcp"])
def ends(request, stage):
    if request.param == "websocket":
        stage.start()
        return stage.switch(stage.client())
    client, server = stage.client(b"x", start_raw(stage)), stage.accept()
    assert server.read(1) == b"x"
    return client, server


def test_a_handshake_passes_with_the_frames_that_follow_it(stage):
    stage.start()
    client = stage.client(get("/v1/realtime?model=a", *UPGRADE, "Sec-WebSocket-Key: k") + frame(TEXT, b"early"))
    server = stage.accept()
    seen = server.receive()
    assert seen.target == "/v1/realtime?model=a"
    assert (seen["Connection"], seen["Upgrade"], seen["Sec-WebSocket-Key"]) == ("Upgrade", "websocket", "k")
    server.send(SWITCH.replace(b"\r\n", b"\r\nSec-WebSocket-Accept: v\r\n", 1) + frame(TEXT, b"hello", masked=False))
    got = client.head()
    assert (got.status, got["Connection"], got["Upgrade"], got["Sec-WebSocket-Accept"]) == (
        101,
        "Upgrade",
        "websocket",
        "v",
    )
    assert client.read(7) == frame(TEXT, b"hello", masked=False)
    assert server.read(11) == frame(TEXT, b"early")
    assert stage.counted(101) == 1


def test_a_refused_handshake_opens_no_tunnel(stage):
    stage.start()
    client = stage.client(get("/upstream/a/", *UPGRADE) + get("/health"))
    stage.serve(answer(b"no", status="403 Forbidden"))
    assert (client.receive().status, client.receive().json) == (403, {"status": "ok"})


def test_a_handshake_starts_its_service(stage):
    stage.start(ready=False)
    client = stage.client(get("/upstream/a/", *UPGRADE))
    stage.listen()
    server = stage.accept()
    server.receive()
    server.send(SWITCH)
    assert client.head()["X-Gpudoze-Woke-From"] == "stopped"


def test_much_data_crosses_both_ways_at_once_and_a_slow_end_slows_the_other(stage, ends):
    block = random.Random(1).randbytes(MIB)

    def carry(source, sink):
        sent = source.send_until_blocked(block)
        sending = stage.gateway.later(source.send_blocks, block, 100, sent)
        assert all(piece == block for piece in sink.pieces(100 * MIB))
        sending.result()

    with stage.bounded_memory():
        list(stage.gateway.pool.map(carry, ends, ends[::-1]))


@pytest.mark.parametrize("order", [1, -1], ids=["client first", "server first"])
def test_one_direction_may_end_before_the_other(stage, ends, order):
    first, second = ends[::order]
    open_before = len(stage.files("socket:"))
    first.send(b"question").finish()
    assert second.rest() == b"question"
    stage.gateway.later(lambda: second.send(bytes(16 * MIB)).close())
    assert first.rest() == bytes(16 * MIB)
    wait_until(lambda: len(stage.files("socket:")) <= open_before - 2, "the tunnel to close")


@pytest.mark.parametrize("order", [1, -1], ids=["client", "server"])
def test_an_end_that_vanishes_frees_the_other_even_if_that_reads_nothing(stage, ends, order):
    stage.reload(client_timeout="100ms")
    leaver, other = ends[::order]
    leaver.send_until_blocked(bytes(MIB))
    leaver.reset()
    with pytest.raises(ConnectionError):
        wait_until(lambda: not other.send(b"x"), "a send to fail")


def test_raw_tcp_wakes_its_service_at_the_first_byte(stage):
    port = start_raw(stage, ready=False)
    stage.client(port=port).close()
    client = stage.client(port=port)
    assert stage.ask(get("/services/a")).json["state"] == stage.gateway.service("a")["state"] == "stopped"
    client.send(b"GET /health HTTP/1.1\r\n\r\n").finish()
    stage.listen()
    server = stage.accept()
    assert server.rest() == b"GET /health HTTP/1.1\r\n\r\n"
    server.send(b"\0\1\2").close()
    assert client.rest() == b"\0\1\2"


def test_a_server_that_greets_is_woken_by_the_connection(stage):
    client = stage.client(port=start_raw(stage, ready=False, greets=True))
    stage.listen()
    stage.accept().send(b"220 hello\r\n")
    assert client.line() == "220 hello"


def test_raw_tcp_that_cannot_be_served_is_closed_without_a_word(stage):
    assert stage.client(b"x", start_raw(stage, ready=False, queue_timeout="100ms")).rest() == b""


def test_raw_tcp_at_an_http_port_is_told_of_the_setting(stage):
    port = free_port()
    stage.start({"listen": port}, ready=False)
    assert "protocol: tcp" in stage.ask(b"*1\r\n$4\r\nPING\r\n", port).error


def test_an_open_tab_neither_keeps_its_service_awake_nor_wakes_it(stage):
    stage.start({"idle": "100ms", "gpu": SMALL}, park_after="100ms")
    client, server = stage.switch(stage.client())

    def state_after_pings():
        for source, sink, sent in ((client, server, frame(PING, b"\x81" * 9)), (server, client, frame(PONG, b"", 0))):
            source.send(sent)
            assert sink.read(len(sent)) == sent
        return stage.gateway.service("a")["state"]

    wait_until(lambda: state_after_pings() == "parked", "a to be parked")
    client, server = stage.switch(stage.client())
    assert state_after_pings() == "parked"
    assert stage.gateway.service("a")["wakes"] == 0


def test_messages_keep_a_service_from_being_stopped_and_silence_does_not(stage):
    stage.start_all({"a": {"idle": "1ms"}, "bystander": {"idle": "1ms"}})
    client, server = stage.switch(stage.client())

    def state_after_a_message(name):
        client.send(frame(TEXT, bytes(200)))
        assert server.read(214) == frame(TEXT, bytes(200))
        return stage.ask(get(f"/services/{name}")).json["state"]

    state_after_a_message("a")
    stage.forwarded(get("/upstream/bystander/"), name="bystander")
    stage.reload({"stop_after": "1s"})
    wait_until(lambda: state_after_a_message("bystander") == "stopped", "the bystander to stop")
    assert state_after_a_message("a") not in ("stopping", "stopped")
    stage.reload({"stop_after": "1ms"})
    stage.gateway.wait_for("a", state="stopped")


def test_a_frozen_server_learns_that_its_client_has_left(stage):
    port = free_port()
    service = stage.gateway.model(listen=port, protocol="tcp", idle="1ms")
    stage.gateway.start({"a": service})
    client = stage.client(get("/"), port)
    assert client.receive().status == 200
    stage.gateway.reload({"a": service | {"freeze_after": "1ms"}})
    stage.gateway.wait_for("a", state="frozen")
    assert client.finish().rest() == b""
