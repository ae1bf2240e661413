"""Services outlive a daemon that crashes or hands over, and the next one takes them up where they were."""

import contextlib
import signal

import pytest
from machine import BIG, SLOW_LINK, SMALL
from processes import PATIENCE, alive, kill, wait_until
from quirks import (
    SLEEPY,
    after_shell,
    begin_stream,
    hold_request,
    keeper_of,
    stubborn,
    wait_for_file,
    wait_until_dead,
    wait_until_frozen,
)


def restart(gateway, services, **settings):
    gateway.machine.kill_daemon()
    gateway.start(services, **settings)


def assert_taken_over(gateway, pid):
    assert gateway.ask("a")["pid"] == pid
    assert gateway.service("a")["starts"] == 0 and len(gateway.journal("started", "a")) == 1


@pytest.mark.parametrize("state", ["running", *SLEEPY])
def test_a_service_is_taken_over_in_any_state(gateway, state):
    keys, settings = SLEEPY.get(state, ({}, {}))
    services = {"a": gateway.model(SMALL, start="boot", **keys)}
    gateway.start(services, **settings)
    pid = gateway.ask("a", gpu="add a 1")["pid"]
    gateway.wait_for("a", state=state)
    restart(gateway, services, **settings)
    gateway.wait_for("a", state=state)
    assert_taken_over(gateway, pid)
    gateway.machine.stop_daemon()
    assert not alive(pid)


def test_the_image_of_a_frozen_service_comes_under_the_next_daemons_budget(gateway):
    services = {"a": gateway.model(BIG, idle="50ms", freeze_after="1ms")}
    gateway.start(services, park_after="50ms")
    pid = gateway.ask("a")["pid"]
    gateway.machine.wait_for("a", state="parked", frozen=True)
    restart(gateway, services, park_after="50ms")
    gateway.machine.wait_for("a", bytes_image=lambda size: size >= BIG, frozen=True)
    assert_taken_over(gateway, pid)


def test_a_start_goes_on_under_the_next_daemon(gateway):
    services = {"a": gateway.model(SMALL, ["--load-gate", "load"], start="boot")}
    gateway.start(services)
    (started,) = gateway.wait_for_journal("started")
    restart(gateway, services)
    answer = gateway.later(gateway.ask, "a")
    gateway.wait_for("a", state="starting", waiting=1)
    gateway.open_gate("load")
    answer.result()
    assert_taken_over(gateway, started["pid"])


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGQUIT], ids=["crash", "handover"])
def test_a_service_that_first_wants_the_gpu_between_two_daemons_waits_for_the_next(gateway, machine, ending):
    late = after_shell("until [ -e gate-go ]; do sleep 0.01; done", gateway.model(BIG, start="boot"))
    services = {"a": late, "b": gateway.model(BIG)}
    gateway.start(services)
    gateway.ask("b")
    machine.daemon.send_signal(ending)
    machine.daemon.wait(PATIENCE)
    gateway.open_gate("go")
    wait_until(lambda: machine.gpudoze("logs", "a").stdout, "it to find the card full")
    assert "no daemon is running" in machine.gpudoze("logs", "a").stdout
    gateway.start(services)
    assert_taken_over(gateway, gateway.journal("started", "a")[0]["pid"])


def test_a_wake_goes_on_under_the_next_daemon(gateway):
    services = {"a": gateway.model(BIG)}
    gateway.start(services | {"b": gateway.model(BIG)})
    pid = gateway.ask("a")["pid"]
    gateway.ask("b")
    restart(gateway, services, link=SLOW_LINK)
    with gateway.machine.until_copying("to_device"):
        gateway.later(gateway.post, "a")
    restart(gateway, services)
    assert_taken_over(gateway, pid)


def test_a_suspend_by_hand_outlasts_the_daemon(gateway):
    keys, settings = SLEEPY["frozen"]
    services = {"a": gateway.model(SMALL, **keys)}
    gateway.start(services, **settings)
    pid = gateway.ask("a")["pid"]
    gateway.machine.suspend("a", "released")
    wait_until_frozen(gateway, "a")
    restart(gateway, services, **settings)
    gateway.later(gateway.ask, "a")
    gateway.wait_for("a", waiting=1)
    gateway.machine.wait_for("a", state="released", held=True)
    gateway.machine.resume("a")
    assert_taken_over(gateway, pid)


