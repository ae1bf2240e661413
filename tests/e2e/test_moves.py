"""Resuming on another GPU."""

import pytest
from machine import BIG, CHUNK, SMALL
from processes import wait_until
from program import assert_shared, connected, write_shared

STYLES = ["plain", "pitch", "pool", "queued", "expandable", "released", "aliased"]


def masked(gpus):
    return {"CUDA_VISIBLE_DEVICES": gpus}


def move(machine, target, gpus):
    said = machine.json("resume", target, "--gpu", gpus)
    assert said["state"] == "running"
    return said


def cards_of(machine, program):
    return [card["index"] for card in machine.cards() if any(p["pid"] == program.pid for p in card["processes"])]


def assert_on(machine, program, *gpus):
    program.do("verify")
    assert cards_of(machine, program) == list(gpus)


@pytest.mark.parametrize("env", [{}, masked("0")], ids=["all-visible", "masked"])
@pytest.mark.parametrize("state", [None, "parked", "released"])
def test_every_byte_arrives(machine, state, env):
    machine.simulate(cards=2)
    program = machine.run("a", env=env).hold_crumbs(CHUNK)
    for style in STYLES:
        program.hold(2 * CHUNK, style, style)
    program.do("capture", "add plain 1", "end-capture", "replay")
    if state:
        machine.suspend("a", state)
    assert move(machine, "a", "1")["gpus"] == [1] == machine.ps("a")["gpus"]
    program.do("replay")
    assert_on(machine, program.hold(SMALL, buffer="later"), 1)
    wait_until(lambda: machine.card(0)["used"] == 0, "the old GPU to be empty, of its mover too")


def test_a_busy_workload_moves_again_and_again(machine):
    machine.simulate(cards=3)
    program = machine.run("a").hold(SMALL)
    program.do("load 2")
    for gpu in [1, 2, 0, 2]:
        move(machine, "a", machine.card(gpu)["uuid"])
        program.wait_for_progress()
        assert cards_of(machine, program) == [gpu]
    program.do("end-load", "verify")


def test_the_image_goes_along_so_nothing_is_saved_twice(machine):
    machine.simulate(cards=2)
    program = machine.run("a").hold(BIG)
    move(machine, "a", "1")
    assert machine.suspend("a")["bytes_copied"] < CHUNK
    assert BIG <= machine.ps("a")["bytes_image"] < 2 * BIG
    machine.resume("a")
    assert_on(machine, program, 1)
    assert program.do("nvml")["free"] == program.do("meminfo")["free"]


def test_a_spilled_image_moves(machine):
    machine.simulate(cards=2)
    machine.start_daemon(host_memory="32M", spill_dir=machine.folder)
    program = machine.run("a").hold(BIG)
    machine.suspend("a", "released")
    assert machine.ps("a")["bytes_spilled"] > 0
    move(machine, "a", "1")
    assert_on(machine, program, 1)


def test_a_workload_on_two_gpus_keeps_its_peer_access(machine):
    machine.simulate(cards=4)
    program = machine.run("a", env=masked("0,1")).hold(SMALL)
    program.do("gpu 1", "peer 0")
    program.hold(2 * SMALL, buffer="b")
    for gpus in [(1, 2), (0, 3), (1, 2)]:
        move(machine, "a", ",".join(map(str, gpus)))
        program.do("add a 1")
        assert_on(machine, program, *gpus)


def test_processes_that_share_memory_move_together(machine):
    machine.simulate(cards=2)
    lender, borrower, late = connected(lambda fds: machine.tree("a", 3, pass_fds=fds))
    lender.hold(SMALL).lend("a", borrower)
    write_shared("a", lender, borrower)
    move(machine, "a", "1")
    borrower.do("verify")
    lender.lend("a", late)
    write_shared("a", late, lender, borrower)
    assert_shared("a", lender, borrower, late)
    for program in (lender, borrower, late):
        assert_on(machine, program, 1)


def test_a_process_with_no_context_yet_moves_too(machine):
    machine.simulate(cards=2)
    worker, launcher = machine.tree("a", 2)
    worker.hold(SMALL)
    machine.suspend("a", "released")
    launcher.do("count")
    move(machine, "a", "1")
    assert_on(machine, launcher.hold(SMALL), 1)


