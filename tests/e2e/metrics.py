"""Metrics whose totals are known, in each form that Prometheus has."""

import json
import random
from collections import defaultdict

START = 1_750_000_000
UTIL = "DCGM_FI_DEV_GPU_UTIL"


def line(name, labels, value, stamp=""):
    inside = ",".join(f"{key}={json.dumps(str(text), ensure_ascii=False)}" for key, text in labels.items())
    return f"{name}{{{inside}}} {value} {stamp}".rstrip() + "\n"


def gpu(number=0, **labels):
    return {"gpu": number, "UUID": f"GPU-{number}", "modelName": "NVIDIA A100", "Hostname": "node"} | labels


class Samples:
    def __init__(self):
        self.series = defaultdict(list)

    def add(self, name, labels, time, value):
        self.series[name, tuple(labels.items())].append((time, value))

    def open_metrics(self):
        """One series after another, as promtool wants them."""
        lines = []
        for (name, labels), samples in sorted(self.series.items()):
            start = line(name, dict(labels), "").rstrip()
            lines += [f"{start} {value} {time}\n" for time, value in samples]
        return "".join(lines) + "# EOF\n"

    def scrapes(self, heading=None):
        """One moment after another, under a heading or else with timestamps."""
        moments = defaultdict(list)
        for (name, labels), samples in sorted(self.series.items()):
            start = line(name, dict(labels), "").rstrip()
            for time, value in samples:
                moments[time].append(f"{start} {value}\n" if heading else f"{start} {value} {round(time * 1000)}\n")
        return "".join((heading(time) if heading else "") + "".join(moments[time]) for time in sorted(moments))

    def result(self, wanted=lambda name, time: True):
        series = [
            {
                "metric": {"__name__": name} | {key: str(text) for key, text in labels},
                "values": [[time, str(value)] for time, value in samples if wanted(name, time)],
            }
            for (name, labels), samples in self.series.items()
        ]
        return [each for each in series if each["values"]]

    def matrix(self, *wanted, **options):
        return json.dumps(
            {"status": "success", "data": {"resultType": "matrix", "result": self.result(*wanted)}}, **options
        )

    def export(self):
        """VictoriaMetrics'."""
        return "".join(
            json.dumps(
                {
                    "metric": series["metric"],
                    "values": [float(value) for _, value in series["values"]],
                    "timestamps": [round(time * 1000) for time, _ in series["values"]],
                }
            )
            + "\n"
            for series in self.result()
        )


def cluster(steps, step, gaps=(), start=START):
    """Two GPUs whose pods come and go, some after one scrape, and a server that restarts. Also gives the totals."""
    rng, samples, truth = random.Random(6), Samples(), defaultdict(float)
    seen = [i for i in range(steps) if not any(first <= i < end for first, end in gaps)]
    exporter = {"pod": "nvidia-dcgm-exporter-x", "namespace": "gpu-operator"}
    for number in range(2):
        pod, left = None, 0
        for i in seen:
            if not left:
                pod, left = None if pod else f"job-{number}-{i}", rng.choice([1, 1, 2, steps // 40, steps // 20])
            left -= 1
            busy = rng.randrange(101) if pod else 0
            labels = gpu(number, **exporter) | ({"exported_pod": pod, "exported_namespace": "ml"} if pod else {})
            samples.add(UTIL, labels, start + i * step, busy)
            samples.add("DCGM_FI_DEV_FB_USED", labels, start + i * step, 9000 if pod else 0)
            truth["gpu_hours"] += step / 3600
            truth["unobserved_gpu_hours"] = 2 * (steps - len(seen)) * step / 3600
            truth["busy_gpu_hours"] += busy / 100 * step / 3600
            truth["allocated_gpu_hours"] += bool(pod) * step / 3600
    count = requests = 0
    for i in seen:
        more = rng.randrange(9) if i else 0
        count, requests = more + (0 if i == steps // 2 else count), requests + more
        labels = {"model_name": "m", "instance": "node:8000", "finished_reason": "stop"}
        samples.add("vllm:request_success_total", labels, start + i * step, count)
    return samples, dict(truth), requests


def figures(report):
    """What must not depend on the form of the input."""
    lists = {
        key: sorted(report[key], key=lambda item: item.get("id") or item["name"])
        for key in ("gpus", "holders", "servers")
    }
    return lists | {"summary": report["summary"], "period": report["period"]}
