"""nvidia-smi's CSV in the forms that people log it, and what all formats share: times, identity, folders, packing."""

import gzip
import random
import shutil
import subprocess
import time

import pytest

MIB = 1 << 20
NOON = 1767268800
HEADER = "timestamp, index, name, utilization.gpu [%], memory.used [MiB], memory.total [MiB], power.draw [W]"
UUIDS = [f"GPU-{digit * 8}-69c4-b61d-e0bc-7b2460096005" for digit in "ab"]


def stamp(second, form="%Y/%m/%d %H:%M:%S.000"):
    return time.strftime(form, time.gmtime(NOON + second))


def rows(seconds=range(0, 360, 10)):
    """GPU 0 is 20% busy on average, and GPU 1 70%."""
    return [
        f"{stamp(second)[:-1]}{4 * gpu}, {gpu}, NVIDIA L4, {50 * gpu + 40 * (turn % 2)} %, {900 + turn} MiB, "
        "23034 MiB, 30.50 W"
        for turn, second in enumerate(seconds)
        for gpu in (0, 1)
    ]


def without(lines, *places):
    return [", ".join(cell for place, cell in enumerate(line.split(", ")) if place not in places) for line in lines]


def bare(lines):
    return [line.replace(" %", "").replace(" MiB", "").replace(" W", "") for line in lines]


