"""`gpudoze report` in a terminal, and its options."""

import contextlib
import fcntl
import json
import os
import re
import signal
import struct
import subprocess
import termios
import time
import unicodedata

import pytest
from fleet_log import HOUR, MONDAY, large_fleet, named, office_hours, save, series, two_days
from processes import wait_until

CSV = "timestamp, utilization.gpu [%]\n" + "".join(f"2026/03/02 10:{minute:02}:00.000, 50 %\n" for minute in range(60))


def report(machine, *arguments):
    result = machine.gpudoze("report", *arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def width(line):
    return sum(2 if unicodedata.east_asian_width(character) == "W" else 1 for character in line)


def widest(text, findings):
    """Commands are never wrapped, so they do not count."""
    commands = {line.strip() for item in findings for line in (item["command"] or "").split("\n")}
    return max(width(line) for line in text.split("\n") if line.strip() not in commands)


def advice(machine, log):
    said = machine.json("report", log)
    return said["findings"] + said["collect"]


@contextlib.contextmanager
def terminal(columns=80):
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    with open(ours, "rb", 0) as screen, open(theirs, "wb", 0) as device:
        yield screen, device


def at_terminal(machine, log, columns=80, **variables):
    with terminal(columns) as (screen, device):
        process = machine.begin("report", log, stdout=device, env={"TERM": "xterm", "NO_COLOR": ""} | variables)
        device.close()
        shown = b""
        with contextlib.suppress(OSError):
            while more := screen.read(65536):
                shown += more
        assert process.wait() == 0
        return shown.decode().replace("\r\n", "\n")


def test_the_facts_are_apart_and_every_finding_is_whole(machine):
    log = save(machine, two_days())
    text = report(machine, log, "--rate", "$2")
    for line in [
        r"Allocated +100%  42 of 42 GPU-hours",
        r"Busy +34%  14.4 GPU-hours",
        r"Work done +unknown",
        r"Service quality +unknown",
        r"Memory held +75%",
        r"Unobserved +6  GPU-hours",
        r"Cost +\$84.00  at \$2.00 a GPU-hour, or \$5.83",
        r"ml/job +42 +34% +\$84.00",
        r"_+[^_?]+_+\?+_+[^_?]+_+$",
    ]:
        assert re.search(rf"^  ({line})", text, re.MULTILINE), line
    findings = machine.json("report", log, "--rate", "$2")["findings"]
    assert findings
    for finding in findings:
        for key in ("cause", "title", "evidence", "fix", "command"):
            assert " ".join(finding[key].split()) in " ".join(text.split())


def test_a_snapshot_claims_no_hours(machine):
    text = report(machine, save(machine, 'DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-a"} 40\n'))
    assert "at one moment" in text
    assert re.search(r"Busy +40%", text)
    assert not re.search(r"GPU-(hours|seconds)|nan|null", text)


def test_a_large_fleet_fits_on_a_few_screens(machine):
    log = save(machine, large_fleet(5000))
    text = report(machine, log)
    assert "5,000 GPUs (H100) on 625 hosts" in text
    assert "The 16 most idle GPUs, of 5,000" in text
    assert text.count("\n") < 200
    assert widest(text, advice(machine, log)) <= 80


@pytest.mark.parametrize("name", ["x" * 200, "訓練ジョブ" * 12])
@pytest.mark.parametrize("columns", [60, 80, 100])
def test_long_names_keep_to_the_width(machine, name, columns):
    log = save(machine, named(name))
    text = at_terminal(machine, log, columns, NO_COLOR="1")
    assert columns - 10 < widest(text, advice(machine, log)) <= columns


def test_colour_is_only_for_a_terminal_that_wants_it(machine):
    log = save(machine, two_days())
    plain = report(machine, log)
    coloured = at_terminal(machine, log, LC_ALL="C")
    assert "\x1b" in coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == plain
    assert at_terminal(machine, log, LC_ALL="C", NO_COLOR="1") == plain
    assert at_terminal(machine, log, LC_ALL="C", TERM="dumb") == plain
    assert plain.isascii()
    assert "█" in at_terminal(machine, log, LC_ALL="C.UTF-8")


@pytest.mark.parametrize("wild", ["\x1b[2J", "\x9b2J", "\u202e", "\x07", "\udc9b"])
def test_names_cannot_command_the_terminal(machine, wild):
    log = save(machine, named(f"a{wild}b"), f"c{wild}.prom")
    for output in (report(machine, log), report(machine, log, "--json"), machine.refusal("report", f"no{wild}")):
        assert all(character.isprintable() or character == "\n" for character in output)


def test_damaged_lines_are_told_first_and_placed_last(machine):
    lines = CSV.split("\n")
    lines[4] = lines[9] = "2026/03/0"
    text = report(machine, save(machine, "\n".join(lines), "gpu.csv"))
    assert "2 damaged lines skipped" in text[: text.index("Allocated")]
    assert "(the first is line 5)" in text


@pytest.mark.parametrize(
    ("rate", "shown"), [("2.5", "105"), ("$2.50/hr", "$105"), ("2,50 eur", "105 EUR"), ("€2.5", "€105")]
)
def test_prices_as_users_type_them(machine, rate, shown):
    assert re.search(rf"Cost +{re.escape(shown)}  ", report(machine, save(machine, two_days()), "--rate", rate))


@pytest.mark.parametrize(
    ("window", "start", "end"),
    [
        (["--since", "2026-03-03"], 30, 48),
        (["--since", "2026-03-02 09:00", "--until", "2026-03-02T18:00+01:00"], 9, 17),
        (["--until", "2026-03-02 09:00", "--zone", "America/New_York"], 0, 14),
        (["--until", str(MONDAY + HOUR)], 0, 1),
    ],
)
def test_since_and_until(machine, window, start, end):
    period = machine.json("report", save(machine, two_days()), *window)["period"]
    assert (period["start"], period["end"]) == (MONDAY + start * HOUR, MONDAY + end * HOUR)


def test_since_takes_how_long_ago(machine):
    now = int(time.time()) - MONDAY
    log = save(machine, series(range(now - 10 * HOUR, now, 60), office_hours))
    assert machine.json("report", log, "--since", "2h")["summary"]["gpu_hours"] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("--rate cheap", 2, "price of a GPU"),
        ("--rate -1", 2, "price of a GPU"),
        ("--rate 100/month", 2, "for an hour"),
        ("--slo fast", 2, "--slo"),
        ("--since 01/02/2026", 2, "not a time"),
        ("--since 2026-03-03 --until 2026-03-02", 2, "before --until"),
        ("--since 2026-04-01", 1, "leave no reading"),
        ("--period 0", 2, "--period"),
        ("--zone Mars/Olympus", 2, "Europe/Berlin"),
        ("--zone Europe/Berlin", 1, "names no time zone"),
        ("--html gpu.csv", 2, "would overwrite"),
        ("--html --json", 2, "the file to write"),
        ("--html - --json", 2, "cannot both"),
        ("--html nowhere/page.html", 1, "cannot write"),
    ],
)
def test_refusals(machine, arguments, status, words):
    assert words in machine.refusal("report", save(machine, CSV, "gpu.csv"), *arguments.split(), status=status)
    assert (machine.folder / "gpu.csv").read_text() == CSV


