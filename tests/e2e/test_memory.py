"""However a program gets its memory, it keeps every byte, and the driver seems to behave as it does alone."""

import pytest
from machine import BIG, CARD, CHUNK, MIB, OVERHEAD, RESIDUE, SHOWN, SMALL
from processes import open_files, wait_until
from program import OUT_OF_MEMORY

MOVABLE = ["plain", "pitch", "pool", "expandable", "released", "single", "aliased", "shareable"]


@pytest.mark.parametrize("style", MOVABLE)
def test_memory_leaves_the_card_and_returns_intact(machine, style):
    program = machine.run("a").hold(BIG, style)
    for turn, state in enumerate(["saved", "parked", "released", "parked"]):
        program.do(f"add a {turn + 1} {turn * 10}M 5M", f"flip a {turn * 99_000_001}")
        said = machine.suspend("a", state)
        assert BIG <= said["bytes_total"] < 2 * BIG
        least, most = (BIG, CARD) if state == "saved" else (0, RESIDUE)
        assert least <= machine.card()["used"] < most
        if state == "released":
            assert machine.used_by(program.pid) == 0
        machine.resume("a")
        program.do("verify")
    program.do("free a")
    wait_until(lambda: machine.card()["used"] < RESIDUE, "the memory to be given back")


@pytest.mark.parametrize("state", ["parked", "released"])
def test_small_and_pooled_memory_survives_beside_the_rest(machine, state):
    program = machine.run("a")
    for i, size in enumerate([8, 4096, MIB - 8, CHUNK + 8, 5 * MIB + 24]):
        program.hold(size, buffer=f"b{i}")
    program.hold(SMALL, "pool", "c").hold(SMALL, "expandable", "d")
    machine.suspend("a", state)
    assert state == "parked" or machine.used_by(program.pid) == 0
    machine.resume("a")
    program.do("verify")


def test_large_allocations_are_backed_by_few_handles(machine):
    machine.simulate(size=1024 * MIB)
    machine.run("a").do("alloc a plain 900M")
    assert 1 <= machine.card()["handles"] <= 32


def test_memory_allocated_between_suspensions_never_shows_older_data(machine):
    program = machine.run("a").hold(SMALL).hold(SMALL, buffer="b")
    machine.cycle("a")
    program.do("free a", f"alloc c plain {SMALL}", "expect c constant 0")
    machine.cycle("a")
    program.do("verify", "free b")
    program.hold(2 * SMALL, buffer="d")
    machine.cycle("a")
    program.do("verify")


@pytest.mark.parametrize("style", ["plain", "pitch", "pool", "expandable", "released", "single", "aliased"])
def test_pointer_queries_get_the_drivers_own_answers(machine, style):
    size = 41 * MIB + 4096

    def ask(program):
        return [program.do(f"pointer a {offset}") for offset in (0, 21 * MIB + 8, size - 8)]

    def without_id(answers):
        return [{key: value for key, value in answer.items() if key != "buffer_id"} for answer in answers]

    alone = machine.outside().hold(size, style)
    expected = ask(alone)
    alone.finish()

    program = machine.run("a").hold(size, style)
    before = ask(program)
    assert without_id(before) == without_id(expected)
    machine.cycle("a", "released")
    after = ask(program)
    assert without_id(after) == without_id(expected)
    if style in ("plain", "pitch"):
        assert len({answer["buffer_id"] for answer in before + after}) == 1
        assert program.hold(SMALL, buffer="b").do("pointer b")["buffer_id"] != before[0]["buffer_id"]


def test_wrong_frees_get_the_drivers_own_errors(machine):
    def misuse(program):
        address = program.hold(SMALL).hold(SMALL, "single", "b").do("address a")["address"]
        errors = [program.error(f"free-at {wrong}") for wrong in (address + 4096, address + CHUNK, 0x1000)]
        program.do("verify", "free a")
        return [*errors, program.error(f"free-at {address}")]

    assert misuse(machine.run("a")) == misuse(machine.outside())


def test_a_free_that_the_driver_refuses_frees_nothing(machine):
    program = machine.run("a").hold(MIB)
    address, before = program.do("address a")["address"], program.do("meminfo")
    program.do("capture")
    program.error(f"free-at {address}")
    program.error("end-capture")
    assert program.do("verify", "meminfo") == before


def test_a_file_that_the_program_opens_after_closing_our_descriptor_is_left_alone(machine):
    program = machine.run("a").hold(SMALL)
    machine.cycle("a")
    (bell,) = (link.name for link, name in open_files(program.pid).items() if "eventfd" in name)
    program.do(f"reopen {bell} own-file", "free a")
    program.finish()
    assert (machine.folder / "own-file").read_bytes() == b""


def test_a_free_waits_for_kernels_that_use_the_memory(machine):
    program = machine.run("a").hold(BIG)
    program.do(*["add a 1"] * 10, "free a", "sync")
    program.hold(BIG).do("verify")


