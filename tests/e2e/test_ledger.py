"""The ledger keeps what is stored, whatever happens to the daemon or the file."""

import contextlib
import os
import resource
import signal
import socket
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest
from machine import SMALL
from processes import wait_until

FORMAT_1 = Path(__file__).with_name("ledger_format_1.sql").read_text()


def database(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None, timeout=60))


def make(path, script=FORMAT_1):
    with database(path) as connection:
        connection.executescript(script)
    return path


def seconds(machine, *arguments):
    return machine.json("report", *arguments)["summary"]["gpu_hours"] * 3600


def test_format_1_is_read_from_a_file_and_from_a_pipe(machine):
    ledger = make(machine.folder / "copy.db")
    with subprocess.Popen(["cat", ledger], stdout=subprocess.PIPE) as cat:
        reports = [machine.json("report", ledger), machine.json("report", stdin=cat.stdout)]
    for report in reports:
        (gpu,), (holder,), (server,) = report["gpus"], report["holders"], report["servers"]
        assert not report["simulated"]
        assert (gpu["id"], gpu["host"], gpu["model"]) == ("GPU-1", "node", "NVIDIA H100")
        assert (gpu["hours"], gpu["busy_pct"]) == pytest.approx((1.1, 100 * 950 / 3960), rel=1e-4)
        assert (holder["name"], holder["team"], holder["managed"]) == ("train", "vision", True)
        assert (server["name"], server["requests"]) == ("chat", 40)


def test_format_1_is_added_to(machine):
    make(machine.dir / "ledger.db")
    machine.start_daemon(ledger_retention="never")
    report = machine.json("report")
    assert report["simulated"]
    assert {gpu["model"] for gpu in report["gpus"]} == {"NVIDIA H100", "Simulated GPU"}


def test_a_kill_keeps_what_is_stored_and_the_time_after_it_is_unobserved(machine):
    began = time.monotonic()
    machine.start_daemon()
    stored = seconds(machine)
    machine.kill_daemon()
    ran = time.monotonic() - began
    assert seconds(machine) == stored > 0
    time.sleep(0.5)
    began = time.monotonic()
    machine.start_daemon()
    time.sleep(0.1)
    machine.stop_daemon()
    assert stored < seconds(machine) < ran + time.monotonic() - began
    assert (machine.dir / "ledger.db").stat().st_mode & 0o777 == 0o600


def test_a_daemon_that_is_stopped_observes_nothing(machine):
    machine.start_daemon(sample_period="200ms")
    seconds(machine)
    machine.daemon.send_signal(signal.SIGSTOP)
    time.sleep(2)
    machine.daemon.send_signal(signal.SIGCONT)
    assert machine.json("report")["summary"]["unobserved_gpu_hours"] * 3600 > 1.5


def test_a_locked_ledger_loses_nothing(machine):
    machine.start_daemon()
    seconds(machine)
    with database(machine.dir / "ledger.db") as other:
        other.execute("BEGIN IMMEDIATE")
        machine.run("meanwhile").hold(SMALL).finish()
        assert "locked" in machine.json("report")["inputs"][0]["note"]
    report = machine.json("report")
    assert [holder["name"] for holder in report["holders"]] == ["meanwhile"]
    assert report["summary"]["unobserved_gpu_hours"] * 3600 < 0.1


