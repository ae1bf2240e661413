"""Moves that nobody has asked for, and taking a GPU at the first CUDA call."""

import pytest
from machine import BIG, SMALL
from processes import environment
from sharing import PATIENT, busy, finish_intact
from test_moves import assert_on, cards_of, masked, move


@pytest.mark.parametrize(("dedicated", "gpu"), [("all", 1), ("0", 0), ("none", 0)])
def test_a_waiter_goes_to_a_free_gpu_only_if_both_are_dedicated(machine, dedicated, gpu):
    machine.simulate(cards=3)
    machine.start_daemon(dedicated=dedicated, turn="300ms")
    machine.json("drain", "2")
    sleeper = machine.run("sleeper").hold(BIG)
    home = cards_of(machine, sleeper)
    machine.suspend("sleeper", "released")
    holder = machine.run("busy", env=masked(str(*home))).hold(BIG)
    holder.do("load 1")
    machine.resume("sleeper")
    assert home == [0]
    assert_on(machine, sleeper, gpu)
    holder.do("end-load")
    assert_on(machine, holder, 0)


def test_a_workload_stays_on_the_gpus_that_its_user_has_named(machine):
    machine.simulate(cards=2)
    machine.start_daemon(dedicated="all", turn="100ms")
    programs = [machine.run(name, env=masked("0")).hold(BIG) for name in "ab"]
    for program in programs:
        assert_on(machine, program, 0)


def test_an_idle_workload_moves_to_make_room_for_a_large_one(machine):
    machine.simulate(cards=2)
    machine.start_daemon(dedicated="all")
    small = [machine.run(name, "--gpus", "1", "--memory", "32M", "--idle", "20ms").hold(SMALL * 2) for name in "ab"]
    move(machine, "a", "0")
    move(machine, "b", "1")
    large = machine.run("large", "--gpus", "1").hold(BIG + SMALL * 2)
    [taken] = cards_of(machine, large)
    machine.wait_for("ab"[taken], gpus=[1 - taken], bytes_resident=SMALL * 2)
    for program in small:
        assert_on(machine, program, 1 - taken)
    assert machine.ps("large")["suspends"] == 0


def test_a_job_takes_its_gpu_at_its_first_cuda_call(machine):
    machine.simulate(cards=2)
    job = machine.run("job", "--gpus", "1")
    provisional = environment(job.pid)["CUDA_VISIBLE_DEVICES"]
    machine.run("first", env=masked(provisional)).hold(BIG)
    assert job.do("count")["gpus"] == 1
    assert_on(machine, job.hold(BIG), 1 - int(provisional))
    assert [entry["suspends"] for entry in machine.workloads().values()] == [0, 0]


def test_a_launcher_can_give_each_child_one_of_its_gpus(machine):
    machine.simulate(cards=4)
    ranks = machine.tree(
        "job", 3, "--gpus", "2", prefix="CUDA_VISIBLE_DEVICES=$(cut -d, -f$((i % 2 + 1)) <<<$GPUDOZE_PLACED)"
    )
    provisional = environment(ranks[0].pid)["GPUDOZE_PLACED"].split(",")
    for gpu in provisional:
        machine.json("drain", gpu)
    places = [cards_of(machine, rank.hold(SMALL)) for rank in ranks[:2]]
    assert {*map(int, provisional), *places[0], *places[1]} == {0, 1, 2, 3}
    assert machine.ps("job")["suspends"] == 0
    machine.json("drain", provisional[1], "--undo")
    machine.json("drain", *places[0])
    assert_on(machine, ranks[0], int(provisional[1]))
    assert_on(machine, ranks[1], *places[1])
    assert_on(machine, ranks[2].hold(SMALL), int(provisional[1]))


def test_with_no_daemon_a_job_keeps_the_gpu_that_it_was_started_with(machine):
    machine.simulate(cards=2)
    machine.start_daemon()
    machine.json("drain", "0")
    job = machine.run("job", "--gpus", "1")
    machine.kill_daemon()
    assert_on(machine, job.hold(SMALL), 1)


def test_one_that_is_sent_to_a_busy_gpu_waits_for_it(machine):
    machine.simulate(cards=2)
    machine.start_daemon(dedicated="all", **PATIENT)
    holder = busy(machine, "holder", "--gpus", "1")
    sent = machine.run("sent", "--gpus", "1").hold(BIG)
    [gpu] = machine.ps("holder")["gpus"]
    resuming = machine.begin("resume", "sent", "--gpu", gpu)
    machine.wait_for("sent", gpus=[gpu], waiting=bool)
    machine.let_time_pass()
    assert (resuming.poll(), machine.ps("sent")["gpus"]) == (None, [gpu])
    finish_intact(holder)
    assert machine.collect(resuming).returncode == 0
    assert_on(machine, sent, gpu)