@pytest.mark.parametrize("context", ["primary", "created"])
def test_the_end_of_a_context_frees_its_memory_but_not_virtual_memory(machine, context):
    program = machine.run("a")
    program.do(f"gpu 0 {context}")
    program.hold(BIG).hold(SMALL, "single", "b")
    machine.cycle("a")
    program.do("reset")
    wait_until(lambda: machine.card()["used"] < SMALL + RESIDUE, "the memory to be given back")
    machine.cycle("a")
    program.hold(BIG)
    machine.cycle("a", "released")
    assert program.do("verify")["bytes"] == BIG + SMALL


@pytest.mark.parametrize("style", ["plain", "expandable", "single"])
def test_freeing_while_parked_does_not_bring_the_memory_back(machine, style):
    machine.start_daemon(park_after="50ms")
    program = machine.run("a", "--idle", "20ms").hold(BIG, style).hold(SMALL, buffer="b")
    machine.wait_for("a", state="parked", bytes_resident=0)
    with machine.traffic() as moved:
        program.do("free a")
        machine.wait_for("a", bytes_total=lambda size: size < BIG)
    assert moved["to_device"] < OVERHEAD
    program.do("verify")


@pytest.mark.parametrize("state", ["parked", "released"])
def test_exiting_while_suspended_does_not_bring_the_memory_back(machine, state):
    program = machine.run("a").hold(BIG)
    machine.suspend("a", state)
    with machine.traffic() as moved:
        program.finish()
        machine.wait_until_gone("a")
    assert moved["to_device"] < OVERHEAD


def sizes(program):
    cuda, nvml = program.do("meminfo"), program.do("nvml")
    return cuda | {f"nvml_{key}": value for key, value in nvml.items()}


def test_the_size_is_the_same_whatever_the_neighbours_hold(machine):
    program = machine.run("a")
    empty = sizes(program)
    assert {value for key, value in empty.items() if "total" in key} == {SHOWN}

    machine.run("b").hold(BIG)
    machine.outside().hold(SMALL)
    assert sizes(program) == empty
    assert sizes(machine.run("late")) == empty

    program.hold(SMALL)
    assert sizes(program) == {key: value - SMALL * ("free" in key) for key, value in empty.items()}


def test_a_program_can_take_all_that_it_is_shown_as_free(machine):
    neighbour = machine.run("b", "--idle", "20ms").hold(BIG)
    program = machine.run("a", "--idle", "20ms")
    program.hold(program.do("meminfo")["free"] // CHUNK * CHUNK).do("verify")
    neighbour.do("verify")


@pytest.mark.parametrize("style", ["plain", "pitch", "pool", "expandable", "single"])
def test_an_allocation_beyond_the_size_fails_at_once(machine, style):
    program = machine.run("a", "--memory", "40M").hold(SMALL)
    assert program.do("meminfo")["total"] == 40 * MIB
    assert program.error(f"alloc b {style} 30M") == OUT_OF_MEMORY
    program.hold(20 * MIB, style, "b").do("verify")


def test_a_program_larger_than_the_card_gets_out_of_memory_and_disturbs_nobody(machine):
    machine.run("neighbour").hold(BIG)
    result = machine.gpudoze("run", machine.tool("workload"), "--size", 2 * CARD)
    assert (result.returncode, result.stdout) == (1, f"error {OUT_OF_MEMORY} cuMemAlloc\n")
    assert machine.ps("neighbour")["suspends"] == 0


def test_the_size_covers_the_whole_tree(machine):
    first, second = machine.tree("a", 2, "--memory", "64M")
    free = second.do("meminfo")["free"]
    first.hold(40 * MIB)
    assert second.error("alloc a plain 40M") == OUT_OF_MEMORY
    wait_until(lambda: second.do("meminfo")["free"] == free - 40 * MIB, "the sibling's memory to be counted")
    first.do("free a")
    second.hold(40 * MIB).do("verify")


@pytest.mark.parametrize("state", ["parked", "released"])
def test_two_gpus_and_peer_access(machine, state):
    machine.simulate(cards=2)
    program = machine.run("a").hold(SMALL, buffer="before")
    program.do("gpu 1", "peer 0", "gpu 0")
    program.hold(SMALL, buffer="later")
    program.do("gpu 1")
    program.hold(BIG, buffer="own").do("add before 1", "add later 2")
    assert machine.ps("a")["gpus"] == [0, 1]

    machine.suspend("a", state)
    assert max(machine.card(index)["used"] for index in (0, 1)) < RESIDUE
    machine.resume("a")
    assert program.do("add before 3", "add later 4", "verify")["bytes"] == 2 * SMALL + BIG


def test_gpus_are_known_by_identity_not_by_the_programs_numbering(machine):
    machine.simulate(cards=2)
    neighbour = machine.run("neighbour").hold(BIG)
    program = machine.run("a", env={"CUDA_VISIBLE_DEVICES": "1"}).hold(BIG)
    assert machine.ps("a")["gpus"] == [1]
    machine.suspend("a")
    assert machine.card(1)["used"] < RESIDUE
    machine.resume("a")
    program.do("verify")
    neighbour.do("verify")
    assert machine.ps("neighbour")["suspends"] == 0
