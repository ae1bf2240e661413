"""How many replicas a service gets, where they go, and which of them gets a request."""

from collections import Counter

import pytest
from crowd import crowd, results
from machine import BIG, MIB, SMALL
from processes import PATIENCE, alive, wait_until

LIGHT = {"gpu": "sync", "delay": 0.01}


def serving(count):
    return lambda replicas: [replica["state"] for replica in replicas] == ["running"] * count


def visible(gateway, name=None):
    return sorted(entry["visible"] for entry in gateway.journal("started", name))


def hold_requests(gateway, name, count):
    """They stay in flight until the gate "go" opens."""
    before = gateway.service(name)["load"]
    futures = [gateway.later(gateway.ask, name, gate="go", gpu="sync") for _ in range(count)]
    gateway.wait_for(name, load=before + count)
    return futures


def outlast_the_scaler(gateway):
    """Returns once "witness", crowded from now on, has had a replica added."""
    futures = hold_requests(gateway, "witness", 2)
    gateway.wait_for("witness", replicas=serving(2))
    return futures


def with_witness(gateway, **services):
    return services | {"witness": gateway.model(replicas={"max": 2, "queue_depth": 1})}


def test_replicas_come_with_the_queue_and_go_after_the_cooldown_and_no_request_is_lost(gateway):
    gateway.start({"a": gateway.model(SMALL, replicas={"max": 3, "queue_depth": 2, "cooldown": "300ms"})})
    with crowd(gateway, "a", 1, **LIGHT) as steady:
        with crowd(gateway, "a", 11, gpu="sync", delay=0.1) as rush:
            rush.wait_until(lambda: len(rush.pids()) == 3, "three replicas to answer")
        gateway.wait_for("a", replicas=serving(1))
        steady.wait_for_answers(3)
    assert sum(map(alive, rush.pids())) == 1
    assert len(gateway.journal("request")) == len(steady.answers) + len(rush.answers)
    service = gateway.service("a")
    assert (service["starts"], service["last_failure"]) == (3, None)


def test_a_replica_that_is_to_go_finishes_its_requests(gateway):
    def services(count):
        return {"a": gateway.model(SMALL, replicas=count)}

    gateway.start(services(2))
    gateway.wait_for("a", replicas=serving(2))
    held = hold_requests(gateway, "a", 2)
    gateway.reload(services(1))
    gateway.wait_for("a", replicas=lambda replicas: "stopping" in [replica["state"] for replica in replicas])
    staying = {gateway.ask("a")["pid"] for _ in range(3)}
    gateway.open_gate("go")
    assert len({answer["pid"] for answer in results(held)}) == 2
    assert staying == {replica["pid"] for replica in gateway.wait_for("a", replicas=serving(1))["replicas"]}


def test_a_missed_slo_adds_a_replica_before_the_queue_would(gateway):
    def model(slo):
        return gateway.model(replicas={"max": 2, "queue_depth": 100}, slo={"p90": slo})

    gateway.start({"met": model("1h"), "missed": model("10ms")})
    with crowd(gateway, "met", 4, delay=0.05) as met:
        met.wait_for_answers()
        with crowd(gateway, "missed", 4, delay=0.05) as missed:
            missed.wait_until(lambda: len(missed.pids()) == 2, "a second replica to answer")
    assert gateway.service("met")["starts"] == 1


def test_each_request_goes_to_the_least_busy_replica(gateway):
    gateway.start({"a": gateway.model(replicas=3)})
    gateway.wait_for("a", replicas=serving(3))
    held = hold_requests(gateway, "a", 5)
    replicas = gateway.service("a")["replicas"]
    assert sorted(replica["in_flight"] for replica in replicas) == [1, 2, 2]
    least = min(replicas, key=lambda replica: replica["in_flight"])["pid"]
    assert {gateway.ask("a")["pid"] for _ in range(4)} == {least}
    gateway.open_gate("go")
    assert sorted(Counter(answer["pid"] for answer in results(held)).values()) == [1, 2, 2]


