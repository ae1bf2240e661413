"""HTTP/1 as the gateway speaks it on both sides."""

import json
import time

from machine import MIB
from stage import EVENTS, answer, chunk, get, message, post, unnoticed

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def test_connections_are_kept_on_both_sides(gateway):
    gateway.start({"a": gateway.model()})
    connection, peers = gateway.connect(), set()
    for served in range(1, 21):
        connection.request("GET", f"/upstream/a/{served}")
        response = connection.getresponse()
        assert not response.will_close
        seen = json.load(response)
        assert (seen["path"], seen["served"]) == (f"/{served}", served)
        peers.add(seen["peer"])
    connection.close()
    # A spare connection is kept for a second, which a busy machine may now and then exceed.
    assert len(peers) < 10


def test_fields_pass_but_for_those_of_one_connection(stage):
    stage.start()
    hop = ["Connection: X-Hop", "X-Hop: 1", "Keep-Alive: timeout=5", "TE: trailers", "Proxy-Connection: x"]
    kept = ["X-Empty:", "X-Twice: 1", "X-Twice: 2", "Authorization: Bearer theirs", "Accept-Encoding: gzip"]
    seen, got = stage.exchange(
        get("/upstream/a/x?y=1", *hop, *kept), answer(b"tea", "Set-Cookie: a", "Set-Cookie: b", status="418 Teapot")
    )
    assert seen.first == "GET /x?y=1 HTTP/1.1"
    assert seen.fields.items() == [
        ("X-Forwarded-Prefix", "/upstream/a"),
        ("Host", "gateway"),
        *((name, value.strip()) for name, value in (field.split(":") for field in kept)),
    ]
    assert (got.first, got.body) == ("HTTP/1.1 418 Teapot", b"tea")
    assert got.fields.items() == [("Set-Cookie", "a"), ("Set-Cookie", "b"), ("Content-Length", "3")]


def test_pipelined_requests_are_answered_in_order(stage):
    stage.start()
    requests = [get("/upstream/a/1"), get("/health"), post({"model": "a"}), get("/nothing"), get("/upstream/a/3")]
    client = stage.client(b"".join(requests))
    for path in ("/1", "/v1/chat/completions", "/3"):
        assert stage.serve(answer(path.encode())).target == path
    got = [client.receive() for _ in requests]
    assert [each.status for each in got] == [200, 200, 200, 404, 200]
    assert [each.body for each in got[::2]] == [b"/1", b"/v1/chat/completions", b"/3"]


def test_a_pipeline_whose_answers_go_unread_is_held_back(stage):
    stage.start(ready=False)
    client, request = stage.client(), get("/health", "X-Padding: " + "x" * 100)
    with stage.bounded_memory():
        count = client.send_until_blocked(request * 1000) // len(request)
    one = stage.client(get("/health")).finish().rest()
    assert client.read(count * len(one)) == count * one


def test_a_long_pipeline_takes_turns_with_other_clients(stage):
    stage.start({"queue": 1}, ready=False)
    stage.client(get())
    stage.gateway.wait_for("a", waiting=1)
    greedy, other = stage.client(get("/health")), stage.client(get("/health"))
    assert greedy.receive().status == other.receive().status == 200
    with unnoticed(stage.machine):
        greedy.send(get() * 100)
        other.send(get("/metrics"))
    assert b'code="429"} 100' not in other.receive().body
    assert [greedy.receive().status for _ in range(100)] == [429] * 100


def test_messages_may_come_a_byte_at_a_time(stage):
    stage.start()
    client = stage.client()
    body = b'5;x=y\r\n{"mod\r\n8\r\nel":"a"}\r\n0\r\nX-Trailer: 1\r\n\r\n'
    for byte in post(None, "Transfer-Encoding: chunked") + body:
        client.send(bytes([byte]))
        time.sleep(0.001)
    server = stage.accept()
    seen = server.receive()
    assert (seen.body, seen["Content-Length"], seen["X-Trailer"]) == (b'{"model":"a"}', "13", None)
    for byte in CHUNKED + body:
        server.send(bytes([byte]))
        time.sleep(0.001)
    assert client.receive().body == seen.body


def test_line_breaks_between_requests_begin_none(stage):
    stage.start()
    client = stage.client(b"\r\n" + post({"model": "a"}) + b"\r\n")
    stage.serve()
    assert client.receive().status == 200
    stalled = stage.client(b"GET /")
    stage.reload(client_timeout="1ms")
    assert stalled.receive().status == 408
    assert client.send(get("/health")).receive().status == 200


