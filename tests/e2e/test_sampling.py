"""The daemon says who uses each GPU, and what keeps them from it."""

import contextlib
import socket
import threading
import time

import pytest
from machine import BIG, SMALL
from processes import wait_until

PERIOD = "200ms"
WAITS = ["cpu", "storage", "network", "copies", "sync"]


def gpu_sample(machine, index=0):
    return machine.json("ps")["gpus"][index]["sample"] or {}


def wait_for_sample(machine, name, accepted):
    return machine.wait_for(name, sample=lambda sample: sample and accepted(sample))["sample"]


def holders(machine):
    return {holder["name"]: holder for holder in machine.json("report")["holders"]}


@pytest.fixture
def slow_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            with contextlib.suppress(OSError), listener.accept()[0] as client:
                while client.send(b"x"):
                    time.sleep(0.1)

        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


@pytest.mark.parametrize("wait", WAITS)
def test_what_a_starved_gpu_waits_for(machine, slow_server, wait):
    machine.simulate(link=1)
    machine.start_daemon(sample_period=PERIOD)
    source = {"storage": ["/var/tmp"], "network": [slow_server]}.get(wait, [])
    machine.begin("run", "--name", "a", machine.tool("starver"), wait, *source)
    wait_for_sample(machine, "a", lambda now: now.get(f"on_{wait}_pct", 0) > 50 and now["launches_per_second"] > 0)

    def stands_out():
        holder = holders(machine)["a"]
        shares = {other: holder[f"on_{other}_pct"] or 0 for other in WAITS}
        return shares.pop(wait) > 2 * sum(shares.values())

    wait_until(stands_out, f"the report to blame {wait}")


def test_waiting_for_a_running_kernel_is_no_starvation(machine):
    machine.start_daemon(sample_period=PERIOD)
    program = machine.run("a").hold(SMALL)
    program.do("long-kernel")
    program.send("sync")
    sample = wait_for_sample(machine, "a", lambda now: now.get("busy_pct") == 100 and "on_cpu_pct" in now)
    assert [sample[f"on_{wait}_pct"] for wait in WAITS] == [0] * 5
    # That kernel is one block, and the card has four SMs.
    wait_until(lambda: gpu_sample(machine)["sm_pct"] == pytest.approx(25, abs=1), "a quarter of the SMs to be busy")
    assert gpu_sample(machine)["tensor_pct"] == 0
    program.process.kill()


@pytest.mark.parametrize("knobs", [{}, {"hide_pids": 1}, {"mode": "mig"}, {"gpm": 0}], ids=str)
def test_busy_time_goes_to_the_workload_that_has_used_it(machine, knobs):
    machine.simulate(**knobs)
    machine.start_daemon(sample_period=PERIOD)
    machine.run("idle").hold(SMALL)
    worker = machine.run("worker", "--team", "vision").hold(SMALL)
    worker.do("long-kernel")
    worker.send("sync")
    wait_for_sample(machine, "worker", lambda now: now.get("busy_pct", 0) > 99)
    idle = wait_for_sample(machine, "idle", lambda now: now.get("busy_pct", 100) < 1)
    assert idle["allocated_pct"] > 99 and idle["memory"] >= SMALL
    sample = gpu_sample(machine)
    assert sample["outside"] == []
    assert ("sm_pct" in sample, "busy_pct" in sample) == ("gpm" not in knobs, "mode" not in knobs)
    seen = holders(machine)
    assert set(seen) == {"idle", "worker"} and seen["worker"]["team"] == "vision"
    assert seen["worker"]["busy_pct"] > seen["idle"]["busy_pct"]
    worker.process.kill()


