"""What a workload's processes share: its size, the host's budget, and its room on the card."""

import pytest
from machine import BIG, MIB, SHOWN, SMALL
from processes import wait_until


@pytest.mark.parametrize("style", ["plain", "pool", "queued", "expandable"])
def test_what_one_process_frees_another_can_take_at_once(machine, style):
    first, second = machine.tree("a", 2)
    second.do("init")
    for _ in range(3):
        first.hold(BIG, style)
        wait_until(lambda: second.do("meminfo")["free"] <= SHOWN - BIG, "the allocation to be counted")
        first.do("free a", "sync")
        second.hold(BIG).do("verify", "free a")


def test_what_a_sibling_frees_while_no_daemon_runs_is_free(machine):
    machine.start_daemon()
    first, second = machine.tree("a", 2)
    second.do("init")
    first.hold(BIG)
    wait_until(lambda: second.do("meminfo")["free"] <= SHOWN - BIG, "the allocation to be counted")
    machine.kill_daemon()
    first.do("free a")
    second.hold(BIG).do("verify", "free a")
    machine.start_daemon()
    assert second.do("meminfo")["free"] == first.do("meminfo")["free"] > SHOWN - SMALL


def test_processes_that_wait_their_turn_to_be_saved_make_way_in_host_memory(machine):
    machine.start_daemon(host_memory="32M")
    programs = machine.tree("a", 3)
    for program in programs:
        program.hold(SMALL)
    for _ in range(8):
        machine.cycle("a")
        for program in programs:
            program.do("add a 1", "verify")


def test_a_released_tree_that_fills_the_card_comes_back_at_the_first_attempt(machine):
    size = 112 * MIB
    machine.simulate(size=256 * MIB)
    programs = machine.tree("a", 2)
    for program in programs:
        program.hold(size)
    for _ in range(3):
        machine.suspend("a", "released")
        copied = machine.resume("a")["bytes_copied"]
        assert copied == machine.ps("a")["last_resume"]["bytes_copied"] < 2 * size + SMALL
    for program in programs:
        program.do("verify")
