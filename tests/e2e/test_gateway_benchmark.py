"""The gateway's benchmark runs to its end. Its figures mean nothing in so brief a run."""

import json
import os
import sys
from pathlib import Path

import parts
from processes import PATIENCE

BENCHMARK = Path(__file__).parents[2] / "bench/gateway"
TARGETS = {"cpu": 3, "cpu-long": 3, "cpu-tls": 0, "cpu-stream": 0, "wake": 4, "idle": 0}


def begin(machine, *arguments, env=None):
    brief = ["--rounds", 1, "--seconds", 1, "--connections", 20]
    return machine.spawn([sys.executable, "-B", BENCHMARK, "--build", machine.build, *brief, *arguments], "bench", env)


def test_each_part_that_needs_no_model_is_measured_and_judged(machine, plain_build_only):
    folders = [str(Path(parts.program(name)).parent) for name in ("nginx", "wrk")]
    env = {"PATH": os.pathsep.join([*folders, machine.env["PATH"]])}
    runs = {part: begin(machine, "--json", "--parts", part, env=env) for part in TARGETS}
    for part, run in runs.items():
        result = machine.collect(run, 4 * PATIENCE)
        figures = [json.loads(line) for line in result.stdout.splitlines()]
        verdicts = [figure["met"] for figure in figures if figure["met"] is not None]
        assert result.returncode == (0 if all(verdicts) else 3), result.stderr
        assert figures and len(verdicts) == TARGETS[part]
        assert all(figure["part"] == part and figure["simulated"] for figure in figures)
    assert not machine.running()


def test_an_unknown_part_is_refused_with_the_known_ones(machine):
    result = machine.collect(begin(machine, "--parts", "wake,sleep"))
    assert result.returncode == 2 and "no part 'sleep', only cpu," in result.stderr
