"""What the gateway refuses, and with which words."""

import resource
import time

import pytest
from machine import MIB
from processes import wait_until
from stage import answer, chunk, get, post

POST = b"POST /upstream/a/ HTTP/1.1\r\nHost: gateway\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"

MALFORMED = {
    "not HTTP": b"\x16\x03\x01\x02\x00\x01\x00",
    "HTTP/2": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "HTTP/0.9": b"GET /upstream/a/\r\n\r\n",
    "another version": b"GET /upstream/a/ HTTP/2.0\r\nHost: gateway\r\n\r\n",
    "an unknown method": get(method="FETCH"),
    "CONNECT": get("gateway:80", method="CONNECT"),
    "no path": get("*", "Connection: close", method="OPTIONS"),
    "another scheme": get("ftp://gateway/upstream/a/", "Connection: close"),
    "a space in the target": get("/upstream/a/x y"),
    "a tab in the target": get("/upstream/a/x\ty"),
    "a zero in the target": get("/upstream/a/x\0y"),
    "no Host": b"GET /upstream/a/ HTTP/1.1\r\n\r\n",
    "two Hosts": get("/upstream/a/", "Host: other"),
    "bare line feeds": b"GET /upstream/a/ HTTP/1.1\nHost: gateway\n\n",
    "one bare line feed": POST + b"X: 1\nContent-Length: 0\r\n\r\n",
    "a bare line feed at the end": POST + b"\n",
    "a bare carriage return": POST + b"X: 1\rContent-Length: 0\r\n\r\n",
    "a folded field": POST + b"X: 1\r\n 2\r\n\r\n",
    "a space before the colon": POST + b"Content-Length : 0\r\n\r\n",
    "no colon": POST + b"X\r\n\r\n",
    "no name": POST + b": 1\r\n\r\n",
    "a zero in a value": POST + b"X: 1\x002\r\n\r\n",
    "an empty length": POST + b"Content-Length:\r\n\r\n",
    "a negative length": POST + b"Content-Length: -1\r\n\r\n",
    "a signed length": POST + b"Content-Length: +1\r\n\r\nx",
    "a hexadecimal length": POST + b"Content-Length: 0x1\r\n\r\nx",
    "a list of lengths": POST + b"Content-Length: 1, 1\r\n\r\nx",
    "a space in the length": POST + b"Content-Length: 0 1\r\n\r\nx",
    "a length beyond 64 bits": POST + b"Content-Length: 18446744073709551617\r\n\r\nx",
    "two lengths": POST + b"Content-Length: 1\r\nContent-Length: 1\r\n\r\nx",
    "a length and then chunks": POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "chunks and then a length": POST + b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
    "chunked twice": POST + b"Transfer-Encoding: chunked\r\n" * 2 + b"\r\n0\r\n\r\n",
    "another coding": POST + b"Transfer-Encoding: identity\r\n\r\n",
    "an empty coding": POST + b"Transfer-Encoding:\r\n\r\n",
    "a coding before chunked": POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    "a coding like chunked": POST + b"Transfer-Encoding: chunkedx\r\n\r\n0\r\n\r\n",
    "chunks in HTTP/1.0": CHUNKED.replace(b"1.1", b"1.0") + b"0\r\n\r\n",
    "a chunk with no size": CHUNKED + b"\r\nx\r\n0\r\n\r\n",
    "a chunk size beyond 64 bits": CHUNKED + b"10000000000000001\r\nx\r\n0\r\n\r\n",
    "a chunk longer than it says": CHUNKED + b"1\r\nxyz0\r\n\r\n",
    "a bare line feed after a chunk's size": CHUNKED + b"1\nx\r\n0\r\n\r\n",
    "a bare carriage return after a chunk's size": CHUNKED + b"1\r x\r\n0\r\n\r\n",
    "a bare line feed in a chunk's extension": CHUNKED + b"1;a\nb\r\nx\r\n0\r\n\r\n",
    "a bare line feed in a chunk's quoted extension": CHUNKED + b'1;a="\n"\r\nx\r\n0\r\n\r\n',
    "a bare line feed after a trailer": CHUNKED + b"0\r\nX: 1\n\r\n",
    "a bare line feed for the last line": CHUNKED + b"0\r\n\n",
}


