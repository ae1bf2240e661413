"""The memory of a proxy whose clients have each made a request and then stayed connected."""

import os
import re
import resource
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from peers import start_nginx
from rig import CHAT, BenchmarkError, Figure, Rig, chat_body, post

TARGET_MB, TARGET_CONNECTIONS = 50, 10_000
SPARE_DESCRIPTORS = 1024


def resident_mb(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def hold(rig: Rig, name: str, pid: int, port: int, count: int, at_most: float | None = None) -> Figure:
    before = resident_mb(pid)
    with ExitStack() as connections:
        for _ in range(count):
            post(connections.enter_context(closing(rig.connect(port))), CHAT, chat_body())
        if len(os.listdir(f"/proc/{pid}/fd")) < count:
            raise BenchmarkError(f"{name} has closed some of the connections")
        after = resident_mb(pid)
    note = f"{before:.1f} before, and {1e6 * (after - before) / count:.0f} bytes for each of {count}"
    return Figure(f"{name}, {'TLS' if rig.pem else 'plain'}", after, "MB", at_most=at_most, note=note)


def measure(options: Namespace) -> Iterator[Figure]:
    """Resident memory with idle connections, each of which has made a request"""
    count, limit = options.connections, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if limit < count + SPARE_DESCRIPTORS:
        raise BenchmarkError(f"this needs {count + SPARE_DESCRIPTORS} descriptors, and 'ulimit -Hn' is {limit}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    for tls in (False, True):
        with Rig(options.build, tls) as rig:
            daemon = rig.start_daemon({"chat": rig.backend()})
            yield hold(rig, "nginx", *start_nginx(rig, rig.replica("chat")["address"], count), count)
            yield hold(rig, "gpudoze", daemon, rig.port, count, TARGET_MB if count >= TARGET_CONNECTIONS else None)
