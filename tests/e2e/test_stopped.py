"""Workloads that cannot answer: stopped by a signal or by Ctrl-Z, or frozen with their container."""

import contextlib
import os
import signal
from pathlib import Path

import pytest
from machine import BIG, RESIDUE, SLOW_LINK, SMALL
from processes import stop, wait_until, wait_until_stopped


@pytest.mark.parametrize("state", ["parked", "released"])
def test_a_stopped_workload_is_thawed_for_a_suspend_and_stopped_again(machine, state):
    program = machine.run("a").hold(BIG)
    stop(program.pid)
    machine.suspend("a", state)
    assert machine.card()["used"] < RESIDUE
    wait_until_stopped(program.pid)
    machine.resume("a")
    wait_until_stopped(program.pid)
    os.kill(program.pid, signal.SIGCONT)
    program.do("verify")


def test_a_stopped_workload_does_not_keep_others_off_the_card(machine):
    machine.start_daemon(turn="100ms")
    program = machine.run("a").hold(BIG)
    stop(program.pid)
    machine.run("b").hold(BIG).finish()
    wait_until_stopped(program.pid)
    os.kill(program.pid, signal.SIGCONT)
    program.do("verify")


def test_a_stopped_process_without_gpudoze_is_thawed_for_the_driver(machine):
    program = machine.outside().hold(SMALL)
    stop(program.pid)
    machine.suspend(program.pid, "released")
    wait_until_stopped(program.pid)
    machine.resume(program.pid)
    os.kill(program.pid, signal.SIGCONT)
    program.do("verify")


@pytest.mark.parametrize("state", ["running", "released"])
def test_a_stopped_workload_is_found_by_the_next_daemon(machine, state):
    machine.start_daemon()
    program = machine.run("a").hold(BIG)
    if state != "running":
        machine.suspend("a", state)
    stop(program.pid)
    machine.kill_daemon()
    machine.start_daemon(turn="50ms")
    machine.wait_for("a", state=state, pids=[program.pid], bytes_total=BIG.__le__)
    machine.run("b").hold(BIG).finish()
    machine.resume("a")
    wait_until_stopped(program.pid)
    os.kill(program.pid, signal.SIGCONT)
    program.do("verify")


def test_a_process_stopped_while_it_waits_keeps_no_room_reserved(machine):
    machine.start_daemon(turn="50ms")
    outsider, waiter = machine.outside().hold(BIG), machine.run("waiter")
    waiter.do("init")
    waiter.send(f"alloc a plain {BIG}")
    machine.wait_for("waiter", waiting=bool)
    stop(waiter.pid)
    outsider.finish()
    machine.run("b").hold(BIG).finish()
    os.kill(waiter.pid, signal.SIGCONT)
    waiter.answer()


def press_ctrl_z(program):
    os.killpg(program.pid, signal.SIGTSTP)
    wait_until(lambda: "Stopped" in program.stderr(), "the shell to take the terminal back")


def test_a_job_that_reads_its_terminal_can_be_suspended_after_ctrl_z(machine):
    """Each time that it is continued in the background, its read stops it again."""
    program = machine.run_at_terminal("a").hold(BIG)
    press_ctrl_z(program)
    machine.cycle("a", "released")
    wait_until_stopped(program.pid)
    program.send("fg")
    program.do("verify")


def test_a_job_brought_to_the_foreground_during_a_suspend_is_not_stopped_again(machine):
    machine.start_daemon(link=SLOW_LINK)
    program = machine.run_at_terminal("a").hold(2 * SMALL)
    press_ctrl_z(program)
    with machine.until_copying("to_host"):
        suspend = machine.begin("suspend", "a")
    program.send("fg")
    assert machine.collect(suspend).returncode == 0
    assert program.do("pid")["pid"] == program.pid


@pytest.fixture
def frozen(machine):
    """`with frozen(pid):` is what `docker pause` does, in a cgroup below the test's own."""
    mounts = [Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup/unified")]
    mount = next((mount for mount in mounts if (mount / "cgroup.controllers").exists()), None)
    if os.geteuid() != 0 or not mount:
        pytest.skip("needs root and the unified cgroup hierarchy")
    home = mount / Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    group = home / machine.folder.name
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")

    @contextlib.contextmanager
    def freeze(pid):
        (group / "cgroup.procs").write_text(str(pid))
        try:
            (group / "cgroup.freeze").write_text("1")
            wait_until(lambda: "frozen 1" in (group / "cgroup.events").read_text(), "the cgroup to freeze")
            yield
        finally:
            # Leaving the group thaws it.
            (home / "cgroup.procs").write_text(str(pid))

    yield freeze
    group.rmdir()


@pytest.mark.parametrize("preloaded", [True, False], ids=["preloaded", "outside"])
def test_a_frozen_process_is_refused_until_it_is_thawed(machine, frozen, preloaded):
    program = (machine.run("a") if preloaded else machine.outside()).hold(SMALL)
    with frozen(program.pid):
        assert "frozen" in machine.refusal("suspend", program.pid)
    program.do("verify")
    machine.cycle(program.pid, "released")
    program.do("verify")


def test_a_frozen_workload_that_cannot_resume_does_not_starve_others(machine, frozen):
    machine.start_daemon(turn="50ms")
    program = machine.run("a").hold(BIG)
    machine.suspend("a")
    other = machine.run("b").hold(BIG)
    other.do("load 1")
    with frozen(program.pid):
        assert "frozen" in machine.refusal("resume", "a")
        other.wait_for_progress()
    other.do("end-load", "verify")
    machine.resume("a")
    program.do("verify")


def test_a_frozen_workload_outlasts_the_next_daemons_wait_for_it(machine, frozen):
    machine.start_daemon()
    program = machine.run("a").hold(SMALL)
    with frozen(program.pid):
        machine.kill_daemon()
        machine.start_daemon()
        assert "frozen" in machine.refusal("suspend", "a")
        machine.run("b").hold(SMALL).finish()
    assert machine.suspend("a")["bytes_copied"] >= SMALL
    machine.resume("a")
    program.do("verify")
