"""When images outgrow their budget, what nobody needs gives way first."""

import pytest
from machine import BIG, MIB, SMALL

SLAB = 2 * SMALL


@pytest.mark.parametrize("spill_dir", ["none", "/var/tmp"])
def test_a_running_workloads_image_gives_way_before_a_parked_one(machine, spill_dir):
    machine.start_daemon(host_memory="64M", spill_dir=spill_dir)
    programs = [machine.run(name).hold(SMALL) for name in ("parked", "running", "last")]
    machine.suspend("parked")
    machine.cycle("running")
    machine.suspend("last")
    machine.wait_for("running", bytes_image=0)
    assert machine.ps("parked")["bytes_image"] == SLAB
    assert [entry["bytes_spilled"] for entry in machine.workloads().values()] == [0, 0, 0]

    # With its image gone, the next save must not take its memory for unchanged.
    machine.resume("last")
    assert machine.suspend("running")["bytes_copied"] >= SMALL
    for program in programs:
        machine.resume(program.name)
        program.do("verify")


def test_the_image_of_a_waiter_is_the_last_to_go_to_disk(machine):
    machine.start_daemon(host_memory="96M")
    waiter = machine.run("waiter").hold(3 * SMALL)
    machine.suspend("waiter")
    for name in ("warmer", "last"):
        machine.run(name).hold(SMALL // 2)
    machine.suspend("warmer")
    outsider = machine.outside().hold(BIG + SMALL)
    resume = machine.begin("resume", "waiter")
    machine.wait_for("waiter", waiting=bool)
    machine.suspend("last")
    machine.wait_for("warmer", bytes_spilled=bool)
    assert machine.ps("waiter")["bytes_spilled"] == 0
    outsider.finish()
    assert machine.collect(resume).returncode == 0
    waiter.do("verify")


def test_memory_pinned_for_an_eviction_that_never_came_is_given_up(machine):
    machine.start_daemon(host_memory="64M", spill_dir="none", turn="1h")
    busy, small = machine.run("busy").hold(BIG), machine.run("small")
    busy.do("long-kernel")
    waiter = machine.run("waiter")
    waiter.send(f"alloc a plain {BIG}")
    machine.wait_for("busy", bytes_image=2 * SLAB)
    waiter.process.kill()
    machine.wait_until_gone("waiter")
    small.hold(SMALL)
    machine.cycle("small")
    small.do("verify")
    busy.do("end-kernel", "verify")


def test_the_budget_covers_all_gpus_when_nothing_can_spill(machine):
    machine.simulate(cards=2)
    machine.start_daemon(host_memory="96M", spill_dir="none")
    machine.run("a").hold(96 * MIB)
    machine.suspend("a")
    program = machine.run("b")
    program.do("gpu 1")
    program.hold(32 * MIB)
    assert "host_memory" in machine.refusal("suspend", "b")
    program.do("verify")
