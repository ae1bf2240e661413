"""Causes, planted in files and in a live workload. tests/unit/analysis/test_causes.c has the look-alikes."""

import random
import time

import pytest
from metrics import START, UTIL, Samples, gpu
from processes import wait_until
from pytest import approx

HEADER = (
    "timestamp, index, utilization.gpu [%], utilization.memory [%], memory.used [MiB], memory.total [MiB], "
    "power.draw [W], power.limit [W], clocks.current.sm [MHz], clocks.max.sm [MHz], "
    "clocks_event_reasons.sw_thermal_slowdown\n"
)

# From the second to utilisation, memory activity, MiB, watts, MHz and heat.
LOADS = {
    None: lambda second: (95, 50, 60000, 380, 1400, False),
    "unused": lambda second: (0, 0, 4, 55, 210, False),
    "hoarded": lambda second: (0, 0, 40000, 70, 1410, False),
    "demand-idle": lambda second: (90 * (second % 400 < 100), 10, 40000, 200, 1410, False),
    "starved": lambda second: (90 * (second % 7 < 3), 20, 40000, 200, 1410, False),
    "oversized": lambda second: (20, 5, 6000, 110, 1410, False),
    "hung": lambda second: (100, 0, 60000, 85, 1410, False),
    "throttled": lambda second: (99, 40, 60000, 300, 800, True),
}


def causes(report):
    return {finding["cause"]: finding for finding in report["findings"]}


def test_each_gpu_of_a_csv_log_gets_its_own_cause(machine):
    noise = random.Random(1)
    rows = [HEADER]
    for second in range(0, 7200, 5):
        stamp = time.strftime("%Y/%m/%d %H:%M:%S.000", time.gmtime(START + second))
        for index, load in enumerate(LOADS.values()):
            busy, activity, memory, watts, clock, hot = load(second)
            busy = min(100, max(0, busy + noise.randint(-2, 2)))
            watts += noise.uniform(-9, 9)
            rows.append(
                f"{stamp}, {index}, {busy} %, {activity} %, {memory} MiB, 81920 MiB, {watts:.2f} W, "
                f"400.00 W, {clock} MHz, 1410 MHz, {'Active' if hot else 'Not Active'}\n"
            )
    (machine.folder / "gpu.csv").write_text("".join(rows))
    report = machine.json("report", machine.folder / "gpu.csv", "--rate", "3")
    assert [each["causes"] for each in report["gpus"]] == [[cause] if cause else [] for cause in LOADS]
    assert causes(report)["hung"]["cost"] == approx(6, abs=0.05)
    assert f"gpudoze plan {machine.folder}/gpu.csv" in causes(report)["unused"]["command"]


def served(busy, sm, queued, slowest):
    noise = random.Random(2)
    samples = Samples()
    pod = {"pod": "chat-0", "namespace": "ml"}
    for step in range(240):
        now = START + 30 * step
        samples.add(UTIL, gpu(**pod), now, busy + noise.randint(-5, 5))
        samples.add("DCGM_FI_PROF_SM_ACTIVE", gpu(**pod), now, sm * noise.uniform(0.8, 1.2))
        samples.add("DCGM_FI_DEV_FB_USED", gpu(**pod), now, 70000)
        samples.add("vllm:num_requests_waiting", pod, now, queued * noise.randint(1, 3))
        samples.add("vllm:request_success_total", pod | {"finished_reason": "stop"}, now, 300 * step)
        for bound in ("0.1", "0.5", "2.5", "+Inf"):
            count = round(300 * min(1, float(bound) / slowest)) * step
            samples.add("vllm:time_to_first_token_seconds_bucket", pod | {"le": bound}, now, count)
    return samples.scrapes()


@pytest.mark.parametrize(
    ("load", "flags", "cause"),
    [
        ((92, 0.7, 0, 0.4), (), None),
        ((92, 0.1, 0, 0.4), (), "small-kernels"),
        ((92, 0.7, 20, 2.5), (), "overloaded"),
        ((20, 0.1, 20, 2.5), (), "starved"),
        ((30, 0.2, 0, 0.4), (), "demand-idle"),
        ((30, 0.2, 0, 0.4), ("--slo", "p99=500ms"), "headroom"),
    ],
)
def test_a_server_explains_its_gpu(machine, load, flags, cause):
    (machine.folder / "all.prom").write_text(served(*load))
    report = machine.json("report", machine.folder / "all.prom", *flags)
    assert list(causes(report)) == ([cause] if cause else [])
    assert all(finding["holders"][0]["name"] == "chat-0" for finding in report["findings"])
    assert (report["summary"]["wasted_gpu_hours"] == 0) == (cause in (None, "overloaded", "headroom"))


def test_a_live_workload_is_told_what_it_waits_for(machine):
    machine.start_daemon(sample_period="200ms")
    machine.begin("run", "--name", "a", machine.tool("starver"), "cpu")
    time.sleep(10)
    wait_until(lambda: machine.json("report")["findings"], "a finding")
    report = machine.json("report")
    assert report["simulated"]
    assert [(each["cause"], each["waits_for"]) for each in report["findings"]] == [("starved", "cpu")]
