#!/usr/bin/env python3
"""usage: bench/plan.py [BUILD]

Plans seeded random lists of workloads, and prints the CPU time and how far each plan is from its lower bound."""

import json
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

SEEDS = 5
TARGET_SECONDS = 2


def random_list(count: int, seed: int) -> str:
    chance = random.Random(seed)
    rows = ["name,memory,busy,compute,isolation,suspend,slo,latency"]
    for number in range(count):
        memory = chance.choice([1, 2, 4, 8, 16, 16, 30, 40, 60]) * chance.uniform(0.7, 1.2)
        busy = min(chance.expovariate(1 / 20), 100)
        isolation = chance.choices(["none", "memory", "hardware"], [7, 2, 1])[0]
        latency = chance.choice([20, 200, 1000])
        objective = f"p99={latency * chance.choice([2, 5, 20])}ms,{latency}ms" if chance.random() < 0.4 else ","
        compute, suspend = chance.choice([10, 30, 100]), chance.random() < 0.8
        rows.append(f"w{number},{memory:.2f}G,{busy:.1f}%,{compute}%,{isolation},{suspend},{objective}")
    return "\n".join(rows) + "\n"


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> int:
    gpudoze = Path(sys.argv[1] if len(sys.argv) > 1 else "build") / "gpudoze"
    slowest = 0.0
    print("workloads  mean GPUs  mean bound  proven  longest CPU time")
    for count in (10, 20, 30, 100, 1000, 10000):
        plans, longest = [], 0.0
        for seed in range(SEEDS):
            with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
                file.write(random_list(count, seed))
                file.flush()
                before = cpu_seconds()
                output = subprocess.check_output([gpudoze, "plan", "--gpu", "H100", "--json", file.name])
            longest = max(longest, cpu_seconds() - before)
            plans.append(json.loads(output))
        gpus, bound, proven = (sum(plan[key] for plan in plans) for key in ("gpus_needed", "lower_bound", "minimal"))
        print(f"{count:9}  {gpus / SEEDS:9.1f}  {bound / SEEDS:10.1f}  {proven:4}/{SEEDS}  {longest:14.3f} s")
        slowest = max(slowest, longest)
    print(f"target: each under {TARGET_SECONDS} s: {'met' if slowest < TARGET_SECONDS else 'missed'}")
    return slowest >= TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