@pytest.mark.parametrize(("outside", "fit"), [(0, 2), (48 * MIB, 1)], ids=["alone", "beside an outsider"])
def test_no_replica_is_added_that_would_swap_with_its_siblings(gateway, machine, outside, fit):
    if outside:
        machine.outside().hold(outside)
    gateway.start(with_witness(gateway, a=gateway.model(44 * MIB, replicas={"max": 4, "queue_depth": 1})))
    held = hold_requests(gateway, "a", 8)
    gateway.wait_for("a", replicas=serving(fit))
    held += outlast_the_scaler(gateway)
    assert gateway.service("a")["starts"] == fit
    gateway.open_gate("go")
    results(held)


def test_a_sleeping_replica_is_woken_only_when_one_is_not_enough(gateway):
    def states():
        return sorted(replica["state"] for replica in gateway.service("a")["replicas"])

    replicas = {"min": 2, "max": 2, "queue_depth": 2}
    gateway.start({"a": gateway.model(SMALL, replicas=replicas, idle="10ms")}, park_after="10ms")
    wait_until(lambda: states() == ["parked", "parked"], "both to sleep")
    held = hold_requests(gateway, "a", 2)
    gateway.wait_for("a", in_flight=2)
    assert states() == ["parked", "running"]
    held += hold_requests(gateway, "a", 1)
    wait_until(lambda: states() == ["running", "running"], "the other to wake")
    gateway.open_gate("go")
    results(held)


def test_replicas_spread_over_the_gpus_and_stop_at_what_fits(gateway, machine):
    machine.simulate(cards=2)
    gateway.start(with_witness(gateway, a=gateway.model(BIG, replicas={"max": 4, "queue_depth": 1})))
    held = hold_requests(gateway, "a", 8)
    gateway.wait_for("a", replicas=serving(2))
    held += outlast_the_scaler(gateway)
    assert visible(gateway, "a") == ["0,1", "1,0"]
    assert all(machine.card(gpu)["used"] > BIG for gpu in range(2))
    gateway.open_gate("go")
    results(held)


def test_services_that_start_together_take_different_gpus(gateway, machine):
    machine.simulate(cards=3)
    gateway.start({name: gateway.model(BIG, gpus=1, start="boot") for name in "abc"})
    results([gateway.later(gateway.ask, name) for name in "abc"])
    assert visible(gateway) == ["0", "1", "2"]
    assert not any(workload["suspends"] for workload in machine.workloads().values())


def test_replicas_share_a_gpu_rather_than_wait_for_one_that_an_outsider_fills(gateway, machine):
    machine.simulate(cards=2)
    machine.outside().hold(112 * MIB)
    gateway.start({"a": gateway.model(SMALL, gpus=1, replicas=2)})
    gateway.wait_for("a", replicas=serving(2))
    assert visible(gateway) == ["1", "1"]


def test_cuda_visible_devices_overrules_the_choice(gateway, machine):
    machine.simulate(cards=2)
    gateway.start({"a": gateway.model(SMALL, gpus=1, replicas=2, env={"CUDA_VISIBLE_DEVICES": "1"})})
    gateway.wait_for("a", replicas=serving(2))
    assert visible(gateway) == ["1", "1"]
    assert machine.card(0)["contexts"] == 0


def test_the_replica_that_is_woken_is_one_that_need_not_wait_for_a_turn(gateway, machine):
    def on_gpu(gpu, size):
        return gateway.model(size, env={"CUDA_VISIBLE_DEVICES": str(gpu)})

    machine.simulate(cards=2)
    replicated = gateway.model(BIG, gpus=1, replicas=2, max_wait="1h")
    gateway.start({"a": replicated, "busy": on_gpu(0, BIG), "idle": on_gpu(1, 96 * MIB)})
    gateway.wait_for("a", replicas=serving(2))
    # The replica on this one's GPU then has more to copy in than the other.
    gateway.ask("idle", gpu="sync")
    held = gateway.later(gateway.ask, "busy", gate="go", gpu="sync")
    gateway.wait_for("busy", in_flight=1)
    (other,) = (entry["pid"] for entry in gateway.journal("started", "a") if entry["visible"] == "1")
    assert gateway.ask("a")["pid"] == other
    gateway.open_gate("go")
    held.result(PATIENCE)