def test_the_page_can_go_to_standard_output(machine):
    log = save(machine, two_days())
    assert report(machine, log, "--html", "page.html").endswith("Wrote page.html.\n")
    assert report(machine, log, "--html", "-") == (machine.folder / "page.html").read_text()


@pytest.mark.parametrize("arguments", [[], ["-"]])
def test_a_pipe_is_read(machine, arguments):
    process = machine.begin("report", *arguments, "--json", stdin=subprocess.PIPE)
    process.stdin.write(CSV.encode())
    assert json.loads(machine.collect(process).stdout)["summary"]["busy_pct"] == 50


def test_an_empty_pipe_means_the_ledger(machine):
    result = machine.gpudoze("report", stdin=subprocess.PIPE)
    assert result.returncode == 1
    assert "standard input is empty" in result.stderr
    assert "gpudoze daemon" in result.stderr


def test_a_slow_pipe_shows_progress_and_survives_one_interrupt(machine):
    with terminal() as (screen, device):
        os.set_blocking(screen.fileno(), False)
        process = machine.begin("report", "--json", stdin=subprocess.PIPE, stderr=device)

        def progress_shown():
            process.stdin.write(two_days().encode())
            return b"reading standard input" in (screen.read(4096) or b"")

        wait_until(progress_shown, "a line of progress")
        process.send_signal(signal.SIGINT)
        assert json.loads(machine.collect(process).stdout)["summary"]["gpu_hours"] == 42
