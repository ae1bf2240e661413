"""Services start when they are wanted, and say why when they cannot."""

import os
import signal
import socket
import sys
from pathlib import Path

import pytest
from machine import BIG, SMALL
from processes import alive, kill, wait_until
from quirks import DETACH, after_python, after_shell, detached, hold_request, keeper_of, wait_until_dead
from serving import free_port

SILENT = ["sleep", "600"]


def failure(gateway, name="a"):
    answer = gateway.post(name)
    assert answer.status == 502, answer.body
    assert int(answer.headers["Retry-After"]) > 0
    return answer.error


def test_requests_are_held_while_the_first_of_them_starts_the_service(gateway):
    gateway.start({"a": gateway.model(SMALL, ["--load-gate", "load"]), "unused": gateway.model()})
    assert gateway.service("a")["state"] == "stopped"
    answers = [gateway.later(gateway.post, "a") for _ in range(5)]
    entry = gateway.wait_for("a", state="starting", waiting=5)
    assert entry["delay"] and entry["oldest_wait_seconds"] > 0
    gateway.open_gate("load")
    assert {answer.result().status for answer in answers} == {200}
    assert "stopped" in {answer.result().headers["X-Gpudoze-Woke-From"] for answer in answers}
    assert [entry["name"] for entry in gateway.journal("started")] == ["a"]
    assert len(gateway.journal("request")) == 5


def test_services_start_with_the_daemon_if_they_say_so(gateway):
    gateway.start({"boot": gateway.model(start="boot"), "least": gateway.model(replicas=2), "lazy": gateway.model()})
    gateway.wait_for("boot", state="running")
    gateway.wait_for("least", replicas=lambda replicas: [replica["state"] for replica in replicas] == ["running"] * 2)
    assert gateway.service("lazy")["starts"] == 0
    assert "X-Gpudoze-Woke-From" not in gateway.post("boot").headers


def test_without_a_ready_path_any_answer_below_500_will_do(gateway):
    files = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "${PORT}"]
    gateway.start({"files": {"cmd": files}, "strict": {"cmd": files, "ready": "/health", "start_timeout": "1s"}})
    refused = gateway.later(failure, gateway, "strict")
    assert gateway.get("/upstream/files/journal").status == 200
    assert "/health answers 404" in refused.result()


def test_without_a_ready_path_a_server_that_takes_only_post_will_do(gateway):
    code = "import http.server as h, os; h.test(h.BaseHTTPRequestHandler, port=os.environ['PORT'], bind='127.0.0.1')"
    gateway.start({"a": {"cmd": [sys.executable, "-c", code]}})
    assert gateway.post("a").status == 501


def test_ps_says_what_a_start_is_waiting_for(gateway):
    files = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "${PORT}"]
    gateway.start({"deaf": {"cmd": SILENT}, "files": {"cmd": files, "ready": "/health"}})
    for name, symptom in {"deaf": "which is ${PORT}", "files": "/health answers 404"}.items():
        gateway.later(gateway.post, name)
        gateway.wait_for(name, delay=lambda delay, symptom=symptom: symptom in (delay or ""))


def test_ready_none_waits_only_for_the_port(gateway):
    gateway.start({"a": gateway.model(arguments=["--load-gate", "never"], ready="none")})
    assert gateway.post("a").json == {"error": "loading"}


