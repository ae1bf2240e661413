#!/usr/bin/env python3
"""Times PyTorch training and decoding with and without `gpudoze run`, never suspended.

The model is small on purpose: its kernels are short, so the calls that gpudoze intercepts take the largest share.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

TARGET_PERCENT = 1.0
EXIT_MISSED, EXIT_NO_CUDA = 3, 4
TASKS = ("training", "decoding")
VOCABULARY, WIDTH, HEADS, LAYERS = 8192, 512, 8, 6
BATCH, LENGTH, DECODED = 16, 256, 32
WARM_UP_STEPS = 3

Timings = dict[str, float]
Step = Callable[[], None]


class BenchmarkError(Exception):
    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def make_steps(device: str) -> dict[str, Step]:
    """One step of each task, on a transformer with random weights. Each returns when its result is on the host."""
    import torch
    from torch import nn
    from torch.nn import functional

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
            self.merge = nn.Linear(WIDTH, WIDTH)
            self.mlp = nn.Sequential(
                nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
            )

        def forward(self, x: torch.Tensor, cache: torch.Tensor | None, position: int) -> torch.Tensor:
            query, key, value = self.project(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
            if cache is not None:
                cache[..., position : position + 1, :] = torch.stack((key, value))
                key, value = cache[..., : position + 1, :]
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=cache is None)
            x = x + self.merge(mixed.transpose(1, 2).flatten(2))
            return x + self.mlp(x)

    torch.manual_seed(0)
    embed, head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
    blocks = [Block() for _ in range(LAYERS)]
    model = nn.ModuleList([embed, *blocks, head]).to(device, torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    text = torch.randint(VOCABULARY, (BATCH, LENGTH + 1))
    caches = torch.zeros(LAYERS, 2, 1, HEADS, DECODED, WIDTH // HEADS, device=device, dtype=torch.bfloat16)

    def logits(tokens: torch.Tensor, position: int | None = None) -> torch.Tensor:
        x = embed(tokens)
        for block, cache in zip(blocks, caches, strict=True):
            x = block(x, None if position is None else cache, position or 0)
        return head(x)

    def train() -> None:
        batch = text.to(device)
        loss = functional.cross_entropy(logits(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()

    @torch.no_grad()
    def decode() -> None:
        token = text[:1, :1].to(device)
        for position in range(DECODED):
            token = logits(token, position).argmax(-1)
            token.item()  # A server streams each token.

    return dict(zip(TASKS, (train, decode), strict=True))


def mean_seconds(step: Step, duration: float) -> float:
    began, count = time.perf_counter(), 0
    while count == 0 or time.perf_counter() - began < duration:
        step()
        count += 1
    return (time.perf_counter() - began) / count


def serve(duration: float) -> None:
    """The worker: says when it is warm, then times both tasks for each line on its stdin."""
    try:
        import torch
    except ImportError as error:
        print(json.dumps({"lacks": str(error)}), flush=True)
        return
    if not torch.cuda.is_available():
        print(json.dumps({"lacks": f"PyTorch {torch.__version__} finds no GPU"}), flush=True)
        return
    steps = make_steps("cuda")
    for step in steps.values():
        for _ in range(WARM_UP_STEPS):
            step()
    print("{}", flush=True)
    for _ in sys.stdin:
        print(json.dumps({task: mean_seconds(step, duration) for task, step in steps.items()}), flush=True)


class Worker:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def hear(self) -> Timings:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise BenchmarkError(f"a worker ended with status {self.process.wait()}")
        reply = json.loads(line)
        if "lacks" in reply:
            raise BenchmarkError(f"this needs PyTorch with CUDA: {reply['lacks']}", EXIT_NO_CUDA)
        return reply

    def measure(self) -> Timings:
        print(file=self.process.stdin, flush=True)
        return self.hear()


@contextlib.contextmanager
def running(command: list[str], stderr: int | None = None) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def start_worker(stack: contextlib.ExitStack, prefix: list[str], duration: float) -> Worker:
    command = [*prefix, sys.executable, __file__, "--worker", "--seconds", str(duration)]
    worker = Worker(stack.enter_context(running(command)))
    worker.hear()
    return worker


def start_daemon(stack: contextlib.ExitStack, gpudoze: str) -> None:
    os.environ["GPUDOZE_DIR"] = stack.enter_context(tempfile.TemporaryDirectory(prefix="gpudoze-overhead-"))
    daemon = stack.enter_context(running([gpudoze, "daemon"], stderr=subprocess.STDOUT))
    assert daemon.stdout
    log = []
    for line in daemon.stdout:
        if "ready in" in line:
            return
        log.append(line)
    raise BenchmarkError(f"the daemon does not start: {''.join(log).strip()}")


def confirm_managed(gpudoze: str) -> None:
    """A library that had failed to intercept anything would cost nothing too."""
    (workload,) = json.loads(subprocess.check_output([gpudoze, "ps", "--json"]))["workloads"]
    if not workload["bytes_total"] or workload["suspends"] or workload["state"] != "running":
        raise BenchmarkError(f"the worker was not managed and running throughout: {workload}")


def measure_pair(options: argparse.Namespace) -> tuple[Timings, Timings]:
    """The median step of a fresh plain process and of a fresh managed one, which take turns."""
    with contextlib.ExitStack() as stack:
        plain = start_worker(stack, [], options.seconds)
        start_daemon(stack, options.gpudoze)
        managed = start_worker(stack, [options.gpudoze, "run", "--idle", "1d", "--"], options.seconds)
        turns: dict[Worker, list[Timings]] = {plain: [], managed: []}
        for turn in range(options.turns):
            # Alternating who goes first cancels a steady drift, such as the card's warming up.
            for worker in (plain, managed) if turn % 2 else (managed, plain):
                turns[worker].append(worker.measure())
        confirm_managed(options.gpudoze)

    def medians(worker: Worker) -> Timings:
        return {task: statistics.median(timings[task] for timings in turns[worker]) for task in TASKS}

    return medians(plain), medians(managed)


def compare(options: argparse.Namespace) -> int:
    def report(text: str, **record: object) -> None:
        print(json.dumps(record) if options.json else text, flush=True)

    slowdowns: dict[str, list[float]] = {task: [] for task in TASKS}
    for _ in range(options.pairs):
        plain, managed = measure_pair(options)
        for task in TASKS:
            percent = 100 * (managed[task] / plain[task] - 1)
            slowdowns[task].append(percent)
            text = f"{task}: {plain[task] * 1e3:.3f} ms a step alone, {managed[task] * 1e3:.3f} ms under gpudoze"
            report(f"{text}, {percent:+.2f}%", type="pair", task=task, plain=plain[task], managed=managed[task])

    missed = False
    for task, percents in slowdowns.items():
        mean, error = statistics.mean(percents), statistics.stdev(percents) / len(percents) ** 0.5
        met = mean < TARGET_PERCENT
        missed |= not met
        text = f"{task}: {mean:+.2f}% (standard error {error:.2f}); target under {TARGET_PERCENT:g}%"
        report(f"{text}: {'met' if met else 'MISSED'}", type="target", task=task, percent=mean, error=error, met=met)
    return EXIT_MISSED if missed else 0


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    beside = Path(__file__).resolve().parents[2] / "gpudoze"
    parser.add_argument("--gpudoze", default=str(beside), metavar="PATH", help="the program to measure")
    parser.add_argument("--pairs", type=int, default=6, help="pairs of fresh processes")
    parser.add_argument("--turns", type=int, default=10, help="turns of each process in a pair")
    parser.add_argument("--seconds", type=float, default=0.4, help="of each task in a turn")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each result")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.pairs < 2 or options.turns < 1 or options.seconds <= 0:
        parser.error("use at least 2 pairs, 1 turn, and a time above 0")
    return options


def main() -> int:
    options = parse_options()
    try:
        if not options.worker:
            return compare(options)
        serve(options.seconds)
    except (BenchmarkError, OSError) as error:
        print(f"overhead: {error}", file=sys.stderr)
        return error.status if isinstance(error, BenchmarkError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
