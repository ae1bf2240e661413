"""The `websockets` library on both sides of the gateway."""

import random
import sys
from pathlib import Path

import parts
import pytest
from machine import MIB
from processes import PATIENCE


@pytest.fixture
def connect(gateway):
    """Starts a service with these settings, and returns a connection to it."""
    client = parts.package("websockets.sync.client")
    cmd = [sys.executable, str(Path(__file__).with_name("websocket_server.py")), "${PORT}"]

    def connect(path, compression=None, ping_interval=0.02, **keys):
        gateway.start({"echo": {"cmd": cmd, "env": {"PYTHONPATH": str(parts.PACKAGES)}} | keys})
        options = {"ping_interval": ping_interval, "ping_timeout": None, "max_size": None, "open_timeout": PATIENCE}
        url = f"ws://127.0.0.1:{gateway.port}{path}"
        return client.connect(url, subprotocols=["echo"], compression=compression, proxy=None, **options)

    return connect


@pytest.mark.parametrize(("path", "compression"), [("/upstream/echo/", None), ("/v1/realtime?model=echo", "deflate")])
def test_messages_of_every_size_come_back_and_the_connection_closes_cleanly(connect, path, compression):
    with connect(path, compression) as connection:
        assert connection.subprotocol == "echo"
        for message in ["", "héllo", *map(random.Random(1).randbytes, (125, 126, 65535, 65536, 3 * MIB))]:
            connection.send(message)
            assert connection.recv(PATIENCE) == message
        connection.send(["in ", "three ", "frames"])
        assert connection.recv(PATIENCE) == "in three frames"
    assert connection.protocol.close_code == 1000


def test_pings_are_answered_but_do_not_keep_a_service_awake(gateway, connect):
    with connect("/upstream/echo/", idle="100ms", stop_after="2s") as connection:
        connection.send("hello")
        assert connection.recv(PATIENCE) == "hello"
        assert connection.ping().wait(PATIENCE)
        gateway.wait_for("echo", state="stopped")


def test_a_frozen_service_answers_pings_and_messages_on_the_same_connection(gateway, connect):
    with connect("/upstream/echo/", idle="50ms", freeze_after="100ms", ping_interval=None) as connection:
        gateway.wait_for("echo", state="frozen")
        assert connection.ping().wait(PATIENCE)
        gateway.wait_for("echo", state="frozen")
        connection.send("hello")
        assert connection.recv(PATIENCE) == "hello"
    assert gateway.service("echo")["starts"] == 1