def in_rounds(lines, before):
    return [line for at in range(0, len(lines), 2) for line in (before(at // 2), *lines[at : at + 2])]


def save(machine, lines, name="gpu.csv", end="\n"):
    path = machine.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + end)
    return name


def report(machine, lines, *flags):
    return machine.json("report", save(machine, lines), *flags)


def busy(result):
    return [gpu["busy_pct"] for gpu in result["gpus"]]


def seconds(result):
    return pytest.approx(3600 * result["summary"]["gpu_hours"], rel=1e-4)


LOG = [HEADER, *rows()]
TIMELESS = without(LOG, 0)
FORMS = {
    "plain": LOG,
    "no units": bare(LOG),
    "no header": rows(),
    "cut above its header": [*rows()[:10], HEADER, *rows()[10:]],
    "repeated header": in_rounds(rows(), lambda _: HEADER),
    "no index": without(LOG, 1),
    "no index or header": without(rows(), 1),
    "newest first": [HEADER, *reversed(rows())],
    "twice over": LOG + LOG,
    "no time": TIMELESS,
    "no time or index": in_rounds(without(rows(), 0, 1), lambda _: without([HEADER], 0, 1)[0]),
    "date between rounds": [TIMELESS[0], *in_rounds(TIMELESS[1:], lambda turn: stamp(10 * turn, "%a %b %e %T UTC %Y"))],
    "time before each round": [HEADER]
    + [f"{NOON + 5 * at},{row}" if at % 2 == 0 else row for at, row in enumerate(TIMELESS[1:])],
    "date and time apart": ["date, time" + HEADER[9:]] + [row.replace(" ", ", ", 1) for row in rows()],
    "no date, past midnight": [HEADER]
    + [stamp(43100 + at // 2 * 10, "%T, ") + row for at, row in enumerate(TIMELESS[1:])],
    "times cut by a spreadsheet": [HEADER] + [row[14:] for row in rows()],
    "times rounded by a spreadsheet": [HEADER] + ["1.76727E+09, " + row for row in TIMELESS[1:]],
    "made-up header": ["Time,GPU,Name,GPU Util (%),mem_used_mb,mem_total_mb,power_w", *bare(rows())],
    "saved in Germany": ["Messung 1", "", *(row.replace(", ", ";").replace("30.50", "30,5") for row in LOG), ";;;;;;"],
    "quoted": ['"' + row.replace(", ", '","') + '"\r' for row in LOG],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same(machine, form):
    result = report(machine, FORMS[form], "--period", "10s")
    assert sorted(busy(result)) == pytest.approx([20, 70])
    assert seconds(result) == 720
    assert {(gpu["memory_peak"] // MIB, gpu["memory_total"] // MIB, gpu["watts"]) for gpu in result["gpus"]} == {
        (935, 23034, 30.5)
    }
    assert result["inputs"][0]["damaged"] == 0


def test_unclear_columns_are_asked_for(machine):
    name = save(machine, bare(rows()))
    unclear = save(machine, [f"{stamp(second)}, 0, {60 + second % 7}, {second}" for second in range(30)], "unclear.csv")
    assert "--columns" in machine.refusal("report", unclear)
    assert "names 2 columns, but gpu.csv has 7" in machine.refusal("report", name, "--columns", "index,utilization.gpu")
    assert "names no reading" in machine.refusal("report", name, "--columns", "a,b")
    result = machine.json("report", name, "--columns", "timestamp,index,-,utilization.gpu,memory.used,-,-")
    assert busy(result) == pytest.approx([20, 70])


def test_a_log_without_utilisation_says_so(machine):
    result = report(machine, without(LOG, 3))
    assert busy(result) == [None, None]
    assert "no utilisation" in result["inputs"][0]["note"]


def test_damaged_lines_are_counted_and_gaps_are_unobserved(machine):
    lines = [HEADER, *rows([*range(0, 200, 10), *range(3800, 4000, 10)])]
    lines[20:20] = [lines[3] + lines[4], lines[5][:30], "\0" * 200, 'Unable to "determine', lines[6].replace(" %", "x")]
    result = machine.json("report", save(machine, [*lines, lines[-1][:-6]], end=""))
    assert (busy(result), seconds(result)) == (pytest.approx([20, 70]), 800)
    assert result["summary"]["unobserved_gpu_hours"] == pytest.approx(2, rel=0.01)
    assert (result["inputs"][0]["damaged"], result["inputs"][0]["first_damaged_line"]) == (6, 21)


def test_a_long_log_of_changing_rows_gives_its_sums(machine):
    chance = random.Random(1)
    lines = ["timestamp, index, pstate, utilization.gpu [%], utilization.encoder [%], utilization.decoder [%], power"]
    seen = [[], []]
    for second in range(30000):
        for gpu in (0, 1):
            known = chance.random() > 0.02
            values = [chance.choice([0, chance.randint(0, 100)]) for _ in range(3)] + [chance.uniform(5, 700)]
            cells = [f"{value} %" if known else "[N/A]" for value in values[:3]]
            watts = f"{values[3]:.{chance.choice([2] * 20 + [0, 1, 3])}f}"
            lines.append(f"{stamp(second)}, {gpu}, P{8 * (chance.random() < 0.1)}, {', '.join(cells)}, {watts} W")
            seen[gpu].append([*([values[0], max(values[1:3])] if known else [None, None]), float(watts)])
    for gpu, readings in zip(report(machine, lines)["gpus"], seen, strict=True):
        columns = [[value for value in column if value is not None] for column in zip(*readings, strict=True)]
        means = [sum(column) / len(column) for column in columns]
        assert [gpu["busy_pct"], gpu["video_pct"], gpu["watts"]] == pytest.approx(means, abs=0.006)


def test_processes_are_holders_of_their_gpu(machine):
    gpus, apps = (
        ["timestamp, index, uuid, utilization.gpu [%]"],
        ["timestamp, gpu_uuid, pid, process_name, used_gpu_memory [MiB]"],
    )
    both = []
    for second in range(0, 600, 10):
        gpus += [f"{stamp(second)}, {index}, {uuid}, 50 %" for index, uuid in enumerate(UUIDS)]
        apps.append(f"{stamp(second)}, {UUIDS[1]}, 77, /usr/bin/python3, 2048 MiB")
        both += [gpus[0], *gpus[-2:], apps[0], apps[-1]]
    for names in ([save(machine, apps, "apps.csv"), save(machine, gpus)], [save(machine, both, "both.csv")]):
        result = machine.json("report", *names)
        [holder] = result["holders"]
        assert (holder["name"], holder["memory_peak"]) == ("/usr/bin/python3", 2048 * MIB)
        assert (sorted(gpu["id"] for gpu in result["gpus"]), seconds(result)) == (UUIDS, 1200)


@pytest.mark.parametrize("count, names_gpu", [(1, True), (2, True), (1, False), (2, False)])
def test_processes_that_cannot_be_matched_add_no_gpu(machine, count, names_gpu):
    apps = ["timestamp, gpu_uuid, pid, process_name, used_gpu_memory [MiB]"]
    apps += [f"{stamp(second)}, {UUIDS[1]}, 77, train, 800 MiB" for second in range(0, 360, 10)]
    gpus = [HEADER, *rows()[:: 3 - count]]
    result = machine.json("report", save(machine, gpus), save(machine, apps if names_gpu else without(apps, 1), "a"))
    [holder] = result["holders"]
    assert (busy(result), holder["gpu_hours"]) == ([20, 70][:count], 0.1)
    assert holder["busy_pct"] == (20 if count == 1 else None)
    assert ("uuid and index" if names_gpu else "no gpu_uuid") in result["inputs"][1]["note"]


def test_a_process_that_comes_back_after_thousands_is_the_same(machine):
    apps = ["timestamp, gpu_uuid, pid, process_name, used_gpu_memory [MiB]"]
    for second in range(9000):
        apps.append(f"{stamp(second)}, {UUIDS[0]}, {100 + second // 3}, brief, 800 MiB")
        if not 180 <= second < 8820:
            apps.append(f"{stamp(second)}, {UUIDS[1]}, 77, train, 800 MiB")
    hours = {holder["name"]: holder["gpu_hours"] for holder in report(machine, apps)["holders"]}
    assert hours == pytest.approx({"brief": 2.5, "train": 0.1})


@pytest.mark.parametrize("lost", [1, 2, 3])
def test_a_line_that_has_lost_its_start_is_damaged(machine, lost):
    result = report(machine, [rows()[0][lost:], *LOG[:9], LOG[9][lost:], *LOG[9:]])
    assert (busy(result), result["period"]["seconds"]) == ([20, 70], pytest.approx(360, abs=1))
    assert result["inputs"][0]["damaged"] >= 1


@pytest.mark.parametrize("hole", [1, 128 * 1024, 300_000])
def test_a_log_that_was_truncated_under_its_writer_is_read(machine, hole):
    result = report(machine, ["\0" * hole + rows()[0], *rows()[1:]])
    assert (busy(result), seconds(result), result["inputs"][0]["damaged"]) == ([20, 70], 720, 0)


def test_a_uuid_that_has_lost_a_part_is_no_gpu(machine):
    lines = [f"{stamp(second)}, {UUIDS[0][: 30 if second == 50 else 40]}, 50 %" for second in range(100)]
    result = report(machine, ["timestamp, uuid, utilization.gpu [%]", *lines])
    assert (busy(result), seconds(result), result["inputs"][0]["damaged"]) == ([50], 100, 1)


def test_a_log_that_is_sorted_by_another_column_is_refused(machine):
    chance = random.Random(1)
    lines = [f"{stamp(second)}, {chance.choice([0, 30, 60, 90])} %" for second in range(1000)]
    header = "timestamp, utilization.gpu [%]"
    by_turns = [f"{stamp(second)}, {second % 2 * 90} %" for second in range(1000)]
    for log in (lines, by_turns):
        for reverse in (False, True):
            name = save(machine, [header, *sorted(log, key=lambda line: line[-4:], reverse=reverse)])
            assert "sort its rows by time" in machine.refusal("report", name)
    other_logger = [f"{stamp(second)[:-3]}500, {chance.choice([0, 90])} %" for second in range(1000)]
    assert seconds(report(machine, [header, *lines, *other_logger])) == pytest.approx(1000, abs=1)
    overlapping, shuffled = lines[:700] + lines[300:], lines[750:] + lines[500:750] + lines[250:500] + lines[:250]
    for pieces in (overlapping, shuffled):
        result = report(machine, [header, *pieces])
        assert (seconds(result), result["inputs"][0]["disordered"]) == (1000, False)


@pytest.mark.parametrize("year", ["2016", "2027"])
@pytest.mark.parametrize("place", [0, 1, 50, 98, 99])
def test_a_row_with_a_wrong_year_is_damaged(machine, place, year):
    lines = [f"{stamp(second)}, 50 %" for second in range(100)]
    lines[place] = year + lines[place][4:].replace("50 %", "100 %")
    result = report(machine, ["timestamp, utilization.gpu [%]", *lines])
    assert (busy(result), result["summary"]["unobserved_gpu_hours"]) == ([50], 0)
    assert result["period"]["seconds"] == pytest.approx(100, abs=1)
    assert (result["inputs"][0]["damaged"], result["inputs"][0]["first_damaged_line"]) == (1, place + 2)


def test_a_log_may_go_on_a_year_later(machine):
    lines = [f"{stamp(second + year * 365 * 86400)}, 50 %" for year in (0, 1) for second in range(50)]
    result = report(machine, ["timestamp, utilization.gpu [%]", *lines])
    assert (seconds(result), result["inputs"][0]["damaged"]) == (100, 0)


def test_a_log_of_processes_alone_is_shown_in_hours(machine):
    lines = [f"{stamp(60 * minute)}, {UUIDS[0]}, 7, python, 900 MiB" for minute in range(600)]
    name = save(machine, ["timestamp, gpu_uuid, pid, process_name, used_gpu_memory [MiB]", *lines])
    shown = machine.gpudoze("report", name).stdout
    assert "GPU-hours" in shown and "GPU-seconds" not in shown


def test_a_clock_that_is_put_back_loses_no_hour(machine):
    times = [f"2025/10/26 {hour:02}:{minute:02}:00.000" for hour in (1, 2, 2, 3) for minute in range(60)]
    result = report(machine, ["timestamp, utilization.gpu [%]", *(f"{each}, 10 %" for each in times)])
    assert seconds(result) == 4 * 3600
    assert "put back" in result["inputs"][0]["note"]


def test_day_and_month_are_never_guessed(machine):
    def log(*dates):
        return ["timestamp,utilization.gpu", *(f"{date},10" for date in dates)]

    assert "day and month" in machine.refusal("report", save(machine, log("1/2/2026 10:00", "1/2/2026 10:01")))
    assert seconds(report(machine, log("1/31/2026 23:59", "2/1/2026 0:00"))) == 120
    assert seconds(report(machine, log("12/01/2026 23:59", "13/01/2026 00:00"))) == 120


def test_an_index_names_a_gpu_only_on_its_machine(machine):
    names = [save(machine, LOG, "a.csv"), save(machine, [HEADER, *rows(range(180, 540, 10))], "b.csv")]
    apart = machine.json("report", *names)
    assert ([gpu["host"] for gpu in apart["gpus"]], seconds(apart)) == (["a.csv"] * 2 + ["b.csv"] * 2, 1440)
    assert "--host" in apart["inputs"][1]["note"]
    together = machine.json("report", *names, "--host", "node")
    assert ([gpu["host"] for gpu in together["gpus"]], seconds(together)) == (["node"] * 2, 1080)
    assert seconds(machine.json("report", "a.csv", save(machine, LOG, "copy.csv"))) == 720


def test_a_log_that_begins_after_another_is_its_sequel(machine):
    for host, step in (("a", 10), ("b", 20)):
        for part in range(3):
            save(machine, [HEADER, *rows(range(400 * part, 400 * part + 360, step))], f"logs/{host}-{part}.csv")
    result = machine.json("report", "logs")
    assert [gpu["host"] for gpu in result["gpus"]] == ["logs/a-0.csv"] * 2 + ["logs/b-0.csv"] * 2
    assert seconds(result) == 4 * 3 * 360
    other_model = [line.replace("L4", "T4") for line in [HEADER, *rows(range(400, 760, 10))]]
    assert len(machine.json("report", save(machine, LOG), save(machine, other_model, "t4.csv"))["gpus"]) == 4
    newest_first = [save(machine, [HEADER, *rows(range(end, 0, -10))], f"{end}.csv") for end in (300, 400)]
    assert len(machine.json("report", *newest_first)["gpus"]) == 4


def test_logs_of_two_formats_are_of_one_machine(machine):
    header = ["#Date Time gpu sm", "#YYYYMMDD HH:MM:SS Idx %"]
    dmon = [f"{stamp(second, '%Y%m%d %T')} {gpu} 50" for second in range(180, 540, 10) for gpu in (0, 1)]
    result = machine.json("report", save(machine, LOG), save(machine, header + dmon, "dmon.log"))
    assert (busy(result), seconds(result)) == (pytest.approx([30, 63.33], abs=0.01), 1080)
    assert "the same one as gpu.csv" in result["inputs"][1]["note"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_log_with_no_host_beside_one_with_a_host_asks_for_it(machine, order):
    named = ["hostname, " + HEADER, *(f"node, {row}" for row in rows())]
    names = [save(machine, LOG), save(machine, named, "named.csv")][::order]
    assert "--host" in machine.json("report", *names)["inputs"][1]["note"]
    assert seconds(machine.json("report", *names, "--host", "node")) == 720


@pytest.mark.parametrize("lines", [LOG, rows()])
def test_the_output_of_pdsh_is_not_read_as_one_machine(machine, lines):
    mixed = [f"{node}: {line}" for line in lines for node in ("n1", "n2")]
    assert "dshbak" in machine.refusal("report", save(machine, mixed))


def test_a_uuid_names_a_gpu_anywhere(machine):
    def log(name, start, index, uuid):
        lines = [f"{stamp(start + second)}, {index}, {uuid}, 50 %" for second in range(100)]
        return save(machine, ["timestamp, index, uuid, utilization.gpu [%]", *lines], name)

    assert seconds(machine.json("report", log("a", 0, 0, UUIDS[0]), log("b", 50, 1, UUIDS[0]))) == 150
    assert seconds(machine.json("report", "--host", "node", "a", log("b", 50, 0, UUIDS[1]))) == 200
    masked = "GPU-00000000-0000-0000-0000-000000000000"
    assert seconds(machine.json("report", log("a", 0, 0, masked), log("b", 50, 0, masked))) == 200


def test_a_folder_is_read_but_for_what_is_no_log(machine):
    save(machine, ["Ask Kim."], "pile/README")
    assert "no log that can be read" in machine.refusal("report", "pile")
    save(machine, LOG, "pile/one/gpu.csv")
    save(machine, ["epoch,loss", "1,0.5", "2,0.4"], "pile/loss.csv")
    save(machine, [HEADER, *rows(range(900, 990, 10))], "pile/.gpu.csv.swp")
    result = machine.json("report", "pile")
    assert seconds(result) == 720
    assert "2 (README, loss.csv)" in result["inputs"][-1]["note"]


@pytest.mark.parametrize("program", ["gzip", "zstd", "xz", "bzip2"])
def test_packed_logs_are_unpacked(machine, program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    text = "\n".join([HEADER, *rows(range(4000))]).encode("utf-16")
    packed = subprocess.run([program, "-3"], input=text, capture_output=True, check=True).stdout
    (machine.folder / "log").write_bytes(packed)
    assert seconds(machine.json("report", "log")) == 8000
    (machine.folder / "log").write_bytes(packed[:-20])
    assert "cut short" in machine.refusal("report", "log")


def test_what_cannot_be_unpacked_says_what_to_do(machine):
    (machine.folder / "log").write_bytes(gzip.compress("\n".join(LOG).encode()))
    assert "install gzip" in machine.refusal("report", "log", env={"PATH": "/nowhere"})
    piped = machine.execute(["sh", "-c", 'cat log | "$0" report', machine.build / "gpudoze"])
    assert "pipe it through 'gzip -dc'" in piped.stderr
