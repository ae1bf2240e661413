#!/usr/bin/env python3
"""Times `gpudoze report` on logs of every format at two sizes, and on CSV beside DuckDB on one thread."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
from logs import FORMATS, GPUS, Log

MB = 10**6
TARGET_LEAD = 2
TARGET_MEMORY = 100 * MB
TARGET_GROWTH = 1.25  # of the time for each byte, from the small log to the large


@dataclass
class Run:
    seconds: float
    memory: int
    means: list[float]


def run_gpudoze(program: Path, log: Path) -> Run:
    # A child of this process would begin with its memory, so GNU time measures.
    with tempfile.NamedTemporaryFile("r") as figures:
        output = subprocess.check_output(
            ["time", "-o", figures.name, "-f", "%U %S %M", program, "report", "--json", log]
        )
        user, system, kib = map(float, figures.read().split())
    report = json.loads(output)
    if len(report["gpus"]) != GPUS or any(each["damaged"] for each in report["inputs"]):
        sys.exit(f"{log.name} was not read as it was written: {report['inputs']}")
    return Run(user + system, int(kib) * 1024, [gpu["busy_pct"] for gpu in report["gpus"]])


def run_duckdb(log: Path, has_units: bool) -> Run:
    """It is told the columns, converts only the two that it needs, and is timed without its start."""
    names = ["time", "gpu", "name", "busy", "bandwidth", "used", "total", "watts", "heat"]
    columns = dict.fromkeys(names, "VARCHAR") | {"gpu": "INTEGER"} | ({} if has_units else {"busy": "INTEGER"})
    busy = "replace(busy, ' %', '')::INTEGER" if has_units else "busy"
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute("SET enable_progress_bar = false")
        before = time.process_time()
        rows = database.execute(
            f"SELECT avg({busy}) FROM read_csv(?, auto_detect = false, header = true, columns = {columns}) "
            "GROUP BY gpu ORDER BY gpu",
            [str(log)],
        ).fetchall()
        return Run(time.process_time() - before, 0, [mean for (mean,) in rows])


def best(runs: list[Run]) -> Run:
    return min(runs, key=lambda run: run.seconds)


def measure(name: str, options: argparse.Namespace, path: Path) -> list[str]:
    """Prints a line, and returns the targets that were missed."""
    log, paces, theirs = Log(name), [], []
    print(f"{name:16}", end="", flush=True)
    for size in (options.size // 10, options.size):
        log.write(path, size * MB)
        ours = []
        for _ in range(options.runs):
            ours.append(run_gpudoze(options.build / "gpudoze", path))
            if name.startswith("csv") and size == options.size:
                theirs.append(run_duckdb(path, name == "csv"))
        paces.append(max(best(ours).seconds, 0.01) / path.stat().st_size)
        print(f"{best(ours).seconds:9.2f} s", end="", flush=True)
    growth, memory = paces[1] / paces[0], max(run.memory for run in ours)
    print(f"{1 / paces[1] / MB:8.0f}{growth:8.2f}{memory / MB:7.0f} MB", end="")
    met = {"linear time": growth <= TARGET_GROWTH, "memory": memory < TARGET_MEMORY}
    if theirs:
        lead = best(theirs).seconds / best(ours).seconds
        print(f"{best(theirs).seconds:8.2f} s{lead:6.1f}x", end="")
        met["lead"] = lead >= TARGET_LEAD
        met["same means"] = all(abs(a - b) < 0.05 for a, b in zip(ours[0].means, theirs[0].means, strict=True))
    print()
    return [f"{name}: {target}" for target in met if not met[target]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--size", type=int, default=1000, help="of the large log in MB; the small one is a tenth")
    parser.add_argument("--runs", type=int, default=3, help="of which the fastest counts")
    parser.add_argument("--only", nargs="+", choices=FORMATS, default=list(FORMATS))
    options = parser.parse_args()
    print(f"CPU time, from the page cache; DuckDB {duckdb.__version__}")
    print(f"format          {options.size // 10:8} MB{options.size:8} MB    MB/s  growth    memory    DuckDB   lead")
    with tempfile.TemporaryDirectory(dir=options.build) as folder:
        missed = [target for name in options.only for target in measure(name, options, Path(folder) / "log")]
    print(f"targets: a lead of {TARGET_LEAD}x, growth up to {TARGET_GROWTH}, under {TARGET_MEMORY // MB} MB: ", end="")
    print(f"missed ({'; '.join(missed)})" if missed else "met")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
