"""`ramp`. Times are only ever held to a lower bound, or to an upper one that is far off."""

import json
import re
import signal
import sys
import time
from pathlib import Path

import pytest
from machine import BIG, SMALL
from processes import alive, descendants, send_signal, stop, wait_until
from serving import free_port

QUICK = ["--rate", "50", "--step", "0.4s", "--warmup", "0s"]
LENIENT = [*QUICK, "--slo", "p95=20s"]


def holder(machine, size=SMALL, then="sleep 1000"):
    """A command of several processes, which holds GPU memory."""
    return [
        "--",
        "sh",
        "-c",
        f'(echo alloc a plain {size}; echo fill a seed 1; {then}) | "$0"',
        machine.tool("workload"),
    ]


def ramp(machine, *arguments, status=0):
    result = machine.gpudoze("ramp", "--json", *arguments)
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)


def verdicts(report):
    return [step["verdict"] for step in report["steps"]]


def notes(report, step=-1):
    return "\n".join(report["steps"][step]["notes"])


def begin(machine, *arguments, until):
    process = machine.begin("ramp", "--json", *arguments)
    wait_until(lambda: until in process.log.read_text(), f"ramp to say '{until}'")
    return process


def copies(machine):
    return [name for name in machine.workloads() if name.startswith("ramp-")]


def test_it_finds_the_co_tenant_that_is_one_too_many(machine):
    machine.simulate(cards=2)
    machine.start_daemon()
    port = free_port()
    program = [sys.executable, Path(__file__).with_name("sliced_server.py"), port, machine.build / "sim/sim-stat", 1]
    assert machine.spawn(program, "server").stdout.readline() == b"ready\n"
    url = f"http://127.0.0.1:{port}/"
    assert "--gpu" in machine.gpudoze("ramp", url, *LENIENT, *holder(machine)).stderr

    options = ["--gpu", "1", "--slo", "p99=1.9s", "--rate", "100", "--step", "1s", "--warmup", "0.3s"]
    report = ramp(machine, url, *options, *holder(machine))
    assert verdicts(report) == ["holds", "holds", "misses"]
    assert (report["most_co_tenants"], report["leaves"], report["too_few"]) == (1, {"p95": 2, "p99": 2}, [])
    assert (report["simulated"], report["complete"], report["gpu"]) == (True, True, 1)
    for step in report["steps"]:
        assert (step["target"]["requests"], step["target"]["errors"]) == (100, 0)
        assert step["target"]["whole"]["p95"] >= step["target"]["first_byte"]["p50"] >= step["co_tenants"]
    assert {process["pid"] for process in machine.card(1)["processes"]} <= set(machine.movers())


def test_a_service_is_asked_by_name_and_held_to_its_own_objective(gateway, machine):
    services = {"org/chat": gateway.model(SMALL, slo={"p95": "20s"}), "embed": gateway.model(SMALL)}
    gateway.start(services, api_keys=["secret"])
    (machine.folder / "body.json").write_text('\ufeff{"prompt": "${N} größer",\r\n"gpu": "sync"}\r\n')
    options = ["org/chat", *QUICK, "--with", "embed", "--body", "@body.json", "--max", "2"]
    assert "status 401" in machine.gpudoze("ramp", *options).stderr

    report = ramp(machine, *options, "--header", "A: 1\r\nX-Api-Key: secret", "--header", "B: 2", *holder(machine))
    assert report["objective"] == {"percentile": 95, "seconds": 20, "on": "first_byte"}
    assert (verdicts(report), report["most_co_tenants"]) == (["holds"] * 3, 2)
    assert [list(step["beside"]) for step in report["steps"]] == [[], ["embed"], ["embed"]]
    assert report["too_few"] == ["p99"]
    assert report["steps"][0]["target"]["first_byte"]["p99"] is None
    for name, least in (("org/chat", 60), ("embed", 40)):
        asked = [entry["asked"] for entry in gateway.journal("request", name)]
        assert {entry["model"] for entry in asked} == {name}
        assert len({entry["prompt"] for entry in asked}) == len(asked) > least


def test_first_bytes_and_whole_answers_are_told_apart(gateway, machine):
    gateway.start({"chat": gateway.model()})
    options = ["chat", *QUICK, "--slo", "p95=1s", "--path", "/generate?stream=1&events=1&interval=1.1", "--whole"]
    result = machine.gpudoze("ramp", *options, "--", "true")
    assert result.returncode == 3, result.stderr
    for words in ("simulated", "too few requests for p99", "p95 goes above 1 s with 0 co-tenants", "even with no"):
        assert words in result.stdout
    first_byte, whole = re.search(r"baseline\) +(\S+ \w+) .*?- +(\S+ \w+) .* misses", result.stdout).groups()
    assert (first_byte.split()[1] != "s", whole.split()[1]) == (True, "s")


@pytest.mark.parametrize("stalled", ["server", "ramp"])
def test_a_stall_counts_for_every_request_that_it_holds_up(gateway, machine, stalled):
    gateway.start({"chat": gateway.model()})
    options = ["--rate", "50", "--step", "2s", "--warmup", "0s", "--slo", "p95=500ms"]
    process = begin(machine, "chat", *options, "--", "true", until="measuring")
    pid = process.pid if stalled == "ramp" else gateway.journal("started")[0]["pid"]
    stop(pid)
    time.sleep(1)
    send_signal(pid, signal.SIGCONT)
    report = json.loads(machine.collect(process).stdout)
    assert report["steps"][0]["target"]["first_byte"]["p95"] > 0.7
    assert (verdicts(report), report["most_co_tenants"]) == (["misses"], None)
    assert stalled == "server" or "sending late" in notes(report)


