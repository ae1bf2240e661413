"""Stopping a service: by a command, or with the daemon."""

import signal
import time

import pytest
from machine import SMALL
from processes import PATIENCE, alive, wait_until
from quirks import (
    DETACH,
    SLEEPY,
    after_python,
    after_shell,
    begin_stream,
    detached,
    hold_request,
    stubborn,
    wait_for_file,
    wait_until_dead,
    wait_until_frozen,
)


def test_a_stopped_service_stays_so_until_its_next_request(gateway):
    machine = gateway.machine
    gateway.start({"a": gateway.model(SMALL, replicas=1)})
    pid = gateway.ask("a")["pid"]
    (engine,) = machine.ps("a")["pids"]
    said = machine.json("stop", "a")
    assert (said["name"], said["state"]) == ("a", "stopped") and said["seconds"] > 0
    assert not alive(pid) and machine.used_by(engine) == 0
    assert machine.gpudoze("stop", "a").stdout == "a is stopped until its next request\n"
    assert gateway.get("/upstream/a/health").headers["X-Gpudoze-State"] == "stopped"
    assert "not running" in machine.refusal("suspend", "a")
    gateway.wait_for("a", state="stopped", starts=1, last_failure=None)
    assert gateway.ask("a")["pid"] != pid


def test_stop_names_the_services_that_there_are(gateway):
    assert "no daemon" in gateway.machine.refusal("stop", "a")
    gateway.start({"a": gateway.model(), "b": gateway.model()})
    assert "use a, b" in gateway.machine.refusal("stop", "c")


def test_a_stop_waits_for_answers_and_a_request_that_comes_meanwhile_starts_the_service_again(gateway):
    gateway.start({"a": gateway.model()})
    finish = begin_stream(gateway, "a")
    stop = gateway.machine.begin("stop", "a")
    pid = gateway.wait_for("a", state="stopping")["replicas"][0]["pid"]
    late = gateway.later(gateway.post, "a")
    gateway.wait_for("a", waiting=1, in_flight=1)
    assert stop.poll() is None
    finish()
    assert gateway.machine.collect(stop).returncode == 0
    assert late.result().json["pid"] != pid
    assert late.result().headers["X-Gpudoze-Woke-From"] == "stopping"


def test_no_request_is_lost_among_stops_for_idleness(gateway):
    gateway.start({"a": gateway.model(stop_after="1ms")})
    # The next request comes before, with and after the decision to stop.
    pauses = [0.2, 0, 0.001, 0.002, 0.004, 0]
    for pause in pauses:
        gateway.ask("a")
        time.sleep(pause)
    entry = gateway.wait_for("a", state="stopped", last_failure=None)
    assert entry["starts"] > 1 and len(gateway.journal("request")) == len(pauses)


def test_an_answer_that_never_ends_holds_a_stop_only_for_the_grace(gateway):
    gateway.start({"a": gateway.model(grace="200ms")})
    answer = hold_request(gateway, "a")
    assert gateway.machine.json("stop", "a")["seconds"] >= 0.2
    assert answer.result().status == 502


def test_force_cuts_short_a_stop_that_is_under_way(gateway):
    gateway.start({"a": stubborn(gateway.model(SMALL, grace="1h", stop_timeout="1h"))})
    answer = hold_request(gateway, "a")
    patient = gateway.machine.begin("stop", "a")
    gateway.wait_for("a", state="stopping")
    gateway.machine.json("stop", "a", "--force")
    assert answer.result().status == 502
    assert gateway.machine.collect(patient).returncode == 0
    gateway.wait_for("a", state="stopped", last_failure=None)


def test_what_ignores_sigterm_is_killed_after_stop_timeout_even_if_it_has_detached(gateway):
    gateway.start({"a": after_shell(DETACH, stubborn(gateway.model(stop_timeout="300ms")))})
    pid = gateway.ask("a")["pid"]
    assert gateway.machine.json("stop", "a")["seconds"] >= 0.3
    assert not alive(pid) and not alive(detached(gateway))
    assert "signal 9" in gateway.machine.gpudoze("logs", "a").stdout


