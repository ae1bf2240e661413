"""What the gateway adds to a wake.

A service goes to sleep by itself, and a client on an open connection times its next answer. Two times are taken off:
that of the resume, which `ps` gives and which `gpudoze resume` would cost too, and that of the same request to a
service that is awake. What remains is noticing the request, deciding, thawing, and connecting to the server.

On a busy machine that is a small difference between noisy times. The gateway's own clock is steadier, but ends before
it connects: it is the wait that the answer states, less the resume.
"""

import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from statistics import median, quantiles

from rig import CHAT, BenchmarkError, Figure, Rig, chat_body, in_turns, post

STATE_BYTES = 16 << 20
WAKES_A_ROUND = 8
TARGET_MS = 1

# Every timed request follows this pause, so that each finds the processors as cold.
PAUSE = 0.05


def time_answer(rig: Rig, name: str, woke_from: str | None) -> tuple[float, float]:
    """Returns the milliseconds that it took, and those for which the gateway says that it held the request."""
    with closing(rig.connect(rig.port)) as connection:
        connection.connect()
        body = chat_body(name)
        # After a real sleep, no connection to the server is left to use again.
        path = "/last" if woke_from else CHAT
        time.sleep(PAUSE)
        began = time.perf_counter()
        answer = post(connection, path, body)
        taken = time.perf_counter() - began
    if (found := answer.headers["X-Gpudoze-Woke-From"]) != woke_from:
        raise BenchmarkError(f"{name} was found {found or 'awake'}")
    return 1e3 * taken, float(answer.headers.get("X-Gpudoze-Wake-Ms", 0))


def measure(options: Namespace) -> Iterator[Figure]:
    """What the gateway adds to a wake: the first answer's time, less the resume's and an awake answer's"""
    samples = {"parked": [], "frozen": []}
    with Rig(options.build) as rig:
        services = {
            "awake": rig.backend(STATE_BYTES),
            "parked": rig.backend(STATE_BYTES, idle="50ms"),
            "frozen": rig.backend(STATE_BYTES, idle="50ms", freeze_after="150ms"),
        }
        rig.start_daemon(services, park_after="100ms")
        for state in in_turns(list(samples), WAKES_A_ROUND * options.rounds):
            for sleeper in samples:
                rig.wait_for_service(sleeper, sleeper)
            awake, _ = time_answer(rig, "awake", None)
            first, held = time_answer(rig, state, state)
            resume = 1e3 * rig.ps("workloads", state)["last_resume"]["seconds"]
            samples[state].append((first - resume - awake, held - resume, first, resume, awake))
    for state, rows in samples.items():
        added, stated, first, resume, awake = zip(*rows, strict=True)
        note = f"first answer {median(first):.2f}, resume {median(resume):.2f}, awake {median(awake):.2f}"
        note += f"; 9 in 10 add under {quantiles(added, n=10, method='inclusive')[-1]:.2f}"
        yield Figure(f"from {state}", median(added), "ms", at_most=TARGET_MS, note=note)
        yield Figure("  by the gateway's clock", median(stated), "ms", at_most=TARGET_MS)