def test_the_server_gets_its_environment_and_its_folder(gateway):
    machine = gateway.machine
    (machine.folder / "home").mkdir()
    machine.env |= {"CUDA_MODULE_LOADING": "LAZY", "CUDA_CACHE_PATH": "daemon's", "SECRET": "two words"}
    env = {"CUDA_CACHE_PATH": "own", "WHERE": "${NAME}:${PORT}", "COPY": "${env.SECRET}"}
    service = gateway.model(SMALL, env=env, dir=str(machine.folder / "home"))
    gateway.start({"a": service | {"cmd": ["LEADING=yes", *service["cmd"]]}})
    process = Path(f"/proc/{gateway.ask('a')['pid']}")
    seen = dict(entry.split("=", 1) for entry in (process / "environ").read_text().split("\0") if entry)
    port = gateway.journal("started")[0]["port"]
    wanted = {"CUDA_MODULE_LOADING": "LAZY", "CUDA_CACHE_PATH": "own", "COPY": "two words", "LEADING": "yes"}
    assert seen.items() >= (wanted | {"WHERE": f"a:{port}", "PORT": str(port)}).items()
    assert (process / "cwd").resolve() == machine.folder / "home"
    assert (process / "fd/0").resolve() == Path("/dev/null")
    assert "SigBlk:\t0000000000000000" in (process / "status").read_text()


def test_a_start_that_is_getting_somewhere_may_outlast_start_timeout_but_not_for_ever(gateway):
    steps = {
        "reading": "open('/dev/zero', 'rb').read(2 << 20); time.sleep(0.02)",
        "allocating": "kept.append(b'x' * (2 << 20)); time.sleep(0.05)",
        "computing": "pass",
        "logging": "print('.', flush=True); time.sleep(0.02)",
    }
    loop = "kept, end = [], time.monotonic() + 1.6\nwhile time.monotonic() < end: "
    slow = {name: after_python(loop + step, gateway.model(start_timeout="1s")) for name, step in steps.items()}
    endless = {"cmd": ["sh", "-c", "while echo .; do sleep 0.005; done"], "start_timeout": "50ms"}
    gateway.start(slow | {"endless": endless})
    answers = [gateway.later(gateway.ask, name) for name in slow]
    assert "start_timeout" in failure(gateway, "endless")
    for answer in answers:
        answer.result()


def test_waiting_for_the_gpu_does_not_count_against_a_start(gateway):
    gateway.start({"a": gateway.model(BIG, start_timeout="1s")})
    outsider = gateway.machine.outside().hold(BIG)
    answer = gateway.later(gateway.ask, "a")
    gateway.wait_for("a", delay=lambda delay: "outside" in (delay or ""), oldest_wait_seconds=lambda wait: wait > 1.8)
    outsider.finish()
    answer.result()
    assert gateway.service("a")["starts"] == 1


def test_a_start_that_gets_nowhere_fails_and_is_stopped(gateway):
    gateway.start({"a": after_shell("echo $$ > pid; echo loading weights", {"cmd": SILENT, "start_timeout": "500ms"})})
    cause = failure(gateway)
    assert "no progress" in cause and "start_timeout" in cause and "nothing answers" in cause
    assert cause.endswith("loading weights")
    wait_until_dead(int((gateway.machine.folder / "pid").read_text()))
    gateway.wait_for("a", state="failed", last_failure=cause, replicas=[])


def test_a_start_that_hangs_while_it_is_parked_fails_too(gateway):
    stuck = gateway.model(BIG, ["--load-gate", "never"], start_timeout="1s")
    gateway.start({"a": stuck})
    refused = gateway.later(failure, gateway)
    wait_until(lambda: gateway.machine.workloads().get("a", {}).get("bytes_total"), "its memory")
    gateway.machine.run("job").hold(BIG)
    assert "/health answers 503" in refused.result()


@pytest.mark.parametrize(
    ("service", "cause"),
    [
        ({"cmd": "no-such-server"}, "cannot run no-such-server: No such file"),
        ({"cmd": ["sh", "-c", r"printf 'one\n\033[31mtwo\033[0m\n'; exit 3"]}, "status 3; its log ends: one | two"),
        ({"cmd": ["sh", "-c", "kill -KILL $$"]}, "signal 9"),
        ({"cmd": ["sh", "-c", r"printf 'not \377 text'; false"]}, "status 1; its log ends: not"),
        ({"cmd": ["sh", "-c", "sleep 600 & exit 0"]}, "status 0 and left processes behind"),
    ],
    ids=["missing", "status", "signal", "binary", "background"],
)
def test_a_failed_start_gives_502_with_the_cause(gateway, service, cause):
    gateway.start({"a": service})
    assert cause in failure(gateway)
    assert cause in gateway.machine.gpudoze("ps").stdout
    assert gateway.get("/upstream/a/health").status == 503


