"""An idle service sleeps ever more deeply, and wakes with its state intact."""

import os
import resource
import time

import pytest
from machine import BIG, CHUNK, SMALL
from processes import alive, run_state, stat_fields, wait_until
from program import CRUMB
from quirks import SLEEPY, after_python, begin_stream, hold_request, wait_until_frozen


def cpu_seconds(pid):
    return sum(map(int, stat_fields(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def start_sleepy(gateway, state):
    keys, settings = SLEEPY[state]
    gateway.start({"a": gateway.model(SMALL, **keys)}, **settings)
    return gateway.ask("a")["pid"]


@pytest.mark.parametrize("state", SLEEPY)
def test_a_request_wakes_it_from_each_state_and_it_sleeps_again(gateway, state):
    pid = start_sleepy(gateway, state)
    (engine,) = gateway.machine.ps("a")["pids"]
    for served in (2, 4):
        gateway.wait_for("a", state=state)
        wait_until(lambda: (gateway.machine.used_by(engine) >= SMALL) == (state == "saved"), "its memory to follow")
        answer = gateway.post("a", gpu="add a 1")
        assert (answer.json["pid"], answer.json["served"]) == (pid, served)
        assert state == "saved" or answer.headers["X-Gpudoze-Woke-From"] == state
        gateway.ask("a")


def test_stop_after_stops_it_even_from_frozen_but_leaves_the_least_number_of_replicas(gateway):
    services, keys = (
        {"a": gateway.model(SMALL, idle="20ms"), "kept": gateway.model(replicas=1)},
        {"freeze_after": "1ms"},
    )
    gateway.start({name: service | keys for name, service in services.items()})
    kept, pid = (gateway.ask(name)["pid"] for name in ("kept", "a"))
    wait_until_frozen(gateway, "a")
    gateway.reload({name: service | keys | {"stop_after": "100ms"} for name, service in services.items()})
    gateway.wait_for("a", state="stopped", last_failure=None)
    assert not alive(pid)
    assert gateway.post("a").headers["X-Gpudoze-Woke-From"] == "stopped"
    assert gateway.ask("kept")["pid"] == kept


def test_a_frozen_service_and_its_daemon_use_next_to_no_cpu(gateway):
    spin = "def spin():\n while True: pass\nthreading.Thread(target=spin, daemon=True).start()"
    keys, settings = SLEEPY["frozen"]
    services = {f"unused-{number}": gateway.model() for number in range(50)}
    gateway.start(services | {"a": after_python(spin, gateway.model(SMALL, start="boot", **keys))}, **settings)
    server, _ = wait_until_frozen(gateway, "a")
    gateway.machine.wait_for("a", state="parked", frozen=True)
    daemon = gateway.machine.daemon.pid
    before = {pid: cpu_seconds(pid) for pid in (server, daemon)}
    time.sleep(1)
    assert cpu_seconds(server) == before[server]
    assert cpu_seconds(daemon) - before[daemon] < 0.05
    assert "parked, frozen" in gateway.machine.gpudoze("ps").stdout
    gateway.ask("a")
    wait_until(lambda: cpu_seconds(server) > before[server], "it to spin again")


def test_a_service_that_cannot_be_suspended_is_frozen_with_its_memory(gateway):
    keys, settings = SLEEPY["frozen"]
    gateway.start({"a": gateway.model(SMALL, ["--do", "rdma a"], **keys)}, **settings)
    pid = gateway.ask("a")["pid"]
    wait_until_frozen(gateway, "a")
    assert gateway.machine.ps("a")["bytes_resident"] == SMALL
    assert gateway.ask("a")["pid"] == pid


def test_a_server_whose_supervisor_would_kill_it_on_the_thaw_is_not_frozen(gateway):
    plain = gateway.model(freeze_after="1ms")
    gateway.start({"supervised": after_python("'gunicorn'", plain), "plain": plain})
    for name in ("supervised", "plain"):
        gateway.ask(name)
    wait_until_frozen(gateway, "plain")
    assert gateway.service("supervised")["state"] == "running"


def test_with_may_stop_it_is_stopped_instead(gateway):
    keys, settings = SLEEPY["parked"]
    gateway.start({"a": gateway.model(SMALL, ["--do", "rdma a"], may_stop=True, **keys)}, **settings)
    gateway.ask("a")
    gateway.wait_for("a", state="stopped", last_failure=None)


def test_idleness_begins_when_the_last_answer_ends(gateway):
    keys = {"idle": "10ms", "freeze_after": "10ms", "stop_after": "50ms"}
    gateway.start({"a": gateway.model(**keys), "b": gateway.model(SMALL, **keys)}, park_after="10ms")
    finish, answer = begin_stream(gateway, "a"), hold_request(gateway, "b")
    gateway.machine.let_time_pass()
    assert [gateway.service(name)["state"] for name in "ab"] == ["running"] * 2
    finish()
    gateway.open_gate("answer")
    assert answer.result().status == 200
    for name in "ab":
        gateway.wait_for(name, state="stopped")


def test_gpu_work_without_requests_keeps_it_awake(gateway):
    work = {"calls": ("load 1", "end-load"), "kernel": ("long-kernel", "end-kernel")}
    service = gateway.model(CHUNK, idle="50ms", freeze_after="100ms", stop_after="600ms")
    gateway.start(dict.fromkeys(work, service), park_after="50ms")
    pids = {name: gateway.ask(name, gpu=begin)["pid"] for name, (begin, _) in work.items()}
    for _ in range(2):
        gateway.machine.let_time_pass()
    for name, (_, end) in work.items():
        assert gateway.service(name)["state"] == "running"
        assert gateway.ask(name, gpu=end)["pid"] == pids[name]
    for name in work:
        gateway.wait_for(name, state="stopped")


@pytest.mark.parametrize("to", ["saved", "parked", "released"])
def test_a_suspend_by_hand_pauses_its_answers_and_holds_new_requests(gateway, to):
    gateway.start({"org/a": gateway.model(SMALL)})
    begun = hold_request(gateway, "org/a")
    gateway.machine.suspend("org/a", to)
    gateway.open_gate("answer")
    late = gateway.later(gateway.post, "org/a")
    entry = gateway.wait_for("org/a", state=to, waiting=1, in_flight=1)
    assert "gpudoze resume" in entry["delay"] and len(gateway.journal("request")) == 1
    gateway.machine.resume("org/a")
    assert (begun.result().status, late.result().status) == (200, 200)
    assert late.result().headers["X-Gpudoze-Woke-From"] == to


def test_a_frozen_service_can_be_released_and_resumed_by_hand(gateway):
    pid = start_sleepy(gateway, "frozen")
    _, engine = wait_until_frozen(gateway, "a")
    gateway.machine.suspend("a", "released")
    assert gateway.machine.used_by(engine) == 0
    wait_until_frozen(gateway, "a")
    gateway.machine.resume("a")
    wait_until_frozen(gateway, "a")
    gateway.machine.suspend(pid, "released")
    answer = gateway.later(gateway.ask, "a")
    gateway.wait_for("a", waiting=1)
    gateway.machine.resume(pid)
    assert answer.result()["pid"] == pid


def test_a_service_that_is_held_past_stop_after_is_not_stopped_by_its_resume(gateway):
    gateway.start({"a": gateway.model(SMALL)})
    gateway.ask("a")
    gateway.machine.suspend("a")
    gateway.reload({"a": gateway.model(SMALL, stop_after="400ms")})
    gateway.machine.let_time_pass()
    gateway.machine.resume("a")
    assert "a: running in" in gateway.machine.daemon.log.read_text().partition("stopping for idleness")[0]
    gateway.wait_for("a", state="stopped")


@pytest.mark.parametrize("state", ["parked", "released"])
def test_a_frozen_service_gives_way_to_another_and_stays_frozen(gateway, state):
    # Only releasing moves allocations this small.
    crumbs = [f"--do=alloc crumb{i} plain {CRUMB}" for i in range(BIG // CRUMB)]
    sleeper = gateway.model(*((BIG,) if state == "parked" else (CHUNK, crumbs)), idle="50ms", freeze_after="50ms")
    gateway.start({"a": sleeper, "b": gateway.model(BIG)}, dedicated="all")
    pid = gateway.ask("a")["pid"]
    wait_until_frozen(gateway, "a")
    assert gateway.machine.ps("a")["state"] == "saved"
    gateway.ask("b")
    gateway.machine.wait_for("a", state=state, frozen=True)
    assert run_state(pid) == "T"
    wait_until_frozen(gateway, "a")
    assert gateway.ask("a")["pid"] == pid


def test_a_daemon_that_is_out_of_descriptors_still_thaws_it(gateway):
    start_sleepy(gateway, "frozen")
    pids, daemon = wait_until_frozen(gateway, "a"), gateway.machine.daemon.pid
    client = gateway.connect()
    client.request("GET", "/health")
    client.getresponse().read()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.prlimit(daemon, resource.RLIMIT_NOFILE, (3, limits[1]))
    client.request("GET", "/upstream/a/work")
    wait_until(lambda: "T" not in map(run_state, pids), "it to be thawed")
    resource.prlimit(daemon, resource.RLIMIT_NOFILE, limits)
    client.close()
    assert gateway.ask("a")["pid"] == pids[0]


def test_a_service_that_can_never_be_woken_is_replaced(gateway, machine):
    services = {"a": gateway.model(SMALL, stop_timeout="1h")}
    machine.start_daemon(fault="cuCheckpointProcessRestore:1+:fail=2", **gateway.settings(services))
    pid = gateway.ask("a")["pid"]
    machine.suspend("a", "released")
    answer = gateway.later(gateway.ask, "a")
    gateway.wait_for("a", waiting=1)
    machine.refusal("resume", "a")
    assert answer.result()["pid"] != pid
    assert "Restore" in gateway.service("a")["last_failure"]