@pytest.mark.parametrize("visible", ["2", "GPU-5102"])
def test_a_later_process_follows_the_move_even_under_another_daemon(machine, visible):
    machine.simulate(cards=3)
    machine.start_daemon()
    machine.env |= masked(visible)
    first, later = machine.tree("a", 2)
    first.hold(SMALL)
    move(machine, "a", "0")
    move(machine, "a", "1")
    machine.kill_daemon()
    machine.start_daemon()
    assert_on(machine, later.hold(SMALL), 1)
    # What it hands on to its own children is not translated twice.
    later.do("exec")
    assert_on(machine, later.hold(SMALL), 1)


def test_the_new_gpu_makes_room(machine):
    machine.simulate(cards=2)
    program = machine.run("a").hold(BIG)
    resident = machine.run("b", "--idle", "20ms", env=masked("1")).hold(BIG)
    move(machine, "a", "1")
    assert_on(machine, program, 1)
    assert_on(machine, resident, 1)


def test_a_process_without_the_preload_moves(machine):
    machine.simulate(cards=2)
    program = machine.outside().hold(SMALL)
    machine.suspend(program.pid, "released")
    move(machine, program.pid, "1")
    assert_on(machine, program, 1)


def test_naming_its_own_gpu_is_a_plain_resume(machine):
    machine.simulate(cards=2, driver=570)
    program = machine.run("a").hold(SMALL)
    machine.suspend("a")
    move(machine, "a", "0")
    assert_on(machine, program, 0)


@pytest.mark.parametrize(
    ("knobs", "style", "gpus", "cause"),
    [
        ({}, "plain", "2", "there is no GPU '2'"),
        ({}, "plain", "", "there is no GPU ''"),
        ({}, "plain", "0,1", "as many GPUs as it uses"),
        ({}, "managed", "1", "managed memory"),
        ({"driver": 570}, "plain", "1", "older than 580"),
        ({"mode": "mig"}, "plain", "1", "MIG"),
        ({"mode": "mps"}, "plain", "1", "MPS"),
        ({"mode": "exclusive"}, "plain", "1", "exclusive-process"),
    ],
)
def test_what_can_never_work_is_refused_and_changes_nothing(machine, knobs, style, gpus, cause):
    machine.simulate(cards=2, **knobs)
    program = machine.run("a").hold(SMALL, style)
    assert cause in machine.refusal("resume", "a", "--gpu", gpus)
    assert machine.ps("a")["suspends"] == 0
    assert_on(machine, program, 0)


@pytest.mark.parametrize("driver_does", ["refused", "ignored"])
def test_a_driver_that_will_not_move_it_loses_nothing(machine, driver_does):
    machine.simulate(cards=2, masked_moves=driver_does)
    machine.env |= masked("0")
    first, second, later = machine.tree("a", 3)
    first.hold(SMALL)
    second.hold(SMALL)
    assert "CUDA_VISIBLE_DEVICES" in machine.refusal("resume", "a", "--gpu", "1")
    for program in (first, second, later.hold(SMALL)):
        assert_on(machine, program, 0)
    machine.cycle("a", "released")
    assert "has refused" in machine.refusal("resume", "a", "--gpu", "1")
    assert_on(machine, first, 0)


def test_a_release_that_fails_ends_the_move(machine):
    machine.simulate(cards=2)
    machine.start_daemon(fault="cuCheckpointProcessCheckpoint:1+:fail=801")
    program = machine.run("a").hold(SMALL)
    assert "NOT_SUPPORTED" in machine.refusal("resume", "a", "--gpu", "1")
    assert_on(machine, program, 0)


@pytest.mark.parametrize("victim", ["daemon", "movers"])
@pytest.mark.parametrize("step", ["Lock", "Checkpoint", "Restore", "Unlock"])
def test_a_kill_during_a_move_loses_nothing(machine, step, victim):
    machine.simulate(cards=3)
    machine.record_calls()
    machine.start_daemon(fault=f"cuCheckpointProcess{step}:1:delay=300")
    programs = [program.hold(SMALL).hold_crumbs(CHUNK) for program in machine.tree("a", 2)]
    command = machine.begin("resume", "a", "--gpu", "1")
    machine.wait_for_call(f"cuCheckpointProcess{step}")
    machine.kill_daemon() if victim == "daemon" else machine.kill_movers()
    machine.collect(command)
    for gpu in (1, 2):
        move(machine, "a", gpu)
        for program in programs:
            assert_on(machine, program, gpu)
