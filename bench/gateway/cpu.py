"""The CPU time, user and system, that a proxy spends on a request. All have the same backend and the same load."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

from peers import start_haproxy, start_nginx
from rig import CHAT, HERE, Figure, Rig, chat_body, find_program, free_port, in_turns

LONG_BODY = 32 << 10


@dataclass
class Contender:
    name: str
    pid: int
    port: int
    prefix: str = ""
    target: float | None = None  # times nginx's
    microseconds: list[float] = field(default_factory=list)


def start_contenders(rig: Rig) -> list[Contender]:
    own_port = free_port()
    daemon = rig.start_daemon({"chat": rig.backend(listen=own_port)})
    backend = rig.replica("chat")["address"]
    return [
        Contender("nginx", *start_nginx(rig, backend)),
        *([Contender("HAProxy", *start_haproxy(rig, backend))] if find_program("haproxy") else []),
        Contender("gpudoze by own port", daemon, own_port, target=1),
        Contender("gpudoze by /upstream/", daemon, rig.port, "/upstream/chat", target=1),
        Contender("gpudoze by model", daemon, rig.port, target=1.3),
    ]


def compare(options: Namespace, body: str, path: str = CHAT, tls: bool = False) -> Iterator[Figure]:
    with Rig(options.build, tls) as rig:
        contenders = start_contenders(rig)
        for each in in_turns(contenders, options.rounds):
            load = rig.load(each.pid, each.port, each.prefix + path, [body], options.seconds)
            each.microseconds.append(1e6 * load.cpu_seconds / load.requests)
    judged = path == CHAT and not tls
    for each in contenders:
        # Within a round, since the machine's speed changes more between rounds.
        ratios = [own / nginx for own, nginx in zip(each.microseconds, contenders[0].microseconds, strict=True)]
        note = f"{median(each.microseconds):.1f} us a request; rounds from {min(ratios):.2f} to {max(ratios):.2f}"
        yield Figure(each.name, median(ratios), "x nginx", at_most=each.target if judged else None, note=note)


def short(options: Namespace) -> Iterator[Figure]:
    """CPU for each request, with a short chat"""
    return compare(options, chat_body())


def long(options: Namespace) -> Iterator[Figure]:
    """CPU for each request, with a chat of 32 KiB"""
    lines = (HERE / "sentences.txt").read_text()
    return compare(options, chat_body(text=(lines * (LONG_BODY // len(lines) + 1))[:LONG_BODY]))


def tls(options: Namespace) -> Iterator[Figure]:
    """CPU for each request, with a short chat over TLS, and its share of 64 handshakes"""
    return compare(options, chat_body(), tls=True)


def stream(options: Namespace) -> Iterator[Figure]:
    """CPU for each request, with an answer of 32 events"""
    return compare(options, chat_body(), path="/stream")
