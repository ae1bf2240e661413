"""What need not cross the link does not, by the simulator's own counters."""

import pytest
from machine import BIG, CHUNK, MIB, OVERHEAD, SMALL
from processes import wait_until

WEIGHTS = 2 * SMALL
CHUNK_WORDS = CHUNK // 8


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


@pytest.mark.parametrize(("kind", "most"), [("bf16", 0.75), ("fp16", 0.92)])
def test_weights_travel_packed_and_zeros_not_at_all(machine, kind, most):
    program = machine.run("a").hold(WEIGHTS, buffer="weights", kind=kind)
    program.do(f"alloc cache plain {2 * WEIGHTS}", "expect cache constant 0")
    first_out, first_in = measured_cycle(machine, program)
    assert WEIGHTS / 2 < first_out == first_in < most * WEIGHTS

    program.do("add weights 1 5M 64K")
    repeat_out, repeat_in = measured_cycle(machine, program)
    assert 0 < repeat_out <= 0.1 * WEIGHTS
    assert repeat_in < most * WEIGHTS


def test_the_format_is_chosen_for_each_chunk(machine):
    program = machine.run("a").hold(WEIGHTS, kind="bf16")
    # It keeps each 16-bit value's exponent far from its neighbours', so that half is no longer like weights.
    program.do(f"add a 0x6000400020000000 0 {WEIGHTS // 2}")
    program.hold(SMALL, buffer="noise")
    raw = WEIGHTS // 2 + SMALL
    for moved in measured_cycle(machine, program):
        assert raw + WEIGHTS / 4 < moved <= raw + 0.75 * WEIGHTS / 2


@pytest.mark.parametrize("kind", ["seed", "bf16", "fp16"])
def test_a_flipped_bit_and_swapped_words_are_noticed(machine, kind):
    program = machine.run("a").hold(4 * CHUNK, kind=kind)
    machine.cycle("a")
    # The words share a vector, a strip, a tile, only a chunk, and nothing: each level of the hash must tell.
    swaps = [(f"swap a 0 {distance}", 1) for distance in (1, 64, 2, CHUNK_WORDS // 2)]
    for change, chunks in [("flip a 16", 1), *swaps, (f"swap a 5 {5 + CHUNK_WORDS}", 2)]:
        program.do(change)
        moved = measured_cycle(machine, program)[0]
        assert chunks * CHUNK / 2 <= moved <= chunks * CHUNK, change


# The mover's first launch hashes and its first copy fetches the hashes. The second of each reads the data again.
@pytest.mark.parametrize(("kind", "reader"), [("seed", "cuMemcpyDtoHAsync_v2"), ("bf16", "cuLaunchKernel")])
def test_small_writes_in_the_middle_of_a_save_that_are_later_undone(machine, kind, reader):
    """A chunk that was hashed before its write and read after it would, if committed, bring the write back."""
    machine.record_calls()
    machine.start_daemon(fault=f"{reader}:2:delay=1000")
    program = machine.run("a", "--idle", "50ms")
    writes = ["flip a 77", "swap a 100 109"]
    # The long kernel, on a stream of its own, says when a save may run, and keeps a later one from mending the image.
    program.do("long-kernel", "switch")
    # With more chunks, the save could notice the waking before it came to commit this one.
    program.hold(CHUNK, kind=kind).do("end-kernel")
    wait_until(lambda: any(machine.calls(pid).count(reader) == 2 for pid in machine.movers()), "the hashing to end")
    program.do("long-kernel", "switch", *writes)
    machine.let_time_pass()
    assert machine.ps("a")["last_save"] is None
    program.do(*writes, "end-kernel")
    machine.cycle("a")
    program.do("verify")
