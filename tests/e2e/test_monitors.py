"""Real logs of NVIDIA's monitors, against figures that are worked out here by other means."""

import re
import statistics
from collections import defaultdict
from xml.etree import ElementTree

import pytest

MIB = 2**20


def number(element, path):
    word = (element.findtext(path) or "N/A").split()[0]
    return None if word == "N/A" else float(word)


def test_xml_agrees_with_a_whole_parse(machine, telemetry):
    files = sorted(telemetry.glob("nvidia-smi-xml/*"))
    assert files
    for file in files:
        wanted = []
        for gpu in ElementTree.parse(file).iterfind("gpu"):
            for device in gpu.findall("mig_devices/mig_device") or [gpu]:
                sizes = [number(device, f"fb_memory_usage/{name}") for name in ("used", "total")]
                wanted.append([number(device, "utilization/gpu_util"), *(size and size * MIB for size in sizes)])
        gpus = machine.json("report", file)["gpus"]
        assert [[gpu["busy_pct"], gpu["memory_mean"], gpu["memory_total"]] for gpu in gpus] == wanted, file


def test_a_looped_xml_log_loses_only_the_gpu_that_was_cut(machine, telemetry, tmp_path):
    text = (telemetry / "nvidia-smi-xml/nvidia-h100.xml").read_text()
    rounds = [text.replace("08:54:01", f"08:{minute:02}:00") for minute in range(10)]
    cut = [found.start() for found in re.finditer("<gpu ", text)][-1]
    before = "".join(rounds[:4]) + rounds[4][:cut]
    log = tmp_path / "loop.xml"
    log.write_text(before + rounds[4][cut : cut + 5000] + "".join(rounds[5:]))
    result = machine.json("report", log)
    [read] = result["inputs"]
    assert (read["rows"], read["damaged"], read["first_damaged_line"]) == (79, 1, before.count("\n") + 1)
    assert [gpu["index"] for gpu in result["gpus"]] == list("01234567")
    assert result["summary"]["gpu_hours"] == pytest.approx(80 / 60)


@pytest.mark.parametrize("name", ["h200-load", "win-2080-load", "silk-fb-columns"])
def test_pmon_sums_its_processes(machine, telemetry, name):
    file = telemetry / f"nvidia-smi-pmon/{name}.pmon"
    rows = [line.split() for line in file.read_text().splitlines() if not line.startswith("#")]
    by_pid, programs = defaultdict(list), set()
    for _, pid, kind, busy, *_, command in rows:
        by_pid[pid].append(float(busy.replace("-", "0")))
        programs |= {command} if kind == "C" else set()
    result = machine.json("report", file)
    assert result["summary"]["busy_pct"] == pytest.approx(statistics.mean(map(sum, zip(*by_pid.values(), strict=True))))
    assert 3600 * result["summary"]["gpu_hours"] == pytest.approx(len(rows) / len(by_pid), abs=0.01)
    assert {holder["name"] for holder in result["holders"]} == programs


def test_a_busy_mig_board_is_not_called_idle(machine, telemetry):
    logs = [telemetry / f"nvidia-smi-{tool}/h100-mig-load.{tool}" for tool in ("dmon", "pmon")]
    result = machine.json("report", *logs)
    assert [(gpu["busy_pct"], gpu["allocated_pct"]) for gpu in result["gpus"]] == [(None, 100)]
    assert [holder["busy_pct"] for holder in result["holders"]] == [None, None]


def test_dcgmi_leaves_its_first_round_unknown(machine, telemetry):
    result = machine.json("report", telemetry / "dcgmi-dmon/nvtop-tracker-mig.txt")
    assert [gpu["busy_pct"] for gpu in result["gpus"]] == [84.5, 87.1, 93.1]


def test_a_table_gives_its_processes_their_time(machine, telemetry):
    file = telemetry / "nvidia-smi-table/aucurriculum-gpu_monitor_G_-5dB.log"
    held = [int(size) for size in re.findall(r"python +(\d+)MiB", file.read_text())]
    [holder] = machine.json("report", file)["holders"]
    assert holder["memory_peak"] == max(held) * MIB
    assert 60 * holder["gpu_hours"] == pytest.approx(len(held), rel=0.01)


@pytest.mark.parametrize(
    "name",
    [
        "nvidia-smi-dmon/vgg-gtx_1080-keras_theano.dmon",
        "nvidia-smi-pmon/win-2080-load.pmon",
        "nvidia-smi-xml/telegraf-a100-sxm4-v12.xml",
        "nvidia-smi-table/aucurriculum-gpu_monitor.log",
        "dcgmi-dmon/nvtop-tracker-mig.txt",
    ],
)
def test_powershell_changes_nothing(machine, telemetry, tmp_path, name):
    log, text = tmp_path / "log", (telemetry / name).read_text()
    log.write_text(text)
    clean = machine.json("report", log)
    log.write_text(text, encoding="utf-16", newline="\r\n")
    assert machine.json("report", log) == clean


@pytest.mark.parametrize(
    "header, row",
    [
        ("# gpu    sm    fb", "    0    30  9000"),
        ("# gpu   pid  type    sm   command", "    0     7     C    30   python"),
    ],
)
def test_colours_and_a_title_change_nothing(machine, tmp_path, header, row):
    def read(lines):
        (tmp_path / "log").write_text("\n".join([*lines, ""]), encoding="utf-8")
        return machine.json("report", tmp_path / "log")

    lines = [header, *[row] * 9]
    clean = read(lines)
    assert clean["summary"]["busy_pct"] == 30
    assert read(f"\033[1;32m{line}\033(B\033[m" for line in lines) == clean
    assert read(line.replace("30", "\033[01;31m\033[K30\033[m\033[K") for line in lines) == clean
    for title in ("Журнал загрузки", "显卡 日志 ✅", "# Zürich, März", "my GPU log", "93 ℃, 52 µm, 50 ㎡"):
        assert read([title, "", *lines]) == clean
