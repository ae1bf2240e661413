"""A workload is a process tree, whose members fork, exec and die."""

import os

import pytest
from machine import BIG, RESIDUE, SLOW_LINK, SMALL
from processes import alive, holds_image, kill, open_files, wait_until


@pytest.mark.parametrize("state", ["parked", "released"])
def test_a_tree_is_one_workload(machine, state):
    programs = [program.hold(SMALL) for program in machine.tree("a", 3)]
    assert list(machine.workloads()) == ["a"]
    entry = machine.ps("a")
    assert entry["pid"] == programs[0].process.pid
    assert sorted(entry["pids"]) == sorted(program.pid for program in programs)

    said = machine.suspend(programs[1].pid, state)
    assert said["name"] == "a" and said["bytes_total"] >= 3 * SMALL
    assert machine.card()["used"] < SMALL
    machine.resume(entry["pid"])
    for program in programs:
        program.do("verify")


def test_a_process_that_first_uses_cuda_while_its_tree_is_held_waits_too(machine):
    early, late = machine.tree("a", 2)
    early.hold(SMALL)
    machine.suspend("a")
    late.send(f"alloc a plain {SMALL}")
    machine.let_time_pass()
    assert not late.has_answered()
    machine.resume("a")
    late.answer()
    early.do("verify")


def test_a_tree_lives_on_after_its_first_process(machine):
    (child,) = machine.tree("a", 1)
    child.hold(SMALL)
    kill(child.process.pid)
    machine.cycle("a")
    child.do("verify")


@pytest.mark.parametrize("state", ["parked", "released"])
def test_a_tree_resumes_without_a_member_that_died(machine, state):
    survivor, victim = (program.hold(SMALL) for program in machine.tree("a", 2))
    machine.suspend("a", state)
    kill(victim.pid)
    machine.resume("a")
    survivor.do("verify")
    assert machine.ps("a")["pids"] == [survivor.pid]


@pytest.mark.parametrize("way", ["to_host", "to_device"])
def test_a_workload_that_dies_in_mid_copy_leaves_nothing_on_the_card(machine, way):
    machine.start_daemon(link=SLOW_LINK)
    program = machine.run("a").hold(2 * SMALL)
    if way == "to_device":
        machine.suspend("a")
    with machine.until_copying(way):
        command = machine.begin("suspend" if way == "to_host" else "resume", "a")
    kill(program.pid)
    assert machine.collect(command).returncode == 1
    machine.wait_until_gone("a")
    wait_until(lambda: machine.card()["used"] < RESIDUE, "the memory to be freed")


@pytest.mark.parametrize("state", ["saved", "parked", "released"])
def test_a_forked_child_holds_no_image_and_no_socket(machine, state):
    program = machine.run("a").hold(BIG)
    sockets = {name for name in open_files(program.pid).values() if name.startswith("socket:")}
    machine.suspend("a", state)
    child = program.do("fork")["pid"]
    assert sockets
    assert holds_image(program.pid)
    wait_until(lambda: not holds_image(child), "the child to close the image")
    wait_until(lambda: sockets.isdisjoint(open_files(child).values()), "it to close the socket")
    assert alive(child)
    machine.resume("a")
    program.do("verify")
    assert machine.ps("a")["pids"] == [program.pid]


@pytest.mark.parametrize("state", ["parked", "released"])
def test_forked_children_neither_block_a_suspend_nor_keep_the_memory(machine, state):
    program = machine.run("a").hold(BIG)
    program.do("load 2", "fork", "fork")
    for _ in range(10):
        leaver = program.do("fork exit")["pid"]
        wait_until(lambda pid=leaver: not alive(pid), "the child to exit")
    machine.suspend("a", state)
    assert machine.card()["used"] < RESIDUE
    machine.resume("a")
    program.do("end-load", "verify")


def test_exec_drops_the_old_memory_and_stays_in_the_workload(machine):
    program = machine.run("a").hold(BIG)
    machine.cycle("a")
    program.do("exec", "pid")
    assert not holds_image(program.pid)
    program.hold(BIG)
    entry = machine.ps("a")
    assert entry["pids"] == [program.pid] and entry["bytes_total"] < 2 * BIG
    machine.cycle("a", "released")
    program.do("verify")


def test_the_id_of_a_thread_names_its_workload(machine):
    """htop shows these. Taken for a process of its own, one would be checkpointed behind the preload's back."""
    program = machine.run("a").hold(SMALL)
    thread = next(task for task in os.listdir(f"/proc/{program.pid}/task") if int(task) != program.pid)
    assert machine.suspend(thread)["name"] == "a"
    machine.resume(thread)
    program.do("verify")


def test_a_tree_started_without_gpudoze_is_suspended_by_the_driver_alone(machine):
    *users, bystander = machine.tree(None, 3)
    for program in users:
        program.hold(SMALL).do("load 2")
    other = machine.outside().hold(SMALL)
    root = bystander.process.pid

    assert machine.json("suspend", root)["state"] == "released"
    assert [machine.used_by(program.pid) for program in users] == [0, 0]
    (entry,) = machine.workloads().values()
    assert (entry["state"], entry["held"], entry["pid"]) == ("released", True, root)
    other.do("verify")

    machine.resume(root)
    for program in users:
        program.wait_for_progress()
        program.do("end-load", "verify")


def test_without_the_preload_there_is_no_parking(machine):
    program = machine.outside().hold(SMALL)
    assert "released" in machine.refusal("suspend", program.pid, "--to", "parked")
    program.do("verify")


def test_a_tree_that_the_driver_cannot_wholly_suspend_runs_on(machine):
    ordinary, unsupported = machine.tree(None, 2)
    ordinary.hold(SMALL)
    unsupported.hold(SMALL, "managed")
    machine.refusal("suspend", ordinary.process.pid)
    ordinary.do("verify")
    unsupported.do("verify")


def test_a_process_that_does_not_use_cuda_is_refused(machine):
    assert "CUDA" in machine.refusal("suspend", machine.outside().pid)
    assert machine.workloads() == {}
