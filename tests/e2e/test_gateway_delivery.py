"""No request is dropped or sent twice, whatever its server or its client does."""

import contextlib
from collections import Counter
from pathlib import Path

import pytest
from machine import MIB
from processes import kill, wait_until
from stage import EVENTS, answer, chunk, get, post, unnoticed


def kept_connection(stage):
    client, server = stage.begin(get())
    server.send(answer())
    assert client.receive().status == 200
    return client, server


def test_a_request_that_crosses_the_close_of_a_kept_connection_is_sent_on_another(stage):
    stage.start()
    client, server = kept_connection(stage)
    with unnoticed(stage.machine):
        client.send(post({"model": "a", "n": 2}))
        server.close()
    assert stage.serve().json["n"] == 2
    assert client.receive().status == 200
    assert not stage.has_caller()


@pytest.mark.parametrize("ending", ["close", "reset"])
def test_a_request_that_its_server_has_read_is_not_sent_again(stage, ending):
    stage.start()
    client, server = kept_connection(stage)
    client.send(get())
    # On a busy machine, the gateway may have given the connection up by now.
    server = server if server.input.peek() else stage.accept()
    server.receive()
    getattr(server, ending)()
    got = client.receive()
    assert got.status == 502 and "may have acted on the request" in got.error
    assert not stage.has_caller()
    assert stage.forwarded(get("/upstream/a/next")).target == "/next"


def test_a_server_that_closes_after_each_answer_without_saying_so_gets_no_request_twice(stage):
    stage.start()
    seen = Counter()

    def serve():
        while "/end" not in seen:
            with contextlib.closing(stage.accept()) as server:
                seen[server.receive().target] += 1
                server.send(answer())

    def ask(first):
        client = stage.client()
        return {f"/{n}": client.send(get(f"/upstream/a/{n}")).receive().status for n in range(first, first + 50)}

    serving = stage.gateway.later(serve)
    statuses = {
        path: status for part in stage.gateway.pool.map(ask, (0, 50, 100, 150)) for path, status in part.items()
    }
    assert stage.ask(get("/upstream/a/end")).status == 200
    serving.result()
    assert seen == Counter(["/end", *(path for path, status in statuses.items() if status == 200)])
    # Those that were on their way when the gateway learnt of the habit.
    assert list(statuses.values()).count(502) <= 4


def test_a_request_waits_while_its_server_refuses_connections(stage):
    stage.start()
    stage.listeners["a"].close()
    client = stage.client(post({"model": "a"}))
    stage.gateway.wait_for("a", waiting=1)
    stage.listen(probed=False)
    assert stage.serve().json == {"model": "a"}
    assert client.receive().status == 200


def unanswered_connects(port):
    """Their local addresses."""
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    return {local for _, local, remote, state, *_ in rows if remote.endswith(f":{port:04X}") and state == "02"}


def test_a_burst_waits_in_the_queue_for_a_short_backlog_and_not_for_the_kernels_retries(stage):
    stage.start()
    stage.listeners["a"].listen(1)
    clients = []
    for index in range(8):
        clients.append(stage.client(post(b"%d" % index * 100_000, path="/upstream/a/")))
        stage.gateway.wait_for("a", load=index + 1)
    # Linux lets one more in than it is told to.
    stage.gateway.wait_for("a", in_flight=3, waiting=5)
    attempts = set()
    wait_until(lambda: attempts.update(unanswered_connects(stage.ports()["a"])) or len(attempts) > 2, "new attempts")
    assert [stage.serve().body for _ in clients] == [b"%d" % index * 100_000 for index in range(8)]
    assert [client.receive().status for client in clients] == [200] * 8
    assert not stage.has_caller()


def test_a_cold_start_is_labelled_with_its_wait(stage):
    stage.start(ready=False)
    client = stage.client(get())
    waited = stage.gateway.wait_for("a", oldest_wait_seconds=lambda seconds: seconds > 0.05)["oldest_wait_seconds"]
    stage.listen()
    stage.serve()
    got = client.receive()
    assert got["X-Gpudoze-Woke-From"] == "stopped"
    assert float(got["X-Gpudoze-Wake-Ms"]) >= 1000 * waited
    got = stage.exchange(get())[1]
    assert (got["X-Gpudoze-Woke-From"], got["X-Gpudoze-Wake-Ms"]) == (None, None)


def test_the_first_request_does_not_risk_the_connection_of_the_readiness_probe(stage):
    stage.start(ready=False)
    stage.reload({"ready": "/ready"})
    client = stage.client(get())
    stage.listen(probed=False)
    probe = stage.accept()
    assert probe.receive().target == "/ready"
    assert probe.send(answer()).input.read(1) == b""
    stage.serve()
    assert client.receive().status == 200


def test_a_crash_fails_the_request_in_flight_and_spares_those_that_wait(gateway):
    gateway.start({"a": gateway.model(concurrency=1)})
    first = gateway.later(gateway.post, "a", gate="never", n=0)
    [request] = gateway.wait_for_journal("request")
    others = [gateway.later(gateway.ask, "a", n=n) for n in (1, 2, 3)]
    gateway.wait_for("a", waiting=3)
    with unnoticed(gateway.machine):
        kill(request["pid"])
    assert first.result().status == 502
    assert [other.result()["asked"]["n"] for other in others] == [1, 2, 3]
    assert sorted(entry["asked"]["n"] for entry in gateway.journal("request")) == [0, 1, 2, 3]


