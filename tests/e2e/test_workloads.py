"""The workloads themselves, without gpudoze: every other test relies on their noticing damage."""

import subprocess

import pytest
from machine import CARD, MIB, SMALL
from processes import wait_until
from program import OUT_OF_MEMORY, WRONG_DATA

STYLES = ["plain", "pitch", "managed", "pool", "expandable", "released", "single", "aliased", "shareable"]


@pytest.mark.parametrize("bit", [0, 8 * 5 * MIB + 37, 8 * SMALL - 1])
def test_one_wrong_bit_is_noticed(machine, bit):
    program = machine.outside()
    program.do(f"alloc a plain {SMALL}", "fill a seed 1", f"flip a {bit}", "verify", "expect a seed 1")
    assert program.error("verify") == WRONG_DATA


def test_a_lost_update_is_noticed_by_the_load(machine):
    program = machine.outside()
    program.do("alloc a plain 1M", "fill a constant 1", "expect a constant 2", "load 2")

    def failed():
        program.send("progress")
        return "wrong at byte" in program.line()

    wait_until(failed, "the load to notice")


@pytest.mark.parametrize("style", STYLES)
def test_each_style_keeps_its_data_and_gives_its_memory_back(machine, style):
    program = machine.outside().hold(SMALL, style)
    program.do("free a")
    used = machine.card()["used"]
    program.hold(46 * MIB, style).do("add a 5 1M 3M", "flip a 77", "load 3")
    program.wait_for_progress()
    assert program.do("end-load", "verify")["bytes"] == 46 * MIB
    program.do("free a")
    assert style == "pool" or machine.card()["used"] == used


def test_the_exit_status_says_whether_a_run_worked(machine):
    def run(size):
        argv = [machine.tool("workload"), "--size", size, "--threads", 2, "--seconds", 0]
        return machine.execute(argv, env=machine.without_gpudoze())

    assert run(SMALL).returncode == 0
    too_large = run(2 * CARD)
    assert (too_large.returncode, too_large.stdout) == (1, f"error {OUT_OF_MEMORY} cuMemAlloc\n")


@pytest.mark.parametrize("tool", ["workload", "workload-unlinked", "outsider"])
def test_nothing_ties_a_workload_to_the_simulator(machine, tool):
    dynamic = subprocess.check_output(["readelf", "--dynamic", machine.tool(tool)], text=True)
    assert "RPATH" not in dynamic and "RUNPATH" not in dynamic
    assert ("[libcuda.so.1]" in dynamic) == (tool != "workload-unlinked")
