"""API keys, the origins of web pages, and TLS."""

import base64
import ctypes
import random
import secrets
import shutil
import socket
import ssl
import subprocess

import pytest
from machine import MIB
from serving import free_port
from stage import UPGRADE, answer, get, post


def basic(text):
    return "Authorization: Basic " + base64.b64encode(text.encode()).decode()


def test_a_key_is_taken_in_three_ways_and_not_passed_on(stage):
    stage.start(api_keys=["one", "t:wo"])
    for fields in (
        ["Authorization: Bearer one"],
        ["authorization: bearer t:wo"],
        ["X-Api-Key: one", "Authorization: Bearer wrong"],
        [basic(":one")],
        [basic("anyone:t:wo")],
    ):
        seen = stage.forwarded(post({"model": "a"}, *fields))
        assert (seen["Authorization"], seen["X-Api-Key"]) == (None, None)


def test_without_a_key_nothing_is_told_or_woken(stage):
    port = free_port()
    stage.start({"listen": port}, ready=False, api_keys=["secret"])
    wrong = ["Authorization: Bearer secre", "Authorization: Bearer secrets", "Authorization: Bearer", "X-Api-Key:"]
    wrong += ["Authorization: secret", basic("secret"), basic("secret:"), "Authorization: Basic !"]
    paths = ["/v1/models", "/v1/models/a", "/services", "/metrics", "/props?model=a", "/upstream/b/", "/upstream/a/"]
    for request, where in [
        *((post({"model": "a"}, field), None) for field in wrong),
        *((get(path), None) for path in (*paths, "/upstream/a/metrics")),
        (get("/upstream/a/", *UPGRADE), None),
        (post(None, "Content-Length: 1000000", "Expect: 100-continue"), None),
        (get("/"), port),
    ]:
        got = stage.ask(request, where)
        assert (got.status, got["WWW-Authenticate"]) == (401, 'Basic realm="gpudoze"'), request
        assert got.json["error"]["type"] == "authentication_error"
    assert stage.ask(get("/health")).status == 200
    assert not stage.ports()


def test_a_probe_needs_no_key_and_without_one_is_not_forwarded(stage):
    stage.start(api_keys=["secret"])
    stage.begin(get("/upstream/a/", "X-Api-Key: secret"))
    for request in (get("/upstream/a/health"), get("/upstream/a/private", "User-Agent: kube-probe/1")):
        assert stage.ask(request).json == {"status": "ok", "state": "running"}
    assert not stage.has_caller()


def test_a_reload_changes_the_keys_for_open_connections_too(stage):
    stage.start(ready=False, api_keys=["old"])
    client = stage.client()
    assert client.send(get("/models", "X-Api-Key: old")).receive().status == 200
    stage.reload(api_keys=["new"])
    assert [client.send(get("/models", f"X-Api-Key: {key}")).receive().status for key in ("old", "new")] == [401, 200]


def test_a_key_is_not_passed_on_by_a_request_that_outwaits_the_need_for_keys(stage):
    stage.start(ready=False, api_keys=["secret"])
    stage.client(get("/upstream/a/", "X-Api-Key: secret"))
    stage.gateway.wait_for("a", waiting=1)
    stage.reload()
    stage.listen()
    assert stage.serve()["X-Api-Key"] is None


CLAIMS = {
    "X-Forwarded-For": "198.51.100.1",
    "X-Forwarded-Proto": "https",
    "X-Real-IP": "198.51.100.1",
    "Forwarded": "for=198.51.100.1",
}


def claims_seen(stage, client):
    client.send(get("/upstream/a/", *map(": ".join, CLAIMS.items())))
    seen = stage.serve()
    return {name: seen[name] for name in CLAIMS if seen[name]}


@pytest.fixture
def second_address():
    """Moves the test to a network of its own, which has an address that is not loopback's."""
    libc, new_network = ctypes.CDLL(None), 0x40000000
    with open("/proc/thread-self/ns/net") as home:
        if not shutil.which("ip") or libc.unshare(new_network) < 0:
            pytest.skip("needs the ip command, and the right to make a network namespace")
        try:
            for command in ("ip link set lo up", "ip address add 192.0.2.1/32 dev lo"):
                subprocess.run(command.split(), check=True)
            yield "192.0.2.1"
        finally:
            assert libc.setns(home.fileno(), new_network) == 0


def test_only_a_proxy_on_loopback_is_believed_about_its_client(second_address, stage):
    stage.start()
    assert claims_seen(stage, stage.client()) == CLAIMS
    stranger = socket.create_connection(("127.0.0.1", stage.gateway.port), source_address=(second_address, 0))
    assert claims_seen(stage, stage.wire(stranger)) == {"X-Forwarded-For": second_address}


def from_page(stage, origin, host="gateway", *fields):
    got = stage.ask(get("/v1/models", f"Origin: {origin}", *fields).replace(b"gateway", host.encode(), 1))
    assert (got.status, got["Access-Control-Allow-Origin"]) in ((200, origin), (403, None))
    return got.status == 200


def test_only_some_pages_may_call(stage):
    stage.start(ready=False, origins=["https://chat.example.com"])
    for origin in (
        "http://localhost:3000",
        "http://127.0.0.1",
        "http://[::1]:1",
        "app://x",
        "https://chat.example.com",
    ):
        assert from_page(stage, origin), origin
    for origin in ("null", "", "http://localhost.example.com", "http://chat.example.com", "http://192.0.2.1"):
        assert not from_page(stage, origin), origin
    assert from_page(stage, "http://192.0.2.1:8080", "192.0.2.1:8080")
    assert not from_page(stage, "http://example.com:8080", "example.com:8080")
    for request in (post({"model": "a"}, "Origin: null"), get("/upstream/a/", *UPGRADE, "Origin: null")):
        assert "add it to 'origins'" in stage.ask(request).error
    assert not stage.ports()
    stage.reload(api_keys=["k"])
    assert from_page(stage, "http://example.com:8080", "example.com:8080", "X-Api-Key: k")
    stage.reload(origins=["*"])
    assert from_page(stage, "https://example.com")


