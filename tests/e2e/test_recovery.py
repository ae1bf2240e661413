"""Killing the daemon or the movers, at any moment, loses nothing."""

import itertools
import random

import pytest
from machine import BIG, CHUNK, SLOW_LINK, SMALL
from processes import alive, wait_until
from program import CRUMB, OUT_OF_MEMORY

VICTIMS = ["daemon", "movers"]
ALL = None


def kill_and_restart(machine, victim, **settings):
    if victim == "movers":
        machine.kill_movers()
    else:
        machine.kill_daemon()
        machine.start_daemon(**settings)


def start(machine, size=SMALL):
    """One workload with memory that the mover moves, and memory that only the driver does."""
    return machine.run("a").hold(size).hold_crumbs(SMALL)


def assert_nothing_lost(machine, program):
    machine.resume("a")
    program.do("verify", "add a 1", "add crumb0 1")
    machine.cycle("a", "released")
    program.do("verify")


@pytest.mark.parametrize("state", ["running", "saved", "parked", "released"])
@pytest.mark.parametrize("victim", VICTIMS)
def test_in_each_state(machine, victim, state):
    machine.start_daemon()
    program = start(machine)
    machine.cycle("a", "released")
    program.do("add a 1")
    if state != "running":
        machine.suspend("a", state)
    kill_and_restart(machine, victim)
    machine.wait_for("a", state=state, held=state != "running", pids=[program.pid])
    assert_nothing_lost(machine, program)


@pytest.mark.parametrize("copier", ["mover", "driver"])
@pytest.mark.parametrize("way", ["to_host", "to_device"])
@pytest.mark.parametrize("victim", VICTIMS)
def test_in_the_middle_of_a_copy(machine, victim, way, copier):
    machine.start_daemon(link=SLOW_LINK)
    if copier == "mover":
        program = machine.run("a").hold(2 * SMALL)
    else:
        program = machine.run("a", env={"GPUDOZE_SIM_LINK": str(2 * SLOW_LINK)}).hold_crumbs(SMALL)
    if way == "to_device":
        machine.suspend("a", "released")
    with machine.until_copying(way):
        command = machine.begin(*(["suspend", "a", "--to", "released"] if way == "to_host" else ["resume", "a"]))
    kill_and_restart(machine, victim)
    machine.collect(command)
    machine.resume("a")
    program.do("verify")


@pytest.mark.parametrize("step", ["Lock", "Checkpoint", "Restore", "Unlock"])
@pytest.mark.parametrize("victim", VICTIMS)
def test_at_each_step_of_the_drivers_checkpoint(machine, victim, step):
    call = f"cuCheckpointProcess{step}"
    machine.record_calls()
    machine.start_daemon(fault=f"{call}:1:delay=500")
    program = start(machine)
    command = machine.begin("suspend", "a", "--to", "released")
    if step in ("Restore", "Unlock"):
        assert machine.collect(command).returncode == 0
        command = machine.begin("resume", "a")
    machine.wait_for_call(call)
    kill_and_restart(machine, victim)
    machine.collect(command)
    assert_nothing_lost(machine, program)


def sample(chooser, calls, count):
    return calls if count is ALL else chooser.sample(calls, count)


@pytest.mark.parametrize(
    ("command", "action", "at_start", "at_work"),
    [
        ("suspend", "fail=999", ALL, ALL),
        ("suspend", "kill", 1, ALL),
        ("resume", "fail=999", 1, ALL),
        ("resume", "kill", 1, 3),
    ],
)
def test_whichever_of_the_movers_calls_goes_wrong(machine, command, action, at_start, at_work):
    """Learns which calls a mover makes, then spoils the first use of each, a daemon at a time.

    Where each fault costs a second of the daemon's back-off, a sample has to do: a mover starts alike for both
    commands, and one that is killed runs none of its own error handling."""
    machine.record_calls()
    machine.start_daemon()
    program = machine.run("a").hold(SMALL).hold(SMALL, buffer="b")

    def attempt(fault):
        program.do("add a 1", "fill b constant 3")
        if command == "resume":
            machine.suspend("a")
        machine.stop_daemon()
        machine.start_daemon(fault=fault)
        return machine.gpudoze(command, "a")

    assert attempt("").returncode == 0
    calls = list(dict.fromkeys(name for mover in machine.movers() for name in machine.calls(mover)))
    started = calls.index("cuEventCreate") + 1
    assert "cuMemMap" in calls[started:]
    machine.resume("a")

    chooser = random.Random(f"{command} {action}")
    for call in sample(chooser, calls[:started], at_start) + sample(chooser, calls[started:], at_work):
        result = attempt(f"{call}:1:{action}")
        assert result.returncode == 0 or result.stderr.count("\n") == 1, (call, result)
        if command == "suspend" and result.returncode != 0:
            program.do("verify")
        machine.stop_daemon()
        machine.start_daemon()
        machine.resume("a")
        program.do("verify")


