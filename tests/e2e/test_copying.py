"""What need not cross the link does not, by the simulator's own counters."""

import pytest
from machine import BIG, CHUNK, MIB, OVERHEAD


def measured_cycle(machine, program):
    """Parks and resumes. Returns the bytes out and in, having checked that gpudoze reports the same."""
    program.do("sync")
    with machine.traffic() as leaving:
        suspended = machine.suspend("a")
    with machine.traffic() as returning:
        resumed = machine.resume("a")
    assert abs(suspended["bytes_copied"] - leaving["to_host"]) < OVERHEAD
    assert abs(resumed["bytes_copied"] - returning["to_device"]) < OVERHEAD
    entry = machine.ps("a")
    assert entry["last_suspend"]["bytes_copied"] == suspended["bytes_copied"]
    assert entry["last_resume"]["bytes_copied"] == resumed["bytes_copied"]
    program.do("verify")
    return leaving["to_host"] // MIB * MIB, returning["to_device"] // MIB * MIB


@pytest.mark.parametrize("style", ["plain", "expandable", "aliased"])
def test_unchanged_memory_leaves_the_card_once(machine, style):
    program = machine.run("a").hold(BIG, style)
    assert measured_cycle(machine, program) == (BIG, BIG)
    assert measured_cycle(machine, program) == (0, BIG)


@pytest.mark.parametrize("bit", [0, 63, 8 * CHUNK - 1, 8 * 33 * MIB + 12345, 8 * BIG - 1])
def test_one_changed_bit_costs_one_chunk(machine, bit):
    program = machine.run("a").hold(BIG)
    machine.cycle("a")
    program.do(f"flip a {bit}")
    assert measured_cycle(machine, program) == (CHUNK, BIG)


def test_changes_that_would_cancel_in_a_weak_hash_are_noticed(machine):
    program = machine.run("a").hold(BIG)
    machine.cycle("a")
    # The top bit of two words leaves both their sum and their XOR as they were.
    program.do("flip a 63", "flip a 127", "add a 1 2M 64K", "add a -1 3M 64K")
    assert measured_cycle(machine, program) == (2 * CHUNK, BIG)


@pytest.mark.parametrize("contents", ["expect a constant 0", "fill a constant 0", "fill a constant 0x3f800000"])
def test_constant_memory_never_crosses_the_link(machine, contents):
    program = machine.run("a")
    program.do(f"alloc a plain {BIG}", contents)
    assert measured_cycle(machine, program) == (0, 0)
    assert machine.ps("a")["bytes_image"] < CHUNK


def test_a_chunk_can_stop_and_start_being_constant(machine):
    program = machine.run("a")
    program.do(f"alloc a plain {BIG}", "fill a constant 7", f"flip a {8 * 5 * MIB}")
    # A chunk that is nearly constant may travel compressed.
    assert max(measured_cycle(machine, program)) <= CHUNK
    program.do("fill a constant 8")
    assert measured_cycle(machine, program) == (0, 0)
    program.do("fill a seed 1")
    assert measured_cycle(machine, program) == (BIG, BIG)


def test_an_image_outlives_the_mover_that_wrote_it(machine):
    program = machine.run("a").hold(BIG)
    machine.cycle("a")
    machine.kill_movers()
    assert measured_cycle(machine, program) == (0, BIG)


def test_host_memory_is_pinned_once(machine):
    machine.record_calls()
    program = machine.run("a").hold(BIG)
    machine.cycle("a")
    pinnings = machine.calls().count("cuMemHostRegister_v2")
    assert pinnings > 0
    for state in ["parked", "released"]:
        program.do("add a 1")
        machine.cycle("a", state)
    assert machine.calls().count("cuMemHostRegister_v2") == pinnings


def test_memory_that_cannot_be_pinned_is_copied_all_the_same(machine):
    machine.start_daemon(fault="cuMemHostRegister:1+:fail=2")
    assert measured_cycle(machine, machine.run("a").hold(BIG)) == (BIG, BIG)
