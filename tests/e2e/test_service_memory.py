"""Servers that take a share of whatever card they see, and the `memory` that keeps them together."""

import re

import pytest
from crowd import results
from machine import BIG, CHUNK, MIB, SMALL

SEVEN = [f"model-{i}" for i in range(7)]


def greedy(gateway, names, **keys):
    """Like a cache that is still empty, most of their memory is blank."""
    arguments = ["--share", 0.9, "--do", "fill a constant 0", "--do", f"add a 1 0 {CHUNK}"]
    return {name: gateway.model(arguments=arguments, **keys) for name in names}


def go_round(gateway, names, times=1):
    for name in list(names) * times:
        gateway.ask(name, gpu="sync")


def assert_stay_together(gateway, machine, names):
    results([gateway.later(gateway.ask, name) for name in names])
    with machine.traffic() as moved:
        go_round(gateway, names, 2)
    assert moved == {"to_host": 0, "to_device": 0}
    workloads = machine.workloads()
    assert [(workloads[name]["state"], workloads[name]["suspends"]) for name in names] == [("running", 0)] * len(names)
    assert [gateway.service(name)["advice"] for name in names] == [None] * len(names)


def test_seven_servers_that_take_most_of_what_they_see_stay_resident_given_memory(gateway, machine):
    gateway.start(greedy(gateway, SEVEN), defaults={"memory": "12M"})
    assert_stay_together(gateway, machine, SEVEN)
    assert all(10 * MIB <= gateway.service(name)["memory_need"] <= 16 * MIB for name in SEVEN)


@pytest.mark.parametrize(("names", "outside"), [(SEVEN, 0), (SEVEN[:2], SMALL)], ids=["seven", "two and an outsider"])
def test_the_memory_that_ps_advises_ends_the_swapping(gateway, machine, names, outside):
    if outside:
        machine.outside().hold(outside)
    gateway.start(greedy(gateway, names))
    go_round(gateway, names[:2])
    assert gateway.service(names[0])["advice"] is None
    go_round(gateway, names[2:])
    go_round(gateway, names[:2], 3)

    advised = gateway.service(names[0])["memory_advised"]
    shown = re.findall(r"set 'memory: (\w+)' on each of the (\d+) that do", machine.gpudoze("ps").stdout)
    assert set(shown) == {(f"{advised // MIB}M", str(len(names)))}
    gateway.reload(greedy(gateway, names), defaults={"memory": shown[0][0]})
    for name in names:
        gateway.wait_for(name, replicas=lambda replicas: all(replica["state"] != "stopping" for replica in replicas))
    assert_stay_together(gateway, machine, names)


def test_the_advice_leaves_room_for_the_others_and_says_how_little_was_written(gateway, machine):
    def services(**keys):
        return greedy(gateway, ["greedy"], **keys) | {"fixed": gateway.model(40 * MIB)}

    gateway.start(services())
    go_round(gateway, ["greedy", "fixed"], 3)
    service = gateway.service("greedy")
    assert "of which it has written to 2" in service["advice"]
    assert gateway.service("fixed")["advice"] is None

    gateway.reload(services(memory=f"{service['memory_advised']}B"))
    gateway.ask("greedy")
    assert "X-Gpudoze-Woke-From" not in gateway.post("fixed").headers
    assert "X-Gpudoze-Woke-From" not in gateway.post("greedy").headers


def test_models_that_are_merely_large_get_no_advice(gateway):
    gateway.start({name: gateway.model(BIG) for name in "ab"})
    go_round(gateway, "ab", 4)
    for service in map(gateway.service, "ab"):
        assert service["advice"] is None
        assert BIG <= service["memory_need"] <= BIG + 4 * CHUNK