def test_garbage_from_a_server_is_502(stage):
    stage.start()
    client = stage.client()
    for garbage in (
        b"SSH-2.0-OpenSSH\r\n",
        b"\0" * 100,
        b"HTTP/1.1 200 OK\r\nContent-",
        b"HTTP/1.1 100 Continue\r\n\r\n",
        answer(status="2000 OK"),
        answer(b"x", "Content-Length: 2"),
        answer(b"x", "Transfer-Encoding: chunked"),
        answer(b"x", "Bad Name: 1"),
        answer(b"x", "X: " + "x" * 70_000),
        answer(None, "Transfer-Encoding: gzip, chunked") + chunk(b"x") + chunk(b""),
        answer(None, "Transfer-Encoding: chunked") + b"xyz\r\n",
        answer(None, "Connection: Upgrade", "Upgrade: websocket", status="101 Switching Protocols"),
    ):
        server = client.send(get()) and stage.accept()
        server.receive()
        server.send(garbage).close()
        got = client.receive()
        assert got.status == 502 and got.error.startswith("a "), garbage
    assert not stage.has_caller()


def test_what_a_server_sends_unasked_reaches_nobody(stage):
    stage.start()
    for at_once in (True, False):
        client, server = stage.begin(get())
        server.send(answer() + answer(b"unasked") * at_once)
        assert client.receive().body == b"fine"
        server.send(answer(b"unasked") * (not at_once))
        with contextlib.suppress(ConnectionResetError):
            assert server.rest() == b""
        assert stage.exchange(get())[1].body == b"fine"


def test_a_connection_that_a_careless_server_may_have_left_out_of_step_is_not_shared(stage):
    stage.start({"concurrency": 1})
    for request, reply in [
        (get(method="HEAD"), answer(None, "Content-Length: 4")),
        (get("/upstream/a/", "Content-Length: 4") + b"body", answer()),
        (post(b"body", path="/upstream/a/"), answer(b"", "Location: x", status="307 Elsewhere")),
    ]:
        server = stage.begin(request)[1]
        other = stage.client(get())
        stage.gateway.wait_for("a", waiting=1)
        assert server.send(reply).input.read(1) == b""
        stage.serve()
        assert other.receive().status == 200


def test_an_answer_that_breaks_off_does_not_look_whole(stage):
    stage.start()
    for start, arrives in ((answer(b"0123456789")[:-5], b"01234"), (EVENTS + chunk(b"one"), chunk(b"one"))):
        client, server = stage.begin(get())
        server.send(start).close()
        assert (client.head().status, client.rest()) == (200, arrives)
    client, server = stage.begin(get())
    server.send(answer(None) + b"one")
    assert (client.head().status, client.chunk()) == (200, b"one")
    server.reset()
    assert client.rest() == b""
    client, server = stage.begin(b"GET /upstream/a/ HTTP/1.0\r\n\r\n")
    server.send(EVENTS + chunk(b"one")).close()
    client.expect_reset()
    client, server = stage.begin(get())
    server.send(EVENTS)
    assert client.head().status == 200
    assert client.finish().read(1) == b"0"
    server.close()
    client.expect_reset()
    assert (stage.counted(502), stage.counted(200)) == (5, 0)


def test_a_server_may_refuse_a_large_body_without_reading_it(stage):
    stage.start()
    client, server = stage.client(post(bytes(32 * MIB), path="/upstream/a/")), stage.accept()
    server.head()
    server.send(answer(b"too much", status="413 Too Large")).close()
    got = client.receive()
    assert (got.status, got.body) == (413, b"too much")
    assert not stage.has_caller()


@pytest.mark.parametrize("ending", ["close", "reset"])
def test_a_client_that_hangs_up_leaves_the_queue(stage, ending):
    stage.start(ready=False)
    leaver, stayer = stage.client(get("/upstream/a/leaver")), stage.client(get("/upstream/a/stayer"))
    stage.gateway.wait_for("a", waiting=2)
    getattr(leaver, ending)()
    stage.gateway.wait_for("a", waiting=1)
    stage.listen()
    assert stage.serve().target == "/stayer"
    assert stayer.receive().status == 200
    assert (stage.counted(499), stage.has_caller()) == (1, False)


def test_a_client_that_hangs_up_has_its_silent_servers_connection_closed(stage):
    stage.start()
    for events in (None, [], [b"data: 1\n\n"]):
        client, server = stage.begin(post({"model": "a", "stream": True}))
        if events is not None:
            server.send(EVENTS + b"".join(map(chunk, events)))
            assert (client.head().status, [client.chunk() for _ in events]) == (200, events)
        client.close()
        assert server.rest() == b""
    assert (stage.counted(499), stage.gateway.service("a")["in_flight"]) == (3, 0)