@pytest.mark.parametrize("phase", ["draining", "signalled"])
def test_a_stop_is_finished_before_the_service_starts_again(gateway, phase):
    services = {"a": stubborn(gateway.model(stop_timeout="1h"))}
    gateway.start(services)
    pid = gateway.ask("a")["pid"]
    if phase == "draining":
        hold_request(gateway, "a")
    gateway.machine.begin("stop", "a")
    gateway.wait_for("a", state="stopping")
    restart(gateway, services)
    wait_for_file(gateway, "terminated")
    answer = gateway.later(gateway.ask, "a")
    gateway.wait_for("a", state="stopping", waiting=1)
    gateway.machine.json("stop", "a", "--force")
    assert answer.result()["pid"] != pid and not alive(pid)
    gateway.machine.json("stop", "a", "--force")


def test_services_that_have_changed_or_gone_meanwhile_are_stopped_and_get_no_request(gateway):
    machine = gateway.machine
    gateway.start({name: gateway.model(SMALL) for name in ("a", "changed", "removed")})
    pids = {name: gateway.ask(name)["pid"] for name in ("a", "changed", "removed")}
    machine.kill_daemon()
    machine.configure(**gateway.settings({"a": gateway.model(SMALL), "changed": gateway.model()}))
    machine.daemon = machine.begin("daemon", "--config", machine.config)

    def first_answer():
        with contextlib.suppress(ConnectionRefusedError):
            return gateway.ask("changed")

    assert wait_until(first_answer, "the gateway")["pid"] != pids["changed"]
    wait_until_dead(pids["changed"], pids["removed"])
    assert_taken_over(gateway, pids["a"])


def test_a_daemon_that_a_command_starts_in_between_shares_the_gpu_but_serves_nothing(gateway):
    machine = gateway.machine
    services = {"a": gateway.model(BIG, idle="50ms", freeze_after="50ms"), "boot": gateway.model()}
    gateway.start(services)
    pid = gateway.ask("a")["pid"]
    wait_until_frozen(gateway, "a")
    machine.kill_daemon()
    assert "1 workload is left" in machine.refusal("ps")

    machine.configure(**gateway.settings(services | {"boot": gateway.model(start="boot")}))
    job = machine.run("job").hold(BIG)
    machine.wait_for("a", state="parked", service="a", frozen=True)
    assert list(machine.workloads()) == ["a", "job"]
    assert "gpudoze daemon" in machine.refusal("stop", "a")
    with pytest.raises(ConnectionRefusedError):
        gateway.socket()

    gateway.start(services)
    assert_taken_over(gateway, pid)
    job.do("verify")


def test_a_server_does_not_outlive_a_keeper_that_is_killed_along_with_the_daemon(gateway):
    services = {"a": gateway.model(SMALL, idle="50ms", freeze_after="50ms"), "b": gateway.model()}
    gateway.start(services)
    other = gateway.ask("b")["pid"]
    gateway.ask("a")
    pids = wait_until_frozen(gateway, "a")
    keepers = [keeper_of(gateway, name) for name in "ab"]
    gateway.machine.kill_daemon()
    for keeper in keepers:
        kill(keeper)
    gateway.start(services)
    wait_until_dead(other, *pids)
    gateway.ask("a")


def test_sigquit_finishes_answers_and_hands_over_to_a_daemon_that_is_already_waiting(gateway):
    machine, services = gateway.machine, {"a": gateway.model()}
    gateway.start(services)
    pid = gateway.ask("a")["pid"]
    finish = begin_stream(gateway, "a")
    old = machine.daemon
    old.send_signal(signal.SIGQUIT)
    wait_until(lambda: "leaving the services" in old.log.read_text(), "it to begin leaving")
    new = machine.daemon = machine.begin("daemon", "--config", machine.config)
    wait_until(lambda: "waiting for the last daemon" in new.log.read_text(), "the next to wait")
    finish()
    assert old.wait(PATIENCE) == 0
    wait_until(lambda: "ready" in new.log.read_text(), "the next to take over")
    assert_taken_over(gateway, pid)


def test_requests_that_still_wait_when_the_daemon_hands_over_are_told_so(gateway):
    services = {"a": gateway.model(SMALL)}
    gateway.start(services)
    pid = gateway.ask("a")["pid"]
    gateway.machine.suspend("a")
    waiter = gateway.later(gateway.post, "a")
    gateway.wait_for("a", waiting=1)
    old = gateway.machine.daemon
    old.send_signal(signal.SIGQUIT)
    wait_until(lambda: "leaving the services" in old.log.read_text(), "it to begin leaving")
    gateway.machine.stop_daemon()
    assert waiter.result().status == 503
    gateway.start(services)
    gateway.machine.resume("a")
    assert_taken_over(gateway, pid)