def test_stop_cmd_is_run_instead_of_sigterm(gateway):
    stop_cmd = ["sh", "-c", "echo ${NAME} ${PORT} ${PID} $COLOUR; kill -USR1 ${PID}"]
    gateway.start({"a": stubborn(gateway.model(stop_cmd=stop_cmd, stop_timeout="1h", env={"COLOUR": "red"}))})
    pid = gateway.ask("a")["pid"]
    gateway.machine.json("stop", "a")
    assert f"a {gateway.journal('started')[0]['port']} {pid} red\n" in gateway.machine.gpudoze("logs", "a").stdout
    assert not (gateway.machine.folder / "terminated").exists()


@pytest.mark.parametrize(
    ("stop_cmd", "stop_timeout", "end"),
    [("no-such-program", "1h", "signal 15"), ("sleep 600", "100ms", "signal 9")],
    ids=["fails", "hangs"],
)
def test_a_stop_cmd_that_does_not_work_does_not_keep_the_server(gateway, stop_cmd, stop_timeout, end):
    gateway.start({"a": gateway.model(stop_cmd=stop_cmd, stop_timeout=stop_timeout)})
    gateway.ask("a")
    gateway.machine.json("stop", "a")
    assert end in gateway.machine.gpudoze("logs", "a").stdout
    assert gateway.machine.running() == [gateway.machine.daemon.pid]


def test_a_frozen_service_is_thawed_so_that_it_can_tidy_up(gateway):
    keys, settings = SLEEPY["frozen"]
    tidy = "signal.signal(signal.SIGTERM, lambda *_: (gpu.do('verify'), note('tidied'), os._exit(0)))"
    gateway.start({"a": after_python(tidy, gateway.model(SMALL, start="boot", stop_timeout="1h", **keys))}, **settings)
    wait_until_frozen(gateway, "a")
    gateway.machine.json("stop", "a")
    assert gateway.journal("tidied")


def test_sigterm_finishes_answers_turns_waiters_away_and_stops_every_service(gateway):
    machine = gateway.machine
    services = {"busy": gateway.model(), "held": gateway.model(SMALL)}
    gateway.start(services | {"starting": gateway.model(arguments=["--load-gate", "never"])})
    finish = begin_stream(gateway, "busy")
    gateway.ask("held")
    machine.suspend("held", "released")
    waiters = [gateway.later(gateway.post, name) for name in ("held", "starting")]
    gateway.wait_for("held", waiting=1)
    gateway.wait_for("starting", waiting=1)

    daemon, machine.daemon = machine.daemon, None
    daemon.terminate()
    assert [waiter.result().status for waiter in waiters] == [503, 503]
    assert "stopping" in machine.refusal("reload")
    finish()
    assert daemon.wait(PATIENCE) == 0
    wait_until(lambda: not machine.running(), "everything to end")
    assert machine.json("ps")["daemon"] is None


def test_a_second_signal_kills_the_services(gateway):
    gateway.start({"a": after_shell(DETACH, stubborn(gateway.model(stop_timeout="1h")))})
    pid = gateway.ask("a")["pid"]
    gateway.machine.daemon.send_signal(signal.SIGINT)
    wait_for_file(gateway, "terminated")
    assert alive(pid)
    gateway.machine.stop_daemon()
    wait_until_dead(pid, detached(gateway))


def test_a_client_that_is_still_sending_does_not_keep_the_daemon(gateway):
    gateway.start({"a": gateway.model()}, client_timeout="1h")
    with gateway.socket() as client:
        client.sendall(b"POST /upstream/a/ HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n")
        assert b" 100 " in client.recv(100)
        gateway.machine.stop_daemon()
