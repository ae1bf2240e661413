"""Workloads that outgrow two cards and the host's budget, amid suspends by hand and kills of the daemon and movers."""

import itertools
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from machine import CHUNK, MIB
from processes import kill
from program import SEEDS, connected, write_shared

CARDS = 2
SETTINGS = {"host_memory": "128M", "turn": "50ms", "park_after": "300ms", "dedicated": "[1]"}
STYLES = ["plain", "plain", "plain", "pool", "queued", "expandable", "released", "aliased"]
KINDS = ["seed", "bf16", "bf16", "fp16", "constant"]

# For a workload on each card. It is well within the size shown, so no allocation may fail, yet two do not fit.
BUDGET = 64 * MIB

# The seed fixes each workload's commands and the disturbances, but not how they interleave.
SEED = os.environ.get("GPUDOZE_STRESS_SEED", "1")
SECONDS = float(os.environ.get("GPUDOZE_STRESS_SECONDS", 10))


class Tree:
    """Does random things with a workload's processes, each of which checks its own memory."""

    def __init__(self, programs, rng):
        self.programs = programs
        self.rng = rng
        self.names = (f"b{i}" for i in itertools.count())
        self.buffers = {}  # name: (owner, gpu, size, style)
        self.borrowers = {}  # name: program

    def pick(self, accept=lambda name: True):
        """Returns a buffer's name and its owner, switched to its GPU."""
        names = list(filter(accept, self.buffers))
        if not names:
            return None, None
        name = self.rng.choice(names)
        owner, gpu, _, _ = self.buffers[name]
        owner.do(f"gpu {gpu}")
        return name, owner

    def private(self, name):
        return name not in self.borrowers

    def allocate(self):
        owner, gpu = self.rng.choice(self.programs), self.rng.randrange(CARDS)
        size = self.rng.choice([1, 2, 2, 3, 5, 8, 12]) * CHUNK
        if size + sum(held for _, on, held, _ in self.buffers.values() if on == gpu) <= BUDGET:
            name, style = next(self.names), self.rng.choice(STYLES)
            owner.do(f"gpu {gpu}")
            owner.hold(size, style, name, self.rng.choice(KINDS))
            self.buffers[name] = (owner, gpu, size, style)

    def end_loan(self, name):
        if borrower := self.borrowers.pop(name, None):
            borrower.do(f"gpu {self.buffers[name][1]}", f"verify {name}", f"free {name}")

    def free(self):
        name, owner = self.pick()
        if name:
            self.end_loan(name)
            owner.do(f"verify {name}", f"free {name}")
            del self.buffers[name]

    def refill(self):
        name, owner = self.pick(self.private)
        if name:
            owner.do(f"verify {name}", f"fill {name} {self.rng.choice(KINDS)} {next(SEEDS)}")

    def add(self):
        name, owner = self.pick(self.private)
        if name:
            offset = self.rng.randrange(0, self.buffers[name][2], CHUNK)
            owner.do(f"{self.rng.choice(['add', 'add-on-copy'])} {name} {next(SEEDS)} {offset} {CHUNK}")

    def verify(self):
        name, owner = self.pick()
        if name:
            owner.do(f"verify {name}")

    def share(self):
        name, owner = self.pick(lambda name: self.buffers[name][3] == "plain")
        others = [program for program in self.programs if program is not owner]
        if name and others:
            other = self.borrowers.get(name) or self.rng.choice(others)
            other.do(f"gpu {self.buffers[name][1]}")
            owner.do(f"verify {name}")
            if self.private(name):
                owner.lend(name, other)
                self.borrowers[name] = other
            write_shared(name, *self.rng.sample([owner, other], 2))

    def reset(self):
        program, gpu = self.rng.choice(self.programs), self.rng.randrange(CARDS)
        for name, (owner, on, _, style) in list(self.buffers.items()):
            if on == gpu and program in (owner, self.borrowers.get(name)):
                self.end_loan(name)
            if (owner, on) == (program, gpu):
                owner.do(f"gpu {gpu}", f"verify {name}")
                if style != "plain":
                    owner.do(f"free {name}")
                del self.buffers[name]
        program.do(f"gpu {gpu}", "sync", "reset")

    def rest(self):
        time.sleep(self.rng.choice([0.02, 0.04, 0.06, 0.1, 0.4]))

    def work(self, stop):
        weights = {self.allocate: 14, self.free: 4, self.refill: 3, self.add: 6, self.verify: 4}
        weights |= {self.share: 5, self.reset: 0.5, self.rest: 4}
        while not stop.is_set():
            self.rng.choices(list(weights), list(weights.values()))[0]()
        for name, (owner, gpu, _, _) in self.buffers.items():
            for program in filter(None, [owner, self.borrowers.get(name)]):
                program.do(f"gpu {gpu}", f"verify {name}")


def disturb(machine, rng, names):
    """A suspend may be refused, or cut short by the kill. A resume must always succeed."""
    name = rng.choice(names)
    suspend = machine.begin("suspend", name, "--to", rng.choice(["saved", "parked", "released"]))
    time.sleep(rng.uniform(0, 0.3))
    victim = rng.choice(["nobody", "nobody", "mover", "daemon"])
    if victim == "daemon":
        machine.kill_daemon()
        machine.start_daemon(**SETTINGS)
    elif victim == "mover" and (movers := machine.movers()):
        kill(rng.choice(movers))
    machine.collect(suspend)
    machine.resume(name)
    time.sleep(rng.uniform(0, 0.6))


def test_no_byte_is_lost_and_nobody_is_stranded(machine):
    machine.simulate(cards=CARDS)
    machine.start_daemon(**SETTINGS)
    trees = {}
    for name, count in {"a": 1, "b": 2, "c": 3, "d": 1}.items():
        programs = connected(lambda fds, n=name, c=count: machine.tree(n, c, "--idle", "20ms", pass_fds=fds))
        trees[name] = Tree(programs, random.Random(f"{SEED}{name}"))

    rng, stop, deadline = random.Random(SEED), threading.Event(), time.monotonic() + SECONDS
    with ThreadPoolExecutor(len(trees)) as pool:
        workers = [pool.submit(tree.work, stop) for tree in trees.values()]
        try:
            while time.monotonic() < deadline and not any(worker.done() for worker in workers):
                disturb(machine, rng, list(trees))
        finally:
            stop.set()
            print(machine.gpudoze("ps").stdout)
        for worker in workers:
            worker.result()
