"""Measures the gateway, and judges each figure against its target. Each is the median of rounds that take turns.

The status is 3 if a target is missed, and 1 if a part cannot be measured.
"""

import argparse
import dataclasses
import http.client
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import batching
import cpu
import idle
import wake
from rig import HERE, BenchmarkError, Figure

EXIT_MISSED = 3
PARTS = {
    "cpu": cpu.short,
    "cpu-long": cpu.long,
    "cpu-tls": cpu.tls,
    "cpu-stream": cpu.stream,
    "wake": wake.measure,
    "idle": idle.measure,
    "batching": batching.measure,
}


def parse_options() -> argparse.Namespace:
    parts = "parts:\n" + "".join(f"  {name:12}{part.__doc__}\n" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        "bench/gateway", description=__doc__, epilog=parts, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "build", help="a build with tests")
    parser.add_argument("--parts", type=lambda text: text.split(","), default=list(PARTS), help="with commas; all")
    parser.add_argument("--rounds", type=int, default=5, help="%(default)s")
    parser.add_argument("--seconds", type=int, default=2, help="of load on each proxy in a round; %(default)s")
    parser.add_argument("--connections", type=int, default=idle.TARGET_CONNECTIONS, help="idle ones; %(default)s")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each figure")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}, only {', '.join(PARTS)}")
    if min(options.rounds, options.seconds, options.connections) < 1:
        parser.error("use at least 1 round, 1 second and 1 connection")
    if not (options.build / "bench/gateway/gateway-backend").exists():
        parser.error(f"{options.build} holds no build with tests: run 'make with-tests', or give --build")
    options.build = options.build.resolve()
    return options


def simulate_if_need_be(build: Path) -> bool:
    if subprocess.run([build / "gpudoze", "doctor"], capture_output=True).returncode != 0:
        os.environ.setdefault("GPUDOZE_SIMULATE", "1x1GiB")
    return bool(os.environ.get("GPUDOZE_SIMULATE"))


def figure_text(figure: Figure) -> str:
    target = f"at most {figure.at_most:g}" if figure.at_most else f"at least {figure.at_least or 0:g}"
    verdict = {None: "", True: f"{target}: met", False: f"{target}: MISSED"}[figure.met]
    return f"  {figure.name:25}{figure.value:7.2f} {figure.unit:9}{verdict:22}{figure.note}"


def main() -> int:
    options = parse_options()
    # Unwinding stops the servers.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    simulated, missed, failed = simulate_if_need_be(options.build), False, False
    if simulated and not options.json:
        print("The GPUs are simulated, so a resume's own time says nothing about a real one's.")
    for part in options.parts:
        if not options.json:
            print(f"\n{part}: {PARTS[part].__doc__}", flush=True)
        try:
            for figure in PARTS[part](options):
                record = {"part": part, **dataclasses.asdict(figure), "met": figure.met, "simulated": simulated}
                print(json.dumps(record) if options.json else figure_text(figure), flush=True)
                missed |= figure.met is False
        except (BenchmarkError, OSError, http.client.HTTPException) as error:
            print(f"{part}: {error}", file=sys.stderr)
            failed = True
    return 1 if failed else EXIT_MISSED if missed else 0


if __name__ == "__main__":
    sys.exit(main())