def test_errors_are_misses_however_quick(gateway, machine):
    gateway.start({"chat": gateway.model(concurrency=1, queue=1)})
    report = ramp(machine, "chat", *LENIENT, "--path", "/?delay=0.2", "--", "true", status=3)
    figures = report["steps"][0]["target"]
    assert figures["errors"] > 10
    assert figures["first_error"].startswith("status 429")
    assert figures["first_byte"]["p95"] is None
    assert figures["throughput"] <= 7.5


def test_a_step_does_not_hold_because_its_co_tenant_is_suspended(gateway, machine):
    gateway.start({"chat": gateway.model(SMALL)})
    options = ["--rate", "20", "--step", "2s", "--warmup", "0s", "--slo", "p95=20s", "--path", "/?gpu=sync"]
    process = begin(machine, "chat", *options, *holder(machine), until="step 1: measuring")
    machine.cycle(*copies(machine))
    result = machine.collect(process)
    report = json.loads(result.stdout)
    assert (verdicts(report), report["most_co_tenants"], result.returncode) == (["holds", "displaced"], 0, 3)
    assert f"ramp-{process.pid}-1 was" in notes(report)


def test_a_step_does_not_hold_because_its_co_tenant_is_paused_for_the_services_sake(gateway, machine):
    gateway.start({"chat": gateway.model(SMALL, slo={"p95": "10ms"})})
    options = [
        "--rate",
        "20",
        "--step",
        "1s",
        "--warmup",
        "0.5s",
        "--slo",
        "p95=20s",
        "--path",
        "/?gpu=sync&delay=0.05",
    ]
    report = ramp(
        machine, "chat", *options, *holder(machine, then="while echo add a 1 0 65536; do sleep 0.01; done"), status=3
    )
    assert verdicts(report) == ["holds", "displaced"]
    assert "paused because chat has missed its latency objective" in notes(report)


def test_a_co_tenant_that_finds_no_room_does_not_hold(gateway, machine):
    gateway.start({"chat": gateway.model(BIG)})
    options = [*LENIENT, "--warmup", "0.5s", "--path", "/?gpu=sync"]
    report = ramp(machine, "chat", *options, *holder(machine, BIG), status=3)
    assert verdicts(report) == ["holds", "displaced"]
    assert not copies(machine)


def test_a_copy_that_ends_is_reported_with_its_last_words(gateway, machine):
    gateway.start({"chat": gateway.model()})
    result = machine.gpudoze("ramp", "chat", *LENIENT, "--", "./no-such-program")
    assert result.returncode == 1
    assert "cannot run ./no-such-program" in result.stderr

    *_, script, tool = holder(machine)
    script = "test ${COPY} = 1 || { echo the port is taken; exit 7; }; " + script
    report = ramp(machine, "chat", *LENIENT, "--need", "2", "--", "sh", "-c", script, tool, status=3)
    assert (verdicts(report), report["most_co_tenants"]) == (["holds", "holds", "ended"], 1)
    assert "status 7; its log ends: the port is taken" in notes(report)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_copy_outlives_it(gateway, machine, ending):
    gateway.start({"chat": gateway.model()})
    gateway.ask("chat")
    before = set(descendants())
    command = holder(machine, then="setsid sleep 1000 & sleep 1000")
    process = begin(machine, "chat", *LENIENT, *command, until="step 2: measuring")
    movers = [mover["pid"] for mover in machine.json("ps")["daemon"]["movers"]]
    started = [pid for pid in set(descendants()) - before if pid not in movers and alive(pid)]
    assert len(started) > 8
    process.send_signal(ending)
    result = machine.collect(process)
    if ending == signal.SIGINT:
        assert (result.returncode, json.loads(result.stdout)["complete"]) == (130, False)
        assert not any(map(alive, started))
    wait_until(lambda: not any(map(alive, started)), "the copies to end")


def test_mistakes_are_named_before_any_load(gateway, machine):
    gateway.start({"chat": gateway.model(), "raw": gateway.model(listen=f"127.0.0.1:{free_port()}", protocol="tcp")})
    (machine.folder / "wide.json").write_text("{}", encoding="utf-16")
    for words, status, *arguments in (
        ("name the co-tenants", 2, "chat"),
        ("chat, raw", 1, "caht", "--", "true"),
        ("cannot be reached by HTTP", 1, "raw", "--", "true"),
        ("--slo p99=500ms", 2, "chat", "--", "true"),
        ("use --step 10s", 2, "chat", "--slo", "p99=1s", "--step", "5s", "--", "true"),
        ("--rate", 2, "chat", "--rate", "0", "--", "true"),
        ("@FILE", 2, "chat", "--body", "body.json", "--", "true"),
        ("UTF-8", 2, "chat", "--body", "@wide.json", "--", "true"),
        ("NAME: VALUE", 2, "chat", "--header", "Bearer secret", "--", "true"),
        ("twice", 2, "chat", "--with", "chat"),
        ("--need", 2, "chat", "--with", "raw", "--need", "2"),
        ("container", 2, "chat", "--", "podman", "run", "image"),
    ):
        assert words in machine.refusal("ramp", *arguments, status=status)
    assert not gateway.journal("started")
    assert "makes it work" in machine.gpudoze("ramp", "chat", *LENIENT, "--path", "/health", "--", "true").stderr
