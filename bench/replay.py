#!/usr/bin/env python3
"""Finds the fewest GPUs for ServeGen's three sets on several seeds. Fails on a missed target."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from packing import ROOT, children_seconds

TARGETS = {"deepseek-r1": 3.5, "mm-image": 2.3, "m-small": 1.6}


def simulate(options: argparse.Namespace, name: str, seed: int) -> dict[str, Any]:
    command = [
        options.build / "gpudoze",
        "simulate",
        "--json",
        "--seed",
        str(seed),
        *options.flags,
        options.data / name,
    ]
    before = children_seconds()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return dict(json.loads(output), seconds=children_seconds() - before)


def spread(values: Iterable[float], decimals: int = 0) -> str:
    texts = [f"{value:.{decimals}f}" for value in sorted(values)]
    return texts[0] if texts[0] == texts[-1] else f"{texts[0]}-{texts[-1]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--data", type=Path, default=ROOT / "../shared/data/traces/servegen")
    parser.add_argument("--seeds", type=int, default=5, help="how many, from 42")
    parser.add_argument("flags", nargs="*", help="for simulate, after --")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is absent; docs/simulate.md says what --data must hold")

    print("| set | dedicated | timer | gpudoze | times fewer | target | wakes in time, % | CPU seconds |")
    print("|---" * 8 + "|")
    missed = []
    for name, target in TARGETS.items():
        reports = [simulate(options, name, seed) for seed in range(42, 42 + options.seeds)]
        ours = [report["gpudoze"] for report in reports]
        cells = [spread(report[way]["gpus"] for report in reports) for way in ("dedicated", "keep_warm", "gpudoze")]
        cells += [spread((each["times_fewer"] for each in ours), 2), str(target)]
        cells += [spread((each["wakes_in_time_pct"] for each in ours), 2)]
        cells += [spread((report["seconds"] for report in reports), 1)]
        print("|", " | ".join([name, *cells]), "|", flush=True)
        if not all(each["meets_slo"] and each["times_fewer"] >= target for each in ours):
            missed.append(name)
    print("\nSimulated.", "Missed: " + ", ".join(missed) if missed else "Every target is met on every seed.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