def test_a_disk_that_takes_no_more_loses_nothing(machine):
    machine.start_daemon()
    before = seconds(machine)
    machine.run("meanwhile").hold(SMALL).finish()
    limits = resource.prlimit(machine.daemon.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(machine.daemon.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    report = machine.json("report")
    assert "not in it" in report["inputs"][0]["note"]
    assert report["summary"]["gpu_hours"] * 3600 >= before
    resource.prlimit(machine.daemon.pid, resource.RLIMIT_FSIZE, limits)
    assert [holder["name"] for holder in machine.json("report")["holders"]] == ["meanwhile"]


def test_a_damaged_ledger_is_set_aside(machine):
    ledger = make(machine.dir / "ledger.db")
    damaged = ledger.read_bytes()[:100] + b"\xff" * 20000
    ledger.write_bytes(damaged)
    assert "damaged" in machine.refusal("report")
    machine.start_daemon()
    assert seconds(machine) > 0
    assert [file.read_bytes() for file in machine.dir.glob("ledger.db.damaged-*")] == [damaged]


def test_a_ledger_that_is_removed_begins_again(machine):
    machine.start_daemon()
    seconds(machine)
    (machine.dir / "ledger.db").unlink()
    assert seconds(machine) > 0


@pytest.mark.parametrize(
    ("script", "said"),
    [(FORMAT_1 + "PRAGMA user_version = 99;", "newer gpudoze"), ("CREATE TABLE cats (name);", "not a gpudoze ledger")],
    ids=["newer", "foreign"],
)
def test_a_file_that_is_not_ours_to_change_is_left_alone(machine, script, said):
    ledger = make(machine.dir / "ledger.db", script)
    before = ledger.read_bytes()
    machine.start_daemon()
    assert said in machine.refusal("report")
    machine.run("a").hold(SMALL).finish()
    machine.stop_daemon()
    assert ledger.read_bytes() == before


def test_it_can_be_turned_off(machine):
    assert "no ledger yet" in machine.refusal("report")
    machine.start_daemon(ledger="off", sample_period="200ms")
    wait_until(lambda: machine.json("ps")["gpus"][0]["sample"], "a sample")
    assert "off" in machine.refusal("report")
    machine.stop_daemon()
    assert not list(machine.dir.glob("ledger*"))


def test_by_default_it_is_where_a_reboot_leaves_it(machine):
    """No daemon is started, since the default folder is not the test's own."""
    personal = Path(f"/tmp/gpudoze-{os.geteuid()}")
    if personal.exists():
        pytest.skip("this user has an installation")
    state = machine.folder / ".local/state/gpudoze"
    state.mkdir(parents=True)
    make(state / f"ledger-{socket.gethostname()}.db")
    env = {"GPUDOZE_DIR": str(personal), "HOME": str(machine.folder), "XDG_STATE_HOME": ""}
    assert machine.json("report", env=env)["gpus"][0]["id"] == "GPU-1"


def test_a_log_of_the_same_gpu_is_not_counted_again(machine):
    uuid = "GPU-0e7c1d52-3b1a-4c8e-9f00-123456789abc"
    ledger = make(machine.folder / "copy.db", FORMAT_1.replace("GPU-1", uuid))
    log = machine.folder / "gpu.csv"
    rows = "".join(f"2026/01/01 00:10:{second:02}.000, {uuid}, 90 %\n" for second in range(60))
    log.write_text("timestamp, uuid, utilization.gpu [%]\n" + rows)
    assert seconds(machine, ledger, log) == seconds(machine, ledger)


def test_holders_past_the_limit_are_not_left_out_silently(machine):
    numbers = "WITH RECURSIVE n(i) AS (VALUES (10) UNION ALL SELECT i + 1 FROM n WHERE i < 200010)"
    crowd = f"""
        {numbers} INSERT INTO subjects SELECT i, 'holder', 1, '', i, 'ann', 0, '{{"name":"step"}}' FROM n;
        {numbers} INSERT INTO tracks SELECT i, i, 'allocated', 0 FROM n;
        {numbers} INSERT INTO cells SELECT 10, 1767229560000, i, 10000, 10, 0, 0, 10, 0 FROM n;"""
    ledger = make(machine.folder / "copy.db", FORMAT_1 + crowd)
    assert "--since" in machine.json("report", ledger)["inputs"][0]["note"]
    assert not machine.json("report", ledger, "--until", "2026-01-01 01:00")["inputs"][0]["note"]
