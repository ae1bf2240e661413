#!/usr/bin/env python3
"""usage: bench/jobs.py [BUILD]

Times the queue of jobs on a simulated GPU: short and at its limit, a chain of stages, and the watching of inputs."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

FULL = 10_000
CHAIN = 200
FILES = 10_000

# In milliseconds of the daemon's CPU time, for which the gateway waits.
TARGETS = {"submit": 5, "job": 10, "second at rest": 5}


class Installation:
    def __init__(self, build: Path, folder: Path) -> None:
        self.program, self.folder = build / "gpudoze", folder
        self.env = os.environ | {"GPUDOZE_DIR": str(folder / "state"), "GPUDOZE_SIMULATE": "1x512MiB"}
        self.missed = False

    def start(self) -> None:
        with (self.folder / "log").open("w") as log:
            self.daemon = subprocess.Popen([self.program, "daemon"], env=self.env, stderr=log)
        while "ready" not in (self.folder / "log").read_text():
            assert self.daemon.poll() is None
            time.sleep(0.01)

    def stop(self) -> None:
        self.daemon.terminate()
        self.daemon.wait()

    def do(self, *arguments: str) -> str:
        return subprocess.check_output([self.program, *arguments], env=self.env, cwd=self.folder, text=True)

    @contextlib.contextmanager
    def measure(self, what: str, count: int, unit: str) -> Iterator[None]:
        began, before = time.monotonic(), cpu_seconds(self.daemon.pid)
        yield
        wall, cpu = time.monotonic() - began, cpu_seconds(self.daemon.pid) - before
        missed = 1000 * cpu / count > TARGETS.get(unit, float("inf"))
        self.missed |= missed
        print(f"{what:<28} {1000 * cpu / count:8.2f} {1000 * wall / count:8.1f}  a {unit}{'  MISSED' * missed}")


def cpu_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def time_queue(gpudoze: Installation, label: str, gate: str) -> None:
    gpudoze.do("submit", "--name", gate, "sh", "-c", f"until test -e {gate}; do sleep 0.01; done")
    with gpudoze.measure(f"{label}: submit", CHAIN, "submit"):
        for i in range(CHAIN):
            gpudoze.do("submit", "--name", f"{gate}{i}", "--after", f"{gate}{i - 1}" if i else gate, "true")
    with gpudoze.measure(f"{label}: ps", 1, "call"):
        gpudoze.do("ps")
    with gpudoze.measure(f"{label}: chain of stages", CHAIN, "job"):
        (gpudoze.folder / gate).touch()
        gpudoze.do("wait", f"{gate}{CHAIN - 1}")
    with gpudoze.measure(f"{label}: at rest", 10, "second at rest"):
        time.sleep(10)


def time_inputs(gpudoze: Installation) -> None:
    for i in range(FILES):
        (folder := gpudoze.folder / "data" / str(i // 1000)).mkdir(parents=True, exist_ok=True)
        (folder / str(i)).touch()
    gpudoze.do("submit", "--name", "watching", "--inputs", "data", "true")
    times = []
    for _ in range(7):
        began = time.monotonic()
        gpudoze.do("wait", "watching")
        times.append(time.monotonic() - began)
    print(f"a look at {FILES} input files takes {1000 * statistics.median(times):.0f} ms")
    gpudoze.do("stop", "watching")


def fill(store: Path, count: int) -> None:
    """Copies the record of a job that never runs, which is quicker than submitting so many."""
    records = (json.loads(path.read_text()) for path in store.glob("*.json"))
    record = next(record for record in records if record["name"] == "filler")
    for i in range(1, count + 1):
        record["name"], record["request"]["spec"] = f"filler{i}", f"{i}:0:0:filler"
        (store / f"{record['uid']}-{i:x}.json").write_text(json.dumps(record))


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        gpudoze = Installation(Path(sys.argv[1] if sys.argv[1:] else "build").resolve(), Path(folder))
        gpudoze.start()
        try:
            print(f"{'in ms, on a simulated GPU':<28} {'daemon':>8} {'wall':>8}")
            time_queue(gpudoze, "empty", "first")
            time_inputs(gpudoze)
            gpudoze.do("submit", "--name", "never", "--every", "100d", "false")
            gpudoze.do("submit", "--name", "filler", "--after", "never", "true")
            gpudoze.stop()
            fill(gpudoze.folder / "state/jobs", FULL - CHAIN - 3)
            gpudoze.start()
            print(f"a restart with a full queue takes {1000 * cpu_seconds(gpudoze.daemon.pid):.0f} ms of CPU time")
            time_queue(gpudoze, "full", "second")
        finally:
            gpudoze.stop()
    return gpudoze.missed


if __name__ == "__main__":
    sys.exit(main())