def test_other_daemons_are_kept_off_a_port_on_which_the_server_has_yet_to_listen(gateway):
    gateway.start({"a": {"cmd": SILENT, "start": "boot"}})
    port = gateway.wait_for("a", state="starting")["replicas"][0]["address"].rpartition(":")[2]
    claim = f"@gpudoze-port-{port}"
    assert claim in Path("/proc/net/unix").read_text()
    gateway.machine.json("stop", "a")
    assert claim not in Path("/proc/net/unix").read_text()


def test_a_stranger_at_a_fixed_address_gets_no_requests(gateway):
    port = free_port()
    service = gateway.model(arguments=["--port", port], address=f"127.0.0.1:{port}")
    gateway.start({"a": service})
    with socket.create_server(("127.0.0.1", port)):
        assert f"127.0.0.1:{port}: Address already in use" in failure(gateway)
    gateway.ask("a")
    assert gateway.get("/upstream/a/health").status == 200


def test_a_service_that_keeps_failing_is_tried_only_when_asked_for_and_ever_more_rarely(gateway):
    gateway.start({"a": after_shell("test -e weights || exit 1", gateway.model(max_wait="600ms"))})
    failure(gateway)
    failure(gateway)
    assert gateway.service("a")["starts"] == 2
    # The next try is a second away, which is too long to wait, unless this machine has been that slow.
    cause = failure(gateway)
    assert "status 1" in cause and gateway.service("a")["starts"] <= 3
    (gateway.machine.folder / "weights").touch()
    wait_until(lambda: gateway.post("a").status == 200, "the next try")
    assert gateway.metric('gpudoze_failures_total{service="a"}') == gateway.service("a")["starts"] - 1


def test_a_crashed_service_is_started_again_unasked_after_ever_longer_pauses(gateway):
    gateway.start({"a": after_shell(DETACH, gateway.model(SMALL, stop_timeout="10ms"))})
    answer = hold_request(gateway, "a")
    first, orphan, engine = gateway.journal("started")[0]["pid"], detached(gateway), gateway.machine.ps("a")["pids"][0]
    kill(first)
    assert answer.result().status == 502
    second = gateway.wait_for_journal("started", count=2)[1]
    assert not alive(orphan) and not alive(engine)
    assert "crashed: it was ended by signal 9" in gateway.wait_for("a", state="running")["last_failure"]

    kill(second["pid"])
    gateway.ask("a")
    assert gateway.journal("started")[2]["time"] - second["time"] > 0.5
    assert len(gateway.journal("request")) == 2


def test_a_server_that_stops_listening_is_replaced_and_its_requests_are_kept(gateway):
    deaf = "signal.signal(signal.SIGUSR1, lambda *_: (server.shutdown(), server.server_close(), note('deaf')))"
    gateway.start({"a": after_python(deaf, gateway.model())})
    # After an error the gateway keeps no connection, on which it would still be heard.
    pid = gateway.post("a", status=400).json["pid"]
    os.kill(pid, signal.SIGUSR1)
    gateway.wait_for_journal("deaf")
    assert gateway.ask("a")["pid"] != pid
    assert "no longer accepts connections" in gateway.service("a")["last_failure"]
    assert not alive(pid)


def test_a_service_whose_keeper_is_killed_is_replaced(gateway):
    gateway.start({"a": after_shell("sleep 600 & echo $! > detached", gateway.model(SMALL))})
    pids = [gateway.ask("a")["pid"], detached(gateway), *gateway.machine.ps("a")["pids"]]
    kill(keeper_of(gateway, "a"))
    wait_until_dead(*pids)
    assert gateway.ask("a")["pid"] != pids[0]
    assert "keeper was killed" in gateway.service("a")["last_failure"]
