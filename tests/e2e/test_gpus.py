"""Programs that use several GPUs."""

import pytest
from machine import BIG, CHUNK, SMALL


def on_both_gpus(program, size, styles=("plain", "plain")):
    for index, style in enumerate(styles):
        program.do(f"gpu {index}")
        program.hold(size, style, f"on{index}")
    return program


def test_two_workloads_on_two_gpus_take_turns_on_demand(machine):
    machine.simulate(cards=2)
    programs = [on_both_gpus(machine.run(name, "--idle", "20ms"), BIG) for name in "ab"]
    for program, other in [programs, programs[::-1]]:
        program.do("gpu 0", "add on0 1 0 2M", "sync", "gpu 1", "add on1 2 0 2M", "verify")
        for index in (0, 1):
            assert machine.used_by(other.pid, index) < BIG <= machine.used_by(program.pid, index)


def test_a_need_on_one_gpu_leaves_the_other_alone(machine):
    machine.simulate(cards=2)
    program = on_both_gpus(machine.run("a", "--idle", "20ms"), BIG)
    machine.run("b").hold(BIG).do("verify")
    assert machine.used_by(program.pid, 0) < BIG <= machine.used_by(program.pid, 1)
    program.do("verify")


@pytest.mark.parametrize("arguments", [[], ["--per-thread", "--route", "proc2"]], ids=["stream", "per-thread"])
@pytest.mark.parametrize(
    ("size", "styles"),
    [(2 * CHUNK, ("plain", "plain")), (2 * CHUNK, ("plain", "pool")), (4096, ("plain", "plain"))],
    ids=["large", "pooled", "small"],
)
def test_copies_between_gpus_need_no_peer_access(machine, size, styles, arguments):
    machine.simulate(cards=2)
    program = on_both_gpus(machine.run("a", arguments=arguments), size, styles)
    for call in ["unified", "device", "unified-async", "device-async"]:
        for current, to, source in [(0, 1, 0), (0, 0, 1), (1, 1, 0)]:
            program.do(f"gpu {source}", f"add on{source} 1", "sync")
            program.do(f"gpu {current}", f"copy on{to} on{source} {call}", "verify")
        machine.cycle("a")


def test_a_pool_can_be_opened_to_a_peer_before_its_gpu_is_used(machine):
    machine.simulate(cards=2)
    program = machine.run("a")
    program.do("pool reach 1", "gpu 1")
    program.hold(SMALL, "pool").do("gpu 0", "add a 1", "verify")
    machine.cycle("a", "released")
    # The pool's grant does not depend on the context's.
    program.do("peer 1", "peer 1 off", "add a 1", "verify")
