"""Stream-ordered memory and graphs behave as they do alone, and memory that a program has freed is its to use."""

import pytest
from machine import BIG, CHUNK, MIB, RESIDUE, SMALL
from processes import wait_until

# Rounding this up to whole chunks would waste too much, so gpudoze leaves such allocations to the driver's pool.
ODD = 3 * MIB

BOTH_POOLS = pytest.mark.parametrize("setup", ["init", "pool create"], ids=["default", "created"])


def address(program, buffer):
    return program.do(f"address {buffer}")["address"]


def free_under_a_reader(program):
    """Frees memory that a copy, held up by a long kernel, has yet to read into `result`. Returns where it was."""
    program.hold(SMALL, "queued", "old").hold(SMALL, buffer="result")
    old = address(program, "old")
    program.do("long-kernel", "copy result old device-async", "free old")
    return old


@BOTH_POOLS
def test_a_stream_reuses_what_it_has_freed_without_waiting(machine, setup):
    program = machine.run("a").hold(SMALL)
    program.do(setup)
    old = free_under_a_reader(program)
    used = machine.card()["used"]
    program.do(f"alloc new queued {SMALL}", "copy new a device-async")
    assert (address(program, "new"), machine.card()["used"]) == (old, used)
    program.do("end-kernel")
    machine.cycle("a")
    assert program.do("verify")["bytes"] == 3 * SMALL


def test_another_stream_does_not_get_memory_that_is_still_being_read(machine):
    program = machine.run("a")
    old = free_under_a_reader(program)
    program.do("switch")
    assert address(program.hold(SMALL, "queued", "new"), "new") != old
    program.do("end-kernel", "sync", "verify")


def test_another_stream_gets_freed_memory_once_it_has_been_read(machine):
    program = machine.run("a", "--memory", "40M")
    free_under_a_reader(program)
    program.do("switch", "end-kernel")
    assert program.hold(SMALL, "queued", "new").do("sync", "verify")["bytes"] == 2 * SMALL


@BOTH_POOLS
def test_attributes_are_the_drivers_own(machine, setup):
    def ask(program, interrupt):
        program.do(setup, "pool keep 64M")
        program.hold(SMALL, "pool").hold(ODD, "pool", "odd").hold(2 * SMALL, "pool", "b").do("free b")
        interrupt()
        said = program.do("verify", "pool")
        assert said.pop("reserved") >= said["used"]
        program.finish()
        return said

    assert ask(machine.run("a"), lambda: machine.cycle("a", "released")) == ask(machine.outside(), lambda: None)


@BOTH_POOLS
def test_the_release_threshold_says_whether_freed_memory_stays(machine, setup):
    program = machine.run("a")
    program.do(setup)
    program.hold(BIG, "pool").do("free a")
    wait_until(lambda: machine.card()["used"] < RESIDUE, "the memory to be given back")
    program.do("pool keep -1")
    program.hold(BIG, "pool").do("free a", "sync")
    assert machine.card()["used"] >= BIG
    program.do("pool trim")
    assert machine.card()["used"] < RESIDUE


@BOTH_POOLS
@pytest.mark.parametrize("size", [ODD, 4 * MIB])
def test_what_a_pool_keeps_leaves_the_card_without_being_copied(machine, setup, size):
    program = machine.run("a")
    program.do(setup)
    fill_and_empty_the_pool(program, size)
    with machine.traffic() as moved:
        machine.suspend("a")
    assert machine.card()["used"] < RESIDUE and moved["to_host"] < CHUNK


def test_allocations_outlive_their_pool(machine):
    program = machine.run("a")
    program.do("pool create")
    program.hold(BIG, "pool").hold(ODD, "pool", "odd").do("pool destroy")
    machine.cycle("a", "released")
    program.do("verify", "free a", "free odd")
    program.hold(BIG, "pool").do("verify")


@pytest.mark.parametrize("state", ["parked", "released"])
def test_a_graph_with_allocation_nodes(machine, state):
    program = machine.run("a").hold(2 * SMALL)
    program.do("capture", "add-on-copy a 3", "end-capture", "replay")
    machine.suspend("a", state)
    assert machine.card()["used"] < RESIDUE
    machine.resume("a")
    program.do("replay", "replay", "verify")


def test_a_graph_that_allocates_gets_its_room_from_a_neighbour(machine):
    program = machine.run("a").hold(2 * SMALL)
    program.do("capture", "add-on-copy a 3", "end-capture")
    neighbour = machine.run("b", "--idle", "20ms").hold(BIG)
    program.do("replay", "verify")
    assert machine.used_by(neighbour.pid) < BIG
    neighbour.do("verify")


def fill_and_empty_the_pool(program, size):
    names = [f"b{i}" for i in range(20)]
    program.do("pool keep -1", *(f"alloc {name} queued {size}" for name in names))
    program.do(*(f"free {name}" for name in names), "sync")


def leave_in_the_pool(program, size):
    program.do("pool keep -1", f"alloc big queued {size}", "free big", "sync")


def handle_after_pool(_machine, program):
    leave_in_the_pool(program, BIG + SMALL)
    program.hold(BIG, "single")


def odd_sizes_after_pool(_machine, program):
    leave_in_the_pool(program, BIG + SMALL)
    for i in range(20):
        program.hold(ODD, "pool", f"odd{i}")


def graph_after_pool(_machine, program):
    program.hold(3 * SMALL).do("capture", "add-on-copy a 1", "end-capture")
    leave_in_the_pool(program, 3 * SMALL)
    program.do("replay")


def heap_after_odd_sizes(_machine, program):
    fill_and_empty_the_pool(program, ODD)
    program.hold(BIG, "pool")


def heap_after_odd_sizes_in_a_created_pool(machine, program):
    program.do("pool create")
    heap_after_odd_sizes(machine, program)


def capture_after_holes(machine, program):
    """As torch.cuda.graph() does: empty the cache, begin to capture, allocate."""
    for i in range(44):
        program.hold(CHUNK, buffer=f"b{i}")
    machine.cycle("a")
    program.do(*(f"free b{i}" for i in range(44) if i % 4))
    program.do("capture relaxed", f"alloc a plain {BIG}", "add b0 1", "end-capture", "replay")


@pytest.mark.parametrize("neighbour", [False, True], ids=["alone", "beside-another"])
@pytest.mark.parametrize(
    "scenario",
    [
        handle_after_pool,
        odd_sizes_after_pool,
        graph_after_pool,
        heap_after_odd_sizes,
        heap_after_odd_sizes_in_a_created_pool,
        capture_after_holes,
    ],
)
def test_freed_memory_can_be_had_again_in_another_way(machine, scenario, neighbour):
    """Alone, the failure would be a false out-of-memory. Beside another, it would be waiting for ever."""
    others = [machine.run("b", "--idle", "20ms").hold(4 * CHUNK)] if neighbour else []
    program = machine.run("a")
    scenario(machine, program)
    for each in [program, *others]:
        each.do("verify")


@pytest.mark.parametrize("keeper", ["graph", "pool"])
def test_what_the_driver_keeps_for_one_workload_is_given_up_for_another(machine, keeper):
    program = machine.run("a", "--idle", "20ms").hold(SMALL)
    if keeper == "graph":
        program.do("capture", "add-on-copy a 1", "end-capture", "replay", "verify")
    else:
        program.do("pool keep 1G")
        for i in range(6):
            program.hold(5 * MIB, "pool", f"p{i}")
        program.do(*(f"free p{i}" for i in range(6)), "sync")
    machine.run("b").hold(104 * MIB).finish()
    program.do("verify")
