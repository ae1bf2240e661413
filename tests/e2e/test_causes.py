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


def findings_of(machine, load, model="NVIDIA A100-SXM4-80GB", limit=400, top=1410):
    """`load` gives utilisation, memory activity, watts and MHz."""
    rows = [
        "timestamp,name,utilization.gpu,utilization.memory,power.draw,clocks.sm,memory.used,power.limit,clocks.max.sm"
    ]
    for second in range(0, 6 * 3600, 10):
        rows.append(",".join(map(str, [START + second, model, *load(second), 14000, limit, top])))
    (machine.folder / "gpu.csv").write_text("\n".join(rows) + "\n")
    return causes(machine.json("report", "gpu.csv"))


@pytest.mark.parametrize(
    "model, limit, found",
    [("Tesla T4", 70, []), ("NVIDIA L4", 72, []), ("NVIDIA L40S", 350, []), ("NVIDIA L40S", 200, ["throttled"])],
)
def test_a_card_that_has_all_its_power_is_not_throttled(machine, model, limit, found):
    assert list(findings_of(machine, lambda _: (99, 60, limit - 1, 1000), model, limit, 1600)) == found


@pytest.mark.parametrize(
    "watts, limit, found", [(110, 400, ["hung"]), (140, 350, ["hung"]), (190, 400, []), (330, 700, [])]
)
def test_a_kernel_that_draws_real_power_has_not_hung(machine, watts, limit, found):
    assert list(findings_of(machine, lambda _: (100, 0, watts, 1410), limit=limit)) == found


def test_a_rare_long_pause_is_not_called_the_usual_one(machine):
    noise = random.Random(3)
    found = findings_of(machine, lambda second: (80 * (noise.random() < 0.1 and second // 900 != 9), 5, 90, 1410))
    assert "pauses of" not in found["demand-idle"]["evidence"]


def test_a_second_log_of_the_same_time_changes_no_cause(machine):
    noise = random.Random(4)
    rows = [f"{START + 60 * minute},{90 * (noise.random() < 0.5)},40000\n" for minute in range(1440)]
    (machine.folder / "gpu.csv").write_text("timestamp,utilization.gpu,memory.used\n" + "".join(rows))
    once, twice = (machine.json("report", *["gpu.csv"] * count)["findings"] for count in (1, 2))
    assert [(each["cause"], each["evidence"]) for each in twice] == [("starved", once[0]["evidence"])]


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