def test_a_client_of_http_1_0_gets_no_chunks(stage):
    stage.start()
    client = stage.client(b"GET /upstream/a/ HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    assert stage.serve()["Host"] == "localhost"
    assert client.receive()["Connection"] == "keep-alive"
    client.send(b"GET /upstream/a/ HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    stage.serve(CHUNKED + chunk(b"one") + chunk(b"two") + chunk(b""))
    head = client.head()
    assert (head["Connection"], head["Transfer-Encoding"], client.rest()) == ("close", None, b"onetwo")
    assert stage.client(b"GET /health HTTP/1.0\r\n\r\n").rest().endswith(b'{"status":"ok"}\n')


def test_nothing_after_a_request_to_close_is_served(stage):
    stage.start()
    client = stage.client(get("/upstream/a/", "Connection: close") + get())
    stage.serve()
    assert (client.receive()["Connection"], client.rest()) == ("close", b"")
    assert not stage.has_caller()


def test_an_answer_that_ends_with_its_connection_leaves_the_clients_open(stage):
    stage.start()
    client, server = stage.begin(get())
    server.send(b"HTTP/1.0 200\r\n\r\nall of it").close()
    got = client.receive()
    assert (got.status, got.body) == (200, b"all of it")
    assert client.send(get("/health")).receive().status == 200


def test_answers_that_have_no_body_are_not_waited_on(stage):
    stage.start()
    client = stage.client()
    for method, status, field, length in [
        ("HEAD", "200 OK", "Content-Length: 10", "10"),
        ("HEAD", "200 OK", "Transfer-Encoding: chunked", None),
        ("HEAD", "200 OK", "X-None: 1", None),
        ("GET", "204 No Content", "Content-Length: 0", None),
        ("GET", "204 No Content", "X-None: 1", None),
        ("GET", "304 Not Modified", "Content-Length: 10", "10"),
        ("GET", "304 Not Modified", "Transfer-Encoding: chunked", None),
    ]:
        server = client.send(get(method=method)) and stage.accept()
        server.receive()
        server.send(answer(None, field, "Connection: close", status=status))
        head = client.head()
        assert (head.first, head["Content-Length"], head["Transfer-Encoding"]) == (f"HTTP/1.1 {status}", length, None)
    for path, status in (("/v1/models", 200), ("/nothing", 404)):
        head = client.send(get(path, method="HEAD")).head()
        assert head.status == status and int(head["Content-Length"]) > 0
    assert client.finish().rest() == b""


def test_interim_answers_are_skipped(stage):
    stage.start()
    client, server = stage.begin(get())
    server.send(answer(None, status="100 Continue") + answer(None, "Link: </x>", status="103 Early Hints") + answer())
    got = client.receive()
    assert (got.status, got["Link"], got.body) == (200, None, b"fine")


def test_a_client_that_expects_a_100_gets_it_or_its_refusal(stage):
    stage.start(max_body="1M")
    client = stage.client(post(None, "Expect: 100-continue", "Content-Length: 13"))
    assert client.head().status == 100
    client.send(b'{"model":"a"}')
    assert stage.serve()["Expect"] is None
    assert client.receive().status == 200
    for path, size, status in (("/v1/x", 2 * MIB, 413), ("/upstream/b/", 1, 404)):
        got = stage.ask(post(None, "Expect: 100-continue", f"Content-Length: {size}", path=path))
        assert (got.status, got["Connection"]) == (status, "close")


def test_an_absolute_target_is_taken_by_its_path(stage):
    stage.start()
    assert stage.forwarded(get("http://gateway/upstream/a/x?y")).target == "/x?y"
    assert stage.ask(get("http://gateway?y")).json == {"status": "ok"}


def test_a_client_that_has_finished_sending_is_still_answered(stage):
    stage.start()
    client = stage.client(get("/upstream/a/1") + get("/upstream/a/2")).finish()
    for body in (b"1", b"2"):
        stage.serve(answer(body))
        assert client.receive().body == body
    assert client.rest() == b""


def test_a_client_may_finish_sending_in_the_middle_of_its_answer(stage):
    stage.start()
    for first, last in ((EVENTS + chunk(b"one"), chunk(b"two") + chunk(b"")), (answer(b"onetwo")[:-3], b"two")):
        client, server = stage.begin(get())
        server.send(first.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
        assert client.input.peek()
        client.finish()
        assert stage.ask(get("/health")).status == 200
        server.send(last)
        assert (client.receive().body, client.rest()) == (b"onetwo", b"")


def test_a_slow_reader_slows_its_server(stage):
    stage.start()
    client, server = stage.begin(get())
    block = bytes(range(256)) * 4096
    with stage.bounded_memory():
        server.send(answer(None, f"Content-Length: {200 * MIB}"))
        sent = server.send_until_blocked(block)
        assert sent < 100 * MIB
        stage.gateway.later(server.send_blocks, block, 200, sent)
        assert client.head().status == 200
        assert all(piece == block for piece in client.pieces(200 * MIB))


def test_offers_to_upgrade_an_ordinary_request_are_ignored(stage):
    stage.start()
    for request in (
        get("/upstream/a/", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AA"),
        get("/upstream/a/", "Connection: upgrade", "Upgrade:"),
        post({"model": "a"}, "Connection: Upgrade", "Upgrade: websocket"),
        message("GET /upstream/a/ HTTP/1.0", ["Connection: Upgrade", "Upgrade: websocket"], None),
    ):
        seen = stage.forwarded(request)
        assert (seen["Connection"], seen["Upgrade"], seen["HTTP2-Settings"]) == (None, None, None)