@pytest.mark.parametrize("seed", [1, 2])
def test_again_and_again_while_busy_programs_take_turns(machine, seed):
    settings = {"turn": "20ms", "dedicated": "all"}
    machine.start_daemon(**settings)
    programs = [machine.run("a").hold(BIG), machine.run("b").hold(BIG, "pool"), machine.run("c").hold_crumbs(BIG)]
    for program in programs:
        program.do("load 2")
    chooser = random.Random(seed)
    for _ in range(12):
        chooser.choice(programs).wait_for_progress()
        wait_until(machine.movers, "a mover")
        kill_and_restart(machine, chooser.choice(VICTIMS), **settings)
    for program in programs:
        program.do("end-load")
    for program in programs:
        program.do("verify")


@pytest.mark.parametrize("state", ["running", "saved"])
def test_without_a_daemon_a_resident_workload_runs_on(machine, state):
    machine.start_daemon()
    program = machine.run("a", "--idle", "50ms" if state == "saved" else "1h").hold(SMALL)
    machine.wait_for("a", state=state)
    machine.kill_daemon()
    program.do("add a 1", "verify", "free a")
    program.hold(BIG).do("verify")
    machine.cycle("a")
    program.do("verify")


@pytest.mark.parametrize("ending", ["kill_daemon", "stop_daemon"])
def test_without_a_daemon_an_evicted_workload_waits_and_says_why(machine, ending):
    machine.start_daemon(park_after="50ms")
    program = machine.run("a", "--idle", "20ms").hold(SMALL)
    machine.wait_for("a", state="parked")
    movers = machine.movers()
    getattr(machine, ending)()
    wait_until(lambda: not any(map(alive, movers)), "the movers to follow their daemon")

    program.send("verify")
    wait_until(lambda: "daemon" in program.stderr(), "an explanation")
    assert not program.has_answered()
    ps = machine.gpudoze("ps")
    assert ps.returncode == 1 and "daemon" in ps.stdout + ps.stderr

    machine.start_daemon()
    program.answer()


@pytest.mark.parametrize("step", [CHUNK, CRUMB], ids=["chunks", "crumbs"])
def test_without_a_daemon_a_newcomer_leaves_room_for_the_next_mover(machine, step):
    """With no room for its mover, the next daemon could evict nobody."""
    machine.start_daemon()
    old, newcomer = machine.run("old").hold(BIG), machine.run("newcomer")
    newcomer.do("init")
    movers = machine.movers()
    machine.kill_daemon()
    wait_until(lambda: not any(map(alive, movers)), "the movers to follow their daemon")

    for i in itertools.count():
        newcomer.send(f"alloc b{i} plain {step}")
        wait_until(lambda: newcomer.has_answered(0.01) or "daemon" in newcomer.stderr(), "memory or an explanation")
        if not newcomer.has_answered():
            break
        newcomer.answer()

    machine.start_daemon(turn="50ms")
    newcomer.answer()
    old.do("verify")


def test_a_workload_keeps_its_name_and_size_under_the_next_daemon(machine):
    machine.start_daemon()
    first, second = machine.tree("a", 2, "--memory", "48M")
    first.hold(2 * SMALL)
    second.do("init")
    kill_and_restart(machine, "daemon")
    machine.wait_for("a", pid=first.process.pid, pids=lambda pids: len(pids) == 2)
    assert second.error(f"alloc a plain {2 * SMALL}") == OUT_OF_MEMORY


def test_a_process_suspended_by_the_driver_alone_is_found_again(machine):
    machine.start_daemon()
    program = machine.outside().hold(SMALL)
    name = machine.suspend(program.pid, "released")["name"]
    kill_and_restart(machine, "daemon")
    machine.wait_for(name, state="released", held=True)
    machine.resume(program.pid)
    program.do("verify")


def test_a_workload_that_died_with_no_daemon_is_forgotten(machine):
    machine.start_daemon()
    program = machine.run("a").hold(SMALL)
    machine.suspend("a")
    machine.kill_daemon()
    program.process.kill()
    program.process.wait()
    assert machine.gpudoze("ps").returncode == 0
    machine.start_daemon()
    assert machine.workloads() == {}


def test_an_interrupted_suspend_command_leaves_a_workload_that_can_be_resumed(machine):
    machine.start_daemon(link=SLOW_LINK)
    program = machine.run("a").hold(SMALL)
    with machine.until_copying("to_host"):
        command = machine.begin("suspend", "a")
    command.kill()
    machine.resume("a")
    program.do("verify")
