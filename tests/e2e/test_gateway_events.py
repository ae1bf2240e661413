"""Server-sent events, and the pings that keep a waiting stream open."""

import itertools
import json

import pytest
from machine import MIB
from stage import EVENTS, answer, chunk, post

STREAM = post({"model": "a", "stream": True})
PING = b": waiting\n\n"


def pinged(client):
    head = client.head()
    assert (head.status, head["Content-Type"], head["X-Accel-Buffering"]) == (200, "text/event-stream", "no")
    assert client.chunk() == PING
    return client


def after_pings(client):
    """Up to the orderly end of the answer."""
    return b"".join(itertools.dropwhile(PING.__eq__, iter(client.chunk, b"")))


def error_event(client):
    kind, data, *end = after_pings(client).split(b"\n")
    assert (kind, end) == (b"event: error", [b"", b""])
    return json.loads(data.removeprefix(b"data: "))["error"]


def test_each_event_arrives_before_the_next_is_sent(stage):
    stage.start()
    client, server = stage.begin(STREAM)
    server.send(EVENTS.replace(b"\r\n", b"\r\nX-Accel-Buffering: yes\r\n", 1))
    assert client.head()["X-Accel-Buffering"] == "no"
    for event in (*(b"data: %d\n\n" % index for index in range(20)), b""):
        server.send(chunk(event))
        assert client.chunk() == event


@pytest.mark.parametrize(
    "request_",
    [STREAM, post({"text": "x" * 2 * MIB, "stream": True}, path="/upstream/a/v1/messages")],
    ids=["by model", "by prefix"],
)
def test_a_stream_is_pinged_until_its_first_event(stage, request_):
    stage.start(ready=False, ping_after="50ms")
    client = pinged(stage.client(request_))
    assert client.chunk() == PING
    stage.listen()
    server = stage.accept()
    assert server.receive().json["stream"]
    assert client.chunk() == PING
    server.send(EVENTS + chunk(b"data: ha"))
    assert next(piece for piece in iter(client.chunk, b"") if piece != PING) == b"data: ha"
    # By the time that another is pinged twice, this one would have been.
    assert pinged(stage.client(STREAM)).chunk() == PING
    server.send(chunk(b"lf\n\n") + chunk(b""))
    assert list(iter(client.chunk, b"")) == [b"lf\n\n"]


def test_only_requests_that_expect_events_are_pinged(stage):
    stage.start(ready=False, ping_after="50ms")
    others = [
        stage.client(post({"model": "a"} | body, path=path))
        for path, body in [
            ("/v1/chat/completions", {"stream": False}),
            ("/v1/chat/completions", {"options": {"stream": True}}),
            ("/upstream/a/v1/chat/completions", {}),
            ("/api/chat", {"stream": True}),
            ("/v1/audio/speech", {"stream": True}),
        ]
    ]
    others.append(stage.client(STREAM.replace(b"POST", b"HEAD")))
    stage.gateway.wait_for("a", waiting=len(others))
    assert pinged(stage.client(STREAM)).chunk() == PING
    assert not any(client.has_input() for client in others)


def test_the_gateways_own_error_after_a_ping_is_an_event(stage):
    stage.start(ready=False, ping_after="1ms")
    client = pinged(stage.client(STREAM))
    stage.reload({"queue_timeout": "1ms"})
    error = error_event(client)
    assert (error["code"], error["type"]) == (503, "overloaded_error") and "queue_timeout" in error["message"]
    assert (stage.counted(503), stage.counted(200)) == (1, 0)


def test_a_servers_error_after_a_ping_is_an_event(stage):
    stage.start(ping_after="1ms")
    client = stage.client()
    for reply, message in [
        (answer(b'{\r\n"error": {"message": "too long"}\n}', status="400 Bad Request"), "too long"),
        (answer(b"it\nbroke", status="500 Oops"), "it\nbroke"),
        (b"", "a closed the connection without an answer, and may have acted on the request"),
        (EVENTS, "a broke off its answer"),
    ]:
        server = pinged(client.send(STREAM)) and stage.accept()
        server.receive()
        server.send(reply).close()
        assert error_event(client)["message"] == message
    assert [stage.counted(code) for code in (200, 400, 500, 502)] == [0, 1, 1, 2]


def test_a_whole_answer_after_a_ping_is_one_event(stage):
    stage.start(ping_after="1ms")
    client = pinged(stage.client(STREAM))
    stage.serve(answer(b'{"text":\n"all"}', "Content-Type: application/json"))
    assert after_pings(client) == b'data: {"text": "all"}\n\n'


def test_an_answer_that_may_follow_a_ping_is_not_asked_for_compressed(stage):
    stage.start()
    for path, passed in (("/upstream/a/v1/messages", None), ("/upstream/a/page", "gzip")):
        seen = stage.forwarded(post({"stream": True}, "Accept-Encoding: gzip", path=path))
        assert seen["Accept-Encoding"] == passed
