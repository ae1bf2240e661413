"""What batching gains on examples/embed.py, when each request has one sentence.

The model gets one core, so that the figure does not depend on how many the machine has. It is also timed in this
process, without HTTP, to show what it gains by itself.
"""

import json
import runpy
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from statistics import median

from rig import HERE, BenchmarkError, Figure, Load, Rig, cpu_seconds, in_turns, wait_until

SERVER = HERE.parents[1] / "examples/embed.py"
SENTENCES = (HERE / "sentences.txt").read_text().splitlines()
MAX_SIZE = 32
TARGET = 2.5


def gain(single: list[float], batched: list[float]) -> float:
    """From the time for each sentence, round by round."""
    return median(slow / fast for slow, fast in zip(single, batched, strict=True))


def model_alone(rounds: int) -> Figure:
    try:
        model = runpy.run_path(str(SERVER))["Model"](threads=1)
    except ImportError as error:
        raise BenchmarkError(
            f"this needs the Python package {error.name}, which 'make bench-gateway' installs"
        ) from None
    tokens = model.embed(SENTENCES)[1]
    times = {1: [], MAX_SIZE: []}
    for size in in_turns(list(times), rounds):
        began = time.process_time()
        for first in range(0, len(SENTENCES), size):
            model.embed(SENTENCES[first : first + size])
        times[size].append(1e3 * (time.process_time() - began) / len(SENTENCES))
    note = f"{median(times[1]):.2f} ms of CPU a sentence singly, {median(times[MAX_SIZE]):.2f} by {MAX_SIZE}s"
    note += f"; {tokens / len(SENTENCES):.0f} tokens a sentence, on {model.provider}"
    return Figure("the model alone", gain(*times.values()), "x", note=note)


def load(rig: Rig, name: str, seconds: int) -> Load:
    # base64 is what OpenAI's client asks for.
    bodies = [json.dumps({"input": text, "model": name, "encoding_format": "base64"}) for text in SENTENCES]
    server = rig.replica(name)["pid"]
    result = rig.load(server, rig.port, "/v1/embeddings", bodies, seconds)
    wait_until(lambda: not is_running(server), f"{name} to finish what it was sent")
    return result


def is_running(pid: int) -> bool:
    before = cpu_seconds(pid)
    time.sleep(0.1)
    return cpu_seconds(pid) > before + 0.001


def measure(options: Namespace) -> Iterator[Figure]:
    """Throughput with `batch` against without, on all-MiniLM-L6-v2 and one core, at one sentence a request"""
    yield model_alone(options.rounds)
    loads = {"single": [], "batched": []}
    with Rig(options.build) as rig:
        cmd = [sys.executable, str(SERVER), "--port", "${PORT}", "--threads", "1"]
        rig.start_daemon({"single": {"cmd": cmd}, "batched": {"cmd": cmd, "batch": {"max_size": MAX_SIZE}}})
        for name in in_turns(list(loads), options.rounds):
            # Longer, since the batches that are unfinished at the end are not counted.
            loads[name].append(load(rig, name, 3 * options.seconds))
    cpu = [[1e3 * each.cpu_seconds / each.requests for each in rounds] for rounds in loads.values()]
    note = "{:.2f} ms a sentence singly, {:.2f} batched".format(*map(median, cpu))
    yield Figure("in the server's CPU time", gain(*cpu), "x", note=note)
    wall = [[each.seconds / each.requests for each in rounds] for rounds in loads.values()]
    note = "{:.0f} requests a second singly, {:.0f} batched".format(*(1 / median(times) for times in wall))
    yield Figure("through the gateway", gain(*wall), "x", at_least=TARGET, note=note)
