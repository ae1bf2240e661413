"""Exclusive workloads, and services that miss their latency objective."""

from crowd import crowd
from machine import SMALL
from sharing import PATIENT, begin_asking, busy, finish_intact, wait_for_reason

STRICT = {"slo": "p99=1ms"}
SLOW = {"delay": 0.02, "gpu": "add a 1 0 65536"}


def test_an_exclusive_workload_shares_with_nobody_and_is_never_suspended(machine):
    machine.start_daemon(turn="50ms", park_after="50ms", starve_after="100ms")
    alone = machine.run("alone", "--exclusive", "--idle", "10ms").hold(SMALL)
    other = begin_asking(machine, "other", "--priority", "high", size=SMALL)
    wait_for_reason(machine, "other", "alone has to itself")
    assert not other.has_answered(0.5)
    assert machine.used_by(other.pid) == 0
    assert (machine.ps("alone")["state"], machine.ps("alone")["last_save"]) == ("running", None)
    alone.finish()
    other.answer()


def test_it_clears_its_card_first(machine):
    machine.start_daemon(turn="100ms", dedicated="all")
    earlier = busy(machine, "earlier", size=SMALL)
    alone = machine.run("alone", "--exclusive").hold(SMALL)
    assert machine.used_by(earlier.pid) == 0
    assert wait_for_reason(machine, "earlier", "to itself")["state"] == "released"
    alone.finish()
    finish_intact(earlier)


def test_suspending_it_by_hand_lends_its_card(machine):
    machine.start_daemon(turn="100ms")
    alone = machine.run("alone", "--exclusive").hold(SMALL)
    machine.suspend("alone")
    other = busy(machine, "other", size=SMALL)
    machine.resume("alone")
    assert machine.ps("other")["bytes_resident"] == 0
    alone.do("verify")
    alone.finish()
    finish_intact(other)


def test_others_are_placed_beside_it_and_two_queue_for_one_card(machine):
    machine.simulate(cards=2)
    machine.start_daemon(**PATIENT)
    first = machine.run("first", "--exclusive").hold(SMALL)
    plain = machine.run("plain").hold(SMALL)
    assert machine.ps("plain")["gpus"] != machine.ps("first")["gpus"]
    second = begin_asking(machine, "second", "--exclusive", "--gpus", "2", size=SMALL)
    wait_for_reason(machine, "second", "first has to itself")
    plain.do("verify")
    first.finish()
    second.answer()


def test_it_keeps_its_card_over_a_restart_of_the_daemon(machine):
    machine.start_daemon()
    alone = machine.run("alone", "--exclusive").hold(SMALL)
    machine.kill_daemon()
    machine.start_daemon()
    other = begin_asking(machine, "other", size=SMALL)
    wait_for_reason(machine, "other", "to itself")
    alone.finish()
    other.answer()


def test_an_exclusive_service_stays_awake(gateway, machine):
    gateway.start({"chat": gateway.model(SMALL, exclusive=True, idle="10ms", freeze_after="10ms")}, park_after="10ms")
    gateway.ask("chat")
    job = begin_asking(machine, "job", size=SMALL)
    wait_for_reason(machine, "job", "chat has to itself")
    assert not job.has_answered(0.5)
    assert gateway.service("chat")["state"] == "running"


def test_a_missed_objective_pauses_co_tenants_until_the_service_is_idle(gateway, machine):
    gateway.start({"chat": gateway.model(SMALL, idle="300ms", **STRICT)}, **PATIENT)
    job = busy(machine, "job", size=SMALL)
    with crowd(gateway, "chat", 1, **SLOW) as clients:
        assert wait_for_reason(machine, "job", "chat has missed its latency objective")["bytes_resident"] == SMALL
        rounds = job.do("progress")["rounds"]
        clients.wait_for_answers(5)
        assert job.do("progress")["rounds"] == rounds
    job.wait_for_progress()
    finish_intact(job)


def test_an_objective_that_is_met_pauses_nobody(gateway, machine):
    gateway.start({"chat": gateway.model(SMALL, slo={"p99": "1h"})})
    job = busy(machine, "job", size=SMALL)
    with crowd(gateway, "chat", 1, **SLOW) as clients:
        clients.wait_for_answers(80)
    assert machine.ps("job")["suspends"] == 0
    finish_intact(job)


def test_a_missed_objective_moves_co_tenants_where_it_can(gateway, machine):
    machine.simulate(cards=2)
    gateway.start({"chat": gateway.model(SMALL, gpus=1, **STRICT)}, dedicated="all", **PATIENT)
    gateway.ask("chat")
    job = busy(machine, "job", size=SMALL)
    assert machine.ps("job")["gpus"] == machine.ps("chat")["gpus"] == [0]
    with crowd(gateway, "chat", 1, **SLOW):
        machine.wait_for("job", gpus=[1], state="running")
        job.wait_for_progress()
    finish_intact(job)