def test_malformed_and_ambiguous_requests_get_400_and_end_their_connection(stage):
    stage.start()
    passed = []
    for what, request in MALFORMED.items():
        client = stage.client(request + get("/health")).finish()
        if wait_until(lambda client=client: client.has_input() or stage.has_caller(), what) and stage.has_caller():
            passed.append(what)
            stage.serve()
            continue
        got = client.receive()
        assert (got.status, got.json["error"]["type"]) == (400, "invalid_request_error"), what
        assert (got["Connection"], client.rest()) == ("close", b""), what
    assert not passed


def test_a_request_that_breaks_off_is_not_forwarded(stage):
    stage.start()
    for request in (b"GE", POST, POST + b"Content-Length: 2\r\n\r\nx", CHUNKED + chunk(b"x")):
        assert stage.client(request).finish().receive().error == "the request breaks off"
    assert not stage.has_caller()


def test_a_head_that_is_too_large_gets_431(stage):
    stage.start()
    fields = [f"X-{index}: 1" for index in range(200)]
    assert len(stage.forwarded(get("/upstream/a/", *fields[1:])).fields) == 201
    assert len(stage.forwarded(get("/upstream/a/", "X: " + "x" * 65000))["X"]) == 65000
    for request, cause in [
        (get("/upstream/a/", *fields), "200 fields"),
        (get("/upstream/a/", "X: " + "x" * 66000), "64 KiB"),
        (get("/upstream/a/" + "x" * 66000), "64 KiB"),
        (get("/upstream/a/", "Connection: " + "x," * 1000), "Connection"),
        (CHUNKED + b"0\r\nX: " + b"x" * 66000, "64 KiB"),
    ]:
        got = stage.ask(request)
        assert got.status == 431 and cause in got.error


def test_a_body_above_max_body_gets_413_though_its_client_sends_on(stage):
    stage.start(max_body="2M")
    assert len(stage.forwarded(post(bytes(2 * MIB), path="/upstream/a/")).body) == 2 * MIB
    for request in (post(bytes(32 * MIB)), CHUNKED + chunk(bytes(32 * MIB)), CHUNKED + chunk(bytes(2 * MIB + 1))):
        got = stage.ask(request)
        assert got.status == 413 and "max_body" in got.error
    assert not stage.has_caller()


def test_a_body_that_the_disk_cannot_hold_is_refused_before_it_is_sent(stage):
    stage.start(ready=False, max_body="1024T")
    got = stage.ask(post(None, f"Content-Length: {1 << 50}"))
    assert got.status == 413 and "spool_dir" in got.error


def test_a_body_that_cannot_be_spooled_gets_500_and_small_ones_are_still_served(stage):
    spool = stage.machine.folder / "spool"
    spool.mkdir()
    stage.start(spool_dir=str(spool))
    spool.rmdir()
    large = bytes(2 * MIB)
    for request in (post(large), CHUNKED + chunk(large)):
        got = stage.ask(request)
        assert (got.status, got.error) == (500, "cannot keep a large body in spool_dir: No such file or directory")
    assert stage.forwarded(post({"model": "a"})).json == {"model": "a"}
    spool.mkdir()
    assert stage.forwarded(post(large, path="/upstream/a/")).body == large


def test_slow_clients_time_out_and_wake_nothing(stage):
    stage.start(ready=False)
    silent, stalled = stage.client(), stage.client(POST + b"Content-Length: 2\r\n\r\nx")
    dripping = [stage.client(POST + b"X: "), stage.client(POST + b"Content-Length: 1000000\r\n\r\n")]
    stage.reload(client_timeout="300ms")
    wait_until(lambda: all([client.send(b"x").has_input() for client in dripping]), "both to be refused")
    for client in (stalled, *dripping):
        got = client.receive()
        assert (got.status, got.error, client.rest()) == (408, "the request has come too slowly", b"")
    assert silent.rest() == b""
    assert not stage.ports()


def test_an_upload_may_outlast_the_timeout_while_it_progresses(stage):
    stage.start(client_timeout="1s")
    client = stage.client(CHUNKED)
    for _ in range(30):
        client.send(chunk(bytes(1024)))
        time.sleep(0.04)
    client.send(chunk(b""))
    assert len(stage.serve().body) == 30 * 1024


@pytest.mark.parametrize("version", [b"1.1", b"1.0"])
def test_a_client_that_reads_nothing_is_cut_off(stage, version):
    stage.start()
    client, server = stage.begin(get().replace(b"1.1", version))
    stage.reload(client_timeout="100ms")
    server.send(answer(None))
    with pytest.raises(ConnectionError):
        server.send_blocks(bytes(MIB), 1024)
    client.expect_reset()
    assert stage.counted(499) == 1


