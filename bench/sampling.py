#!/usr/bin/env python3
"""usage: bench/sampling.py [BUILD]

The CPU time of an idle daemon that samples simulated GPUs into its ledger. The simulator's own work is included."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

TARGET_PERCENT = 0.5
SECONDS = 30


def cpu_seconds(pid: int) -> float:
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def start_holder(build: Path, env: dict[str, str], gpu: int) -> subprocess.Popen[bytes]:
    argv = [build / "gpudoze", "run", build / "tests/workloads/workload"]
    pinned = env | {"CUDA_VISIBLE_DEVICES": str(gpu)}
    holder = subprocess.Popen(argv, env=pinned, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    assert holder.stdin and holder.stdout
    # One that has lately run a kernel costs more than one that has not.
    for command in [b"alloc a plain 16777216", b"long-kernel", b"end-kernel", b"sync"]:
        holder.stdin.write(command + b"\n")
        assert holder.stdout.readline().startswith(b"ok")
    return holder


def measure(build: Path, gpus: int, holders: int, jobs: int) -> float:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, contextlib.ExitStack() as running:
        env = os.environ | {"GPUDOZE_DIR": folder, "GPUDOZE_SIMULATE": f"{gpus}x128MiB"}
        daemon = running.enter_context(subprocess.Popen([build / "gpudoze", "daemon"], env=env, stderr=subprocess.PIPE))
        running.callback(daemon.terminate)
        assert daemon.stderr and any(b"ready" in line for line in daemon.stderr)
        # Or its log would fill the pipe.
        threading.Thread(target=daemon.stderr.read, daemon=True).start()
        for _ in range(jobs):
            argv = [build / "gpudoze", "submit", "--every", "1d", "true"]
            subprocess.run(argv, env=env, capture_output=True, check=True)
        for number in range(holders):
            running.enter_context(start_holder(build, env, number % gpus))
        # Past the making of the ledger, and the saving of the holders.
        time.sleep(12)
        before = cpu_seconds(daemon.pid)
        time.sleep(SECONDS)
        percent = 100 * (cpu_seconds(daemon.pid) - before) / SECONDS
        report = subprocess.check_output([build / "gpudoze", "report", "--json"], env=env, stdin=subprocess.DEVNULL)
        assert json.loads(report)["summary"]["gpu_hours"] * 3600 > gpus * SECONDS
        return percent


def main() -> int:
    build = Path(sys.argv[1] if len(sys.argv) > 1 else "build").resolve()
    missed = False
    for gpus, holders, jobs in [(1, 0, 0), (8, 0, 0), (8, 8, 0), (8, 20, 500)]:
        percent = measure(build, gpus, holders, jobs)
        missed |= percent >= TARGET_PERCENT
        verdict = "MISSED" if percent >= TARGET_PERCENT else "met"
        case = f"{gpus} simulated GPUs, {holders} idle workloads, {jobs} scheduled jobs"
        print(f"{case}: {percent:.3f}% of a core ({verdict})", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
