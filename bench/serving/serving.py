"""Serves transformers that together exceed the first GPU's memory through the gateway, with a training job in the gaps.
Reports the time to the first token, asleep and awake, and the job's speed. Needs a GPU, and PyTorch in this Python."""

import argparse
import contextlib
import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

TRANSFORMER = [sys.executable, "-B", str(Path(__file__).with_name("transformer.py").resolve())]
TOKENS = 8


@contextlib.contextmanager
def running(argv: list[str], **options: object) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(argv, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def complete(port: int, model: str) -> tuple[float, bool, bytes]:
    """Returns the seconds to the first token, whether the model had to wake, and the whole answer."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        began = time.monotonic()
        connection.request("POST", "/v1/completions", json.dumps({"model": model, "max_tokens": TOKENS}))
        answer = connection.getresponse()
        first = answer.readline()
        seconds = time.monotonic() - began
        whole = first + answer.read()
        if answer.status != 200 or whole.count(b"data: ") != TOKENS:
            sys.exit(f"{model} answered {answer.status}: {whole.decode()}")
        return seconds, "X-Gpudoze-Wake-Ms" in answer.headers, whole


class Job:
    def __init__(self, process: subprocess.Popen) -> None:
        self.process = process
        self.steps = 0
        process.stdout.readline()
        threading.Thread(target=self.count, daemon=True).start()

    def count(self) -> None:
        with contextlib.suppress(ValueError):
            for _ in self.process.stdout:
                self.steps += 1

    @contextlib.contextmanager
    def timed(self, results: dict, key: str) -> Iterator[None]:
        steps, began = self.steps, time.monotonic()
        yield
        if self.process.poll() is not None:
            sys.exit("the training job has failed")
        results[key] = (self.steps - steps) / (time.monotonic() - began)


def measure(port: int, models: list[str], job: Job, options: argparse.Namespace) -> dict:
    results = {"cold": [], "asleep": [], "awake": []}
    with job.timed(results, "job_alone"):
        time.sleep(5 * options.gap)
    expected = {}
    for model in models:
        seconds, _, expected[model] = complete(port, model)
        results["cold"].append(seconds)
        time.sleep(options.gap)
    with job.timed(results, "job_sharing"):
        for model in models * options.rounds:
            for _ in range(2):
                seconds, woke, answer = complete(port, model)
                if answer != expected[model]:
                    sys.exit(f"{model} has changed its answer")
                results["asleep" if woke else "awake"].append(seconds)
            time.sleep(options.gap)
    return results


def run(options: argparse.Namespace, folder: Path) -> dict:
    gpudoze = str(options.build / "gpudoze")
    doctor = json.loads(subprocess.run([gpudoze, "doctor", "--json"], stdout=subprocess.PIPE, check=False).stdout)
    if not doctor["ok"] or (doctor["simulated"] and options.device == "cuda"):
        sys.exit("this needs a real GPU, which 'gpudoze doctor' does not find")
    gpu = doctor["gpus"][0]
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu["uuid"]
    size = int(gpu["total"] * options.cards / options.models)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [*TRANSFORMER, "--device", options.device]
    services = {
        f"model-{seed}": {"cmd": [*command, str(size), "--seed", str(seed), "--port", "${PORT}"], "idle": "500ms"}
        for seed in range(options.models)
    }
    (folder / "config.yaml").write_text(json.dumps({"listen": port, "services": services}))
    log = folder / "daemon.log"
    with (
        log.open("w") as out,
        running([gpudoze, "daemon", "--config", str(folder / "config.yaml")], stderr=out) as daemon,
    ):
        while " ready " not in log.read_text():
            if daemon.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.05)
        # With its gradients and Adam's two moments, the job is as large as a model.
        with running([gpudoze, "run", "--name", "train", *command, str(size // 4)], stdout=subprocess.PIPE) as process:
            results = measure(port, list(services), Job(process), options)
    return {"gpu": gpu["name"], "device": options.device, "model_bytes": size, **results}


def report(results: dict, options: argparse.Namespace) -> None:
    where = results["gpu"] if options.device == "cuda" else "the CPU, so this says nothing about a GPU"
    print(f"{options.models} models of {results['model_bytes'] / 2**30:.2f} GiB on {where}; every answer was right")
    for key in ("cold", "asleep", "awake"):
        if times := results[key]:
            median, worst = 1000 * statistics.median(times), 1000 * max(times)
            print(f"first token, {key:6}  median {median:8.1f} ms  worst {worst:8.1f} ms  ({len(times)} requests)")
    print(f"training: {results['job_alone']:.2f} steps a second alone, {results['job_sharing']:.2f} beside the models")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds gpudoze")
    parser.add_argument("--models", type=int, default=6)
    parser.add_argument("--cards", type=float, default=2, help="their size together, as a multiple of the card's")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--gap", type=float, default=2, help="seconds between one model's requests and the next's")
    parser.add_argument("--device", default="cuda", help="'cpu' tries the programs where there is no GPU")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GPUDOZE_DIR"] = folder
        results = run(options, Path(folder))
    if options.json:
        print(json.dumps(results))
    else:
        report(results, options)


if __name__ == "__main__":
    main()