def test_a_burst_beyond_the_queue_gets_429_and_the_rest_is_served_in_order(stage):
    stage.start({"concurrency": 1, "queue": 3})
    first, server = stage.begin(get())
    waiting = []
    for index in range(3):
        waiting.append(stage.client(get(f"/upstream/a/{index}")))
        stage.gateway.wait_for("a", waiting=index + 1, in_flight=1)
    for _ in range(20):
        got = stage.ask(post({"model": "a"}))
        assert (got.status, got.error) == (429, "a has 3 requests waiting, which is its queue")
        assert 1 <= int(got["Retry-After"]) <= 60
    assert not stage.has_caller()
    server.send(answer(b"", "Connection: close"))
    assert [stage.serve().target for _ in waiting] == ["/0", "/1", "/2"]
    assert [client.receive().status for client in (first, *waiting)] == [200] * 4
    assert (stage.counted(429), stage.counted(200)) == (20, 4)


def test_a_request_that_has_waited_too_long_gets_503_with_the_reason(stage):
    stage.start({"concurrency": 1, "queue_timeout": "300ms"}, ready=False)
    got = stage.ask(get())
    assert (got.status, got["Retry-After"]) == (503, "1")
    assert "queue_timeout: a has not started" in got.error
    stage.listen()
    stage.gateway.wait_for("a", state="running")
    stage.begin(get())
    assert "queue_timeout: a is busy with others" in stage.ask(get()).error


def test_a_silent_server_gets_its_client_504(stage):
    stage.start({"response_timeout": "200ms"})
    client, server = stage.begin(get())
    got = client.receive()
    assert got.status == 504 and "response_timeout" in got.error
    assert server.rest() == b""


def test_a_slow_reader_is_not_taken_for_a_silent_server(stage):
    stage.start()
    client, server = stage.begin(get())
    sent = server.send(answer(None)).send_until_blocked(bytes(MIB))
    stage.reload({"response_timeout": "200ms"})
    assert stage.begin(get())[0].receive().status == 504
    stage.reload()
    server.close()
    assert len(client.receive().body) == sent


def start_with_descriptors(stage, count):
    stage.start(ready=False)
    resource.prlimit(stage.machine.daemon.pid, resource.RLIMIT_NOFILE, (count, count))
    stage.reload()


def test_idle_connections_give_way_when_descriptors_run_short(stage):
    start_with_descriptors(stage, 256)
    clients = []
    for _ in range(300):
        clients.append(stage.client(get("/health")))
        assert clients[-1].receive().status == 200
    assert clients[0].rest() == b""
    clients[-1].send(get())
    stage.listen()
    stage.serve()
    assert clients[-1].receive().status == 200


def test_busy_connections_are_told_to_make_way_when_descriptors_run_short(stage):
    start_with_descriptors(stage, 256)
    clients = [stage.client(get("/health")[:-2]) for _ in range(200)]
    wait_until(lambda: len(stage.files("socket:")) >= 144, "the gateway to be full")
    got = [client.send(b"\r\n").receive() for client in clients[:100]]
    assert any(each["Connection"] == "close" for each in got)
    for client in clients[:100]:
        client.close()
    assert clients[-1].send(b"\r\n").receive().status == 200


def test_requests_wait_when_descriptors_run_short(stage):
    start_with_descriptors(stage, 256)
    clients = [stage.client(get(f"/upstream/a/{index}", "Connection: close")).finish() for index in range(300)]
    stage.gateway.wait_for("a", waiting=lambda count: count > 140)
    stage.listen()
    stage.gateway.wait_for("a", waiting=lambda count: count > 50, in_flight=lambda count: count > 0)
    assert sorted(int(stage.serve().target[1:]) for _ in clients) == list(range(300))
    assert [client.receive().status for client in clients] == [200] * 300


def test_stalled_uploads_leave_descriptors_for_the_daemon(stage):
    start_with_descriptors(stage, 256)
    uploads = [stage.client(CHUNKED) for _ in range(130)]
    for upload in uploads:
        upload.send(chunk(bytes(MIB + 1)))
    wait_until(lambda: sum(upload.has_input() for upload in uploads) >= 20, "uploads to be refused")
    got = next(upload for upload in uploads if upload.has_input()).receive()
    assert (got.status, got["Retry-After"]) == (503, "1") and "descriptors" in got.error
    assert len(stage.files("")) < 220