def test_a_page_whose_name_has_been_pointed_here_reads_nothing(stage):
    def status(host, *fields):
        return stage.ask(get("/v1/models", *fields).replace(b"gateway", host.encode(), 1)).status

    browser = "Accept-Language: en"
    stage.start(ready=False, origins=["https://chat.example.com"])
    assert [status(host, browser) for host in ("example.com:8080", "localhost.example.com", "com.")] == [403] * 3
    for host in ("localhost:8080", "127.0.0.1:8080", "[::1]:8080", "chat.example.com"):
        assert status(host, browser) == 200, host
    assert status("example.com") == 200
    stage.reload(api_keys=["k"])
    assert status("example.com", browser, "X-Api-Key: k") == 200


def test_a_preflight_needs_no_key_and_a_page_can_read_every_answer(stage):
    stage.start(api_keys=["k"])
    origin = "Origin: http://localhost"
    asks = ["Access-Control-Request-Method: POST", "Access-Control-Request-Headers: x-api-key, content-type"]
    got = stage.ask(get("/v1/chat/completions", origin, *asks, method="OPTIONS"))
    assert (got.status, got["Access-Control-Allow-Methods"]) == (204, "POST")
    assert got["Access-Control-Allow-Headers"] == "x-api-key, content-type"
    assert not stage.has_caller()
    served = stage.exchange(get("/upstream/a/", origin, "X-Api-Key: k"), answer(b"", "Access-Control-Allow-Origin: *"))
    for each in (got, stage.ask(get("/upstream/a/", origin)), served[1]):
        assert (each["Access-Control-Allow-Origin"], each["Vary"]) == ("http://localhost", "Origin")


def certify(stage):
    """Makes a new certificate in place of any old one, and returns the settings for it."""
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    cert, key = stage.machine.folder / "cert.pem", stage.machine.folder / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=gateway -addext subjectAltName=DNS:gateway"
    subprocess.run([*command.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    return {"cert": str(cert), "key": str(key)}


def secure(stage, port=None, version=ssl.TLSVersion.TLSv1_3):
    """A client that trusts only the present certificate, and takes no end without TLS's own for orderly."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(stage.machine.folder / "cert.pem")
    context.maximum_version = version
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    return stage.wire(
        context.wrap_socket(stage.gateway.socket(port), server_hostname="gateway", suppress_ragged_eofs=False)
    )


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def test_tls_carries_pipelines_and_large_bodies_on_every_port(stage, version):
    port = free_port()
    stage.start({"listen": port}, tls=certify(stage))
    client = secure(stage, None, version).send(get("/health") + get("/upstream/a/", "Connection: close"))
    assert stage.serve()["X-Forwarded-Proto"] == "https"
    assert (client.receive().status, client.receive().body, client.rest()) == (200, b"fine", b"")
    block, length = random.Random(1).randbytes(MIB), f"Content-Length: {40 * MIB}"
    with stage.bounded_memory():
        client = secure(stage, port, version).send(post(None, length)).send_blocks(block, 40)
        server = stage.accept()
        server.head()
        assert all(piece == block for piece in server.pieces(40 * MIB))
        sent = server.send(answer(None, length)).send_until_blocked(block)
        stage.gateway.later(server.send_blocks, block, 40, sent)
        assert client.head().status == 200
        assert all(piece == block for piece in client.pieces(40 * MIB))


def test_tls_carries_a_websocket(stage):
    stage.start(tls=certify(stage))
    client, server = stage.switch(secure(stage))
    data = random.Random(1).randbytes(16 * MIB)
    sending = stage.gateway.later(client.send, data)
    assert server.read(len(data)) == data
    sending.result()
    stage.gateway.later(lambda: server.send(data).close())
    assert client.rest() == data


def test_a_tls_client_that_hangs_up_is_noticed(stage):
    stage.start(tls=certify(stage))
    client, server = secure(stage).send(get()), stage.accept()
    server.receive()
    client.close()
    assert server.rest() == b""


def test_a_tls_port_turns_away_what_is_not_tls(stage):
    tls = certify(stage)
    stage.start(ready=False, tls=tls)
    stalled = stage.client(b"\x16\x03\x01")
    assert stage.client(get()).rest().endswith(b"This port needs https://\n")
    stage.reload(tls=tls, client_timeout="1ms")
    assert stalled.rest() == b""


def test_a_reload_takes_a_new_certificate_and_keeps_the_old_over_a_broken_one(stage):
    stage.start(ready=False, tls=certify(stage))
    old = secure(stage)
    stage.reload(tls=certify(stage))
    (stage.machine.folder / "key.pem").write_text("nonsense")
    assert "key.pem" in stage.machine.refusal("reload")
    for client in (old, secure(stage)):
        assert client.send(get("/health")).receive().status == 200


def test_a_reload_may_move_a_port_between_all_addresses_and_one(stage):
    port, key = stage.gateway.port, secrets.token_hex()
    stage.start(ready=False, api_keys=[key], listen=f"0.0.0.0:{port}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        stage.machine.configure(**stage.gateway.settings({"a": stage.service(listen=taken.getsockname()[1])}))
        assert str(taken.getsockname()[1]) in stage.machine.refusal("reload")
    assert stage.ask(get("/models")).status == 401
    stage.reload()
    assert stage.ask(get("/models")).status == 200