@pytest.mark.parametrize(("hide_pids", "name"), [(0, "workload"), (1, "processes outside this container")])
def test_a_program_that_gpudoze_did_not_start_is_counted_once(machine, hide_pids, name):
    machine.simulate(hide_pids=hide_pids)
    machine.start_daemon(sample_period=PERIOD)
    ours, theirs = machine.run("ours").hold(SMALL), machine.outside().hold(SMALL)
    theirs.do("long-kernel")
    wait_until(lambda: [p["busy_pct"] > 99 for p in gpu_sample(machine).get("outside", [])] == [True], "it to be busy")
    (outside,) = gpu_sample(machine)["outside"]
    assert (outside["name"], outside["pid"]) == (name, None if hide_pids else theirs.pid)

    ours.do("long-kernel")
    ours.send("sync")
    wait_for_sample(machine, "ours", lambda now: now["busy_pct"] == pytest.approx(50, abs=2))
    report = machine.json("report")
    assert {holder["name"]: holder["managed"] for holder in report["holders"]}.items() >= {
        (name, False),
        ("ours", True),
    }
    assert sum(holder["busy_gpu_hours"] for holder in report["holders"]) <= report["summary"]["busy_gpu_hours"] * 1.01
    ours.process.kill()
    theirs.process.kill()


def test_time_asleep_and_waiting_is_not_allocated(machine):
    machine.start_daemon(sample_period=PERIOD)
    machine.run("sleeper").hold(SMALL)
    machine.suspend("sleeper")
    assert wait_for_sample(machine, "sleeper", lambda now: now["asleep_pct"] > 99)["allocated_pct"] < 1
    assert gpu_sample(machine)["allocated_pct"] < 1

    machine.outside().hold(BIG)
    waiter = machine.run("waiter")
    waiter.send(f"alloc a plain {BIG}")
    assert wait_for_sample(machine, "waiter", lambda now: now["waiting_pct"] > 99)["allocated_pct"] < 1
    waiter.process.kill()


def test_a_run_that_is_shorter_than_the_period_is_reported(machine):
    machine.start_daemon(sample_period="10s")
    began = time.monotonic()
    program = machine.run("brief").hold(SMALL)
    program.do("long-kernel")
    time.sleep(0.2)
    program.do("end-kernel", "sync")
    program.finish()
    machine.wait_until_gone("brief")
    ran = time.monotonic() - began
    brief = holders(machine)["brief"]
    # Either may be the larger, since kernels also count while it waits for memory.
    assert all(0.1 < brief[key] * 3600 < ran for key in ("gpu_hours", "busy_gpu_hours"))


def test_runs_of_one_name_within_a_period_add_up(machine):
    machine.start_daemon(sample_period="10s")
    for _ in range(4):
        program = machine.run("step").hold(SMALL)
        program.do("long-kernel")
        time.sleep(0.3)
        program.do("end-kernel", "sync")
        program.finish()
        machine.wait_until_gone("step")
    report = machine.json("report")
    (step,) = report["holders"]
    assert step["gpu_hours"] * 3600 > 4 * 0.3
    assert step["busy_gpu_hours"] > 0.8 * report["summary"]["busy_gpu_hours"]


def test_a_services_work_and_quality(machine, gateway):
    gateway.start({"chat": gateway.model(gpu=SMALL)})
    for _ in range(5):
        gateway.ask("chat")
    assert gateway.post("chat", status=500).status == 500
    (server,) = machine.json("report")["servers"]
    assert (server["name"], server["requests"], server["failures"]) == ("chat", 5, 1)
    assert server["latency"]["p50"] > 0
    assert "chat" in holders(machine)


def test_readings_that_fail_are_unknown(machine):
    machine.start_daemon(
        fault="nvmlGpmSampleGet:3+:fail=4,nvmlDeviceGetUtilizationRates:3+:fail=3", sample_period=PERIOD
    )
    wait_until(lambda: {"busy_pct", "sm_pct", "power"} & set(gpu_sample(machine)) == {"power"}, "only power to be left")


def test_a_driver_that_hangs_holds_up_no_command(machine):
    machine.record_calls()
    machine.start_daemon(fault="nvmlDeviceGetPowerUsage:3:hang", sample_period=PERIOD)
    wait_until(lambda: machine.calls().count("nvmlDeviceGetPowerUsage") == 3, "the driver to hang")
    wait_until(lambda: not gpu_sample(machine), "the last sample to lapse")
    assert machine.json("top")["gpus"][0]["history"][-1] is None
    machine.run("a").hold(SMALL)
    machine.cycle("a")
    machine.stop_daemon()
