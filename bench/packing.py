#!/usr/bin/env python3
"""Packs the FGD paper's 17 pod lists, and prints the results beside the published ones. Fails on a missed target."""

import argparse
import csv
import json
import resource
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
MOVES_TARGET_PCT = 96.0
TARGET_SECONDS = 2.0
PREFIX = "openb_pod_list_"


def published(data: Path, policy: str, arrived_pct: int) -> dict[str, float]:
    """For each list, the mean over the authors' ten seeds."""
    figures = defaultdict(list)
    with (data / "analysis_allo_discrete.csv").open() as file:
        for row in csv.DictReader(file):
            if row["sc_policy"].endswith(policy) and row[str(arrived_pct)]:
                figures[row["workload"].removeprefix(PREFIX)].append(float(row[str(arrived_pct)]))
    return {name: fmean(values) for name, values in figures.items()}


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def simulate(options: argparse.Namespace, name: str, *flags: str) -> list[dict[str, Any]]:
    """A report for each seed, with the CPU time that it took."""
    command = [options.build / "gpudoze", "simulate", "--json", *flags]
    command += [
        "--nodes",
        options.data / "openb_node_list_gpu_node.csv",
        "--pods",
        options.data / f"{PREFIX}{name}.csv",
    ]
    reports = []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        before = children_seconds()
        output = subprocess.run([*command, "--seed", str(seed)], check=True, stdout=subprocess.PIPE).stdout
        reports.append(json.loads(output) | {"seconds": children_seconds() - before})
    return reports


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--data", type=Path, default=ROOT / "../shared/data/traces/fgd-openb-2023")
    parser.add_argument("--first-seed", type=int, default=42)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is absent; docs/packing.md says what --data must hold")
    fgd, fgd_at_100 = published(options.data, "FGD", 130), published(options.data, "FGD", 100)
    best_fit = published(options.data, "BestFit", 130)

    print("| list | gpudoze | worst seed | FGD | with moves | moves | at 100% | FGD at 100% | best fit | published |")
    print("|---" * 10 + "|")
    missed, seconds, moving_seconds = [], [], []
    for name in sorted(fgd, key=lambda name: (name != "default", name.rstrip("0123456789"), len(name), name)):
        plain, moving = simulate(options, name), simulate(options, name, "--moves")
        allocated = [report["allocated_pct"] for report in plain]
        with_moves = fmean(report["allocated_pct"] for report in moving)
        print(
            f"| {name} | **{fmean(allocated):.2f}** | {min(allocated):.2f} | {fgd[name]:.2f} | {with_moves:.2f}",
            f"| {fmean(report['moves'] for report in moving):.0f}",
            f"| {fmean(report['allocated_at_100_pct'] for report in plain):.2f} | {fgd_at_100[name]:.2f}",
            f"| {fmean(report['best_fit']['allocated_pct'] for report in plain):.2f} | {best_fit[name]:.2f} |",
            flush=True,
        )
        if fmean(allocated) < fgd[name]:
            missed.append(f"{name} is below FGD")
        if name == "default" and with_moves < MOVES_TARGET_PCT:
            missed.append(f"default with moves is below {MOVES_TARGET_PCT}%")
        seconds += [report["seconds"] for report in plain]
        moving_seconds += [report["seconds"] for report in moving]
    print(f"\nSimulated. CPU seconds a run: mean {fmean(seconds):.2f}, most {max(seconds):.2f};", end=" ")
    print(f"with moves, mean {fmean(moving_seconds):.2f}, most {max(moving_seconds):.2f}.")
    if max(seconds + moving_seconds) >= TARGET_SECONDS:
        missed.append(f"a run took over {TARGET_SECONDS} s")
    print("Missed: " + "; ".join(missed) if missed else "Every target is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
