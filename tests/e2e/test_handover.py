"""A hand-over does its work early, does only what is needed, and does several things at once."""

import json

from machine import BIG, CARD, CHUNK, MIB, OVERHEAD, SLOW_LINK, SMALL
from processes import wait_until

SLAB = 32 * MIB

# Long enough for a test to act while the driver restores a process.
SLOW_RESTORE = "cuCheckpointProcessRestore:1:delay=1500"


def free_on_card(machine):
    return (CARD - machine.card()["used"]) // CHUNK * CHUNK


def wake(program):
    """With work that does not use the link. Waiting alone would not do, since there is nothing to wait for."""
    program.do("add a 1 0 64K", "sync")


def test_an_early_save_is_abandoned_when_the_workload_wakes(machine):
    machine.start_daemon(link=SLOW_LINK)
    program = machine.run("a", "--idle", "50ms")
    program.do("long-kernel", "switch")
    program.hold(BIG)
    with machine.traffic() as moved:
        with machine.until_copying("to_host"):
            program.do("end-kernel")
        program.do("add a 1", "long-kernel")
        machine.let_time_pass()
    assert moved["to_host"] < BIG / 2
    with machine.traffic() as later:
        assert machine.ps("a")["state"] == "running"
    assert later["to_host"] == 0
    program.do("end-kernel", "verify")


def test_only_the_bytes_that_a_newcomer_needs_leave_and_return(machine):
    first = machine.run("a", "--idle", "50ms").hold(BIG)
    machine.wait_for("a", state="saved")
    second = machine.run("b")
    second.do("init")
    with machine.traffic() as leaving:
        second.hold(free_on_card(machine) + SMALL)
    assert leaving["to_host"] < OVERHEAD
    second.finish()
    with machine.traffic() as returning:
        wake(first)
    assert SMALL - CHUNK <= returning["to_device"] < 2 * SMALL
    first.do("verify")


def test_constant_memory_is_evicted_first(machine):
    # The zeros lie in the middle, so that no order of addresses finds them by luck.
    first = machine.run("a", "--idle", "50ms").hold(SMALL)
    first.do(f"alloc zeros plain {3 * SMALL}", "expect zeros constant 0")
    first.hold(SMALL, buffer="b")
    machine.wait_for("a", state="saved")
    with machine.traffic() as moved:
        second = machine.run("b").hold(BIG)
        assert machine.used_by(first.pid) < 4 * SMALL
        second.finish()
        wake(first)
    assert max(moved.values()) < OVERHEAD
    first.do("verify")


def test_one_workload_comes_in_while_a_busy_one_goes_out(machine):
    size = 6 * SMALL
    machine.start_daemon(turn="100ms", link=4 * SLOW_LINK)
    incoming = machine.run("a").hold(size)
    machine.suspend("a")
    busy = machine.run("b").hold(size)
    start, samples = machine.card(), []

    def has_arrived():
        # Work that does not use the link, so that all the traffic is the hand-over's.
        if busy.has_answered():
            busy.answer()
            busy.send("add a 1 0 64K")
        card = machine.card()
        samples.append([card[key] - start[key] for key in ("bytes_to_host", "bytes_to_device")])
        return samples[-1][1] >= size

    busy.send("add a 1")
    resume = machine.begin("resume", "a")
    wait_until(has_arrived, "a to come in")
    assert machine.collect(resume).returncode == 0

    # One after the other, only what fitted in the free memory could have come in while b was still going out.
    all_out = samples[-1][0]
    assert max(came for went, came in samples if went < all_out - CHUNK) > CARD - size
    incoming.do("verify")
    incoming.finish()
    busy.answer()
    busy.do("verify")


def test_host_memory_is_pinned_while_a_waiter_sits_out_a_turn(machine):
    machine.record_calls()
    machine.start_daemon(turn="1h")
    first, second = machine.run("a").hold(BIG), machine.run("b")
    first.do("long-kernel")
    with machine.traffic() as moved:
        second.send(f"alloc a plain {BIG}")
        machine.wait_for_call("cuMemHostRegister_v2")
    assert moved["to_host"] < OVERHEAD and not second.has_answered()
    assert machine.wait_for("a", bytes_image=bool)["suspends"] == 0
    first.do("end-kernel")
    second.answer()
    second.finish()
    first.do("verify")


def begin_slow_restore(machine):
    """Returns, with the resume command, once part of the image is on the card and the driver is still at work."""
    before = machine.card()["bytes_to_device"]
    resume = machine.begin("resume", "a", "--json")
    wait_until(lambda: machine.card()["bytes_to_device"] >= before + SLAB, "part of the image to be fetched")
    assert "cuCheckpointProcessUnlock" not in machine.calls()
    return resume


def test_the_image_is_fetched_while_the_driver_restores(machine):
    machine.record_calls()
    machine.start_daemon(fault=SLOW_RESTORE)
    # Handles that are slow to come, as on a busy machine, are no reason to fetch anything twice.
    program = machine.run("a", env={"GPUDOZE_SIM_FAULT": "cuMemCreate:1+:delay=30"}).hold(BIG)
    machine.cycle("a")
    used = machine.card()["used"]
    machine.suspend("a", "released")
    with machine.traffic() as moved:
        said = json.loads(machine.collect(begin_slow_restore(machine)).stdout)
    assert BIG <= moved["to_device"] < BIG + OVERHEAD
    assert abs(said["bytes_copied"] - moved["to_device"]) < OVERHEAD
    assert machine.card()["used"] == used
    program.do("verify")


def test_a_restore_that_runs_out_of_memory_leaves_nothing_on_the_card(machine):
    machine.record_calls()
    machine.start_daemon(fault=SLOW_RESTORE)
    outsider = machine.outside()
    outsider.do("init")
    machine.run("a").hold(BIG).hold_crumbs(SMALL)
    machine.suspend("a", "released")
    used = machine.card()["used"]

    resume = begin_slow_restore(machine)
    outsider.do(f"alloc a plain {free_on_card(machine) - 2 * CHUNK}")
    result = machine.collect(resume)
    assert result.returncode == 1 and "OUT_OF_MEMORY" in result.stderr
    outsider.do("free a")
    wait_until(lambda: machine.card()["used"] == used, "what was fetched to be freed")
    assert "OUT_OF_MEMORY" in machine.wait_for("a", held=True)["limit"]

    # The driver still calls the process checkpointed, and only a new attempt shows that it is lost.
    assert "cuCheckpointProcessRestore" in machine.refusal("resume", "a")
    wait_until(lambda: machine.card()["used"] == used, "what was fetched again to be freed")
    machine.run("b").hold(BIG).do("verify")
