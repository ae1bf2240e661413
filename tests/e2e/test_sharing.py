"""Memory that a workload's processes lend each other by legacy IPC leaves the card, and is shared again on return."""

import pytest
from machine import CHUNK, RESIDUE, SMALL
from processes import alive, wait_until
from program import assert_shared, connected, write_shared

BOTH_DEPTHS = pytest.mark.parametrize("state", ["parked", "released"])


def ranks(machine, count=2):
    return connected(lambda fds: machine.tree("a", count, pass_fds=fds))


def make_loan(buffer, lender, *borrowers):
    lender.hold(SMALL, buffer=buffer).lend(buffer, *borrowers)
    write_shared(buffer, lender, *borrowers)


def suspend_wholly(machine, state):
    machine.suspend("a", state)
    assert machine.card()["used"] < RESIDUE


@BOTH_DEPTHS
def test_ranks_that_lend_to_each_other(machine, state):
    first, second = ranks(machine)
    make_loan("x", first, second)
    make_loan("y", second, first)
    for _ in range(2):
        with machine.traffic() as moved:
            suspend_wholly(machine, state)
            machine.resume("a")
        assert [size // CHUNK * CHUNK for size in moved.values()] == [2 * SMALL] * 2, "each loan moves once"
        assert_shared("x", first, second)
        assert_shared("y", first, second)


@BOTH_DEPTHS
def test_a_loan_from_among_neighbours_that_a_resume_has_merged(machine, state):
    lender, borrower = ranks(machine)
    for i in range(8):
        lender.hold(CHUNK, buffer=f"b{i}")
    handles = machine.card()["handles"]
    machine.cycle("a")
    assert machine.card()["handles"] < handles
    for buffer in ["b1", "b2", "b7"]:
        lender.lend(buffer, borrower)
        write_shared(buffer, lender, borrower)
    # The next resume then lays the blocks out differently.
    lender.do("free b0", "free b5")
    borrower.do("free b2")
    suspend_wholly(machine, state)
    machine.resume("a")
    for buffer in ["b1", "b7"]:
        assert_shared(buffer, lender, borrower)


@pytest.mark.parametrize("has_context", [True, False])
def test_a_borrower_that_comes_while_the_workload_is_parked(machine, has_context):
    machine.start_daemon(park_after="100ms")
    lender, late = connected(lambda fds: machine.tree("a", 2, "--idle", "50ms", pass_fds=fds))
    if has_context:
        late.do("init")
    sending, receiving = lender.socket_ends
    lender.do(f"alloc s plain {SMALL}", "fill s seed 1", f"share s {sending}")
    machine.wait_for("a", state="parked", bytes_resident=0)
    late.do(f"accept s {receiving}", "expect s seed 1")
    assert_shared("s", late, lender)


@BOTH_DEPTHS
def test_loans_outlive_the_daemon(machine, state):
    machine.start_daemon()
    programs = ranks(machine, 3)
    make_loan("s", *programs)
    suspend_wholly(machine, state)
    machine.kill_daemon()
    machine.start_daemon()
    machine.resume("a")
    assert_shared("s", *programs)


@BOTH_DEPTHS
def test_a_lender_that_exits_while_suspended_leaves_its_memory_to_the_borrower(machine, state):
    lender, borrower = ranks(machine)
    make_loan("s", lender, borrower)
    suspend_wholly(machine, state)
    lender.hang_up()
    machine.let_time_pass()
    machine.resume("a")
    wait_until(lambda: not alive(lender.pid), "the lender to exit")
    borrower.do("verify")
    machine.cycle("a")
    borrower.do("add s 1", "verify")


@pytest.mark.parametrize("stuck", [0, 1], ids=["lender", "borrower"])
def test_a_rank_that_does_not_drain_rolls_everyone_back_with_their_loans(machine, stuck):
    machine.start_daemon(drain_timeout="200ms")
    programs = ranks(machine, 3)
    make_loan("s", *programs)
    programs[stuck].do("long-kernel")
    assert "work" in machine.refusal("suspend", "a", "--to", "released")
    assert machine.ps("a")["state"] == "running" and machine.card()["used"] >= SMALL
    programs[2].do("verify")
    programs[stuck].do("end-kernel")
    assert_shared("s", *programs)
    machine.cycle("a", "released")
    assert_shared("s", *programs)
