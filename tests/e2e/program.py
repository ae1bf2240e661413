"""Talks to tests/workloads/workload, a line at a time. `workload --help` lists its commands."""

import itertools
import os
import select
import socket

from processes import PATIENCE, wait_until

OUT_OF_MEMORY = 2
WRONG_DATA = -1
CRUMB = 1 << 20
SEEDS = itertools.count(1000)


class Program:
    def __init__(self, name, commands, answers, log, process):
        self.name = name
        self.log = log
        self.process = process
        self._commands = commands
        self._answers = answers
        self._unread = b""
        self._sent = None
        self.socket_ends = None
        self.pid = self.do("pid")["pid"]

    def send(self, command):
        """Starts a command that may have to wait; `answer` collects its result."""
        self._sent = command
        self._commands.write(f"{command}\n".encode())

    def has_answered(self, patience=0):
        while b"\n" not in self._unread and select.select([self._answers], [], [], patience)[0]:
            data = os.read(self._answers.fileno(), 4096)
            assert data, f"{self.name} ended during '{self._sent}': {self.stderr()}"
            self._unread += data
        return b"\n" in self._unread

    def line(self):
        assert self.has_answered(PATIENCE), f"{self.name} never answered '{self._sent}': {self.stderr()}"
        line, self._unread = self._unread.split(b"\n", 1)
        return line.decode()

    def answer(self):
        line = self.line()
        word, *pairs = line.split()
        assert word == "ok", f"{self.name} answered '{self._sent}' with '{line}'"
        return {key: int(text) if text.isdigit() else text for key, text in (pair.split("=") for pair in pairs)}

    def do(self, *commands):
        """Each must succeed. Returns what the last one said."""
        for command in commands:
            self.send(command)
            said = self.answer()
        return said

    def error(self, command):
        """It must fail. Returns the code."""
        self.send(command)
        line = self.line()
        assert line.startswith("error "), f"{self.name} answered '{command}' with '{line}'"
        return int(line.split()[1])

    def hold(self, size, style="plain", buffer="a", kind="seed"):
        """Allocates and fills a buffer, with data unlike any other process's or buffer's."""
        self.do(f"alloc {buffer} {style} {size}", f"fill {buffer} {kind} {next(SEEDS)}")
        return self

    def hold_crumbs(self, size):
        """The same in allocations so small that gpudoze leaves them to the driver: only releasing moves these."""
        for i in range(size // CRUMB):
            self.hold(CRUMB, buffer=f"crumb{i}")
        return self

    def lend(self, buffer, *borrowers):
        """Between programs from `connected`."""
        sending, receiving = self.socket_ends
        for borrower in borrowers:
            self.do(f"share {buffer} {sending}")
            borrower.do(f"accept {buffer} {receiving}")

    def wait_for_progress(self):
        """Waits until every thread of the load has done a whole round from now."""
        rounds = self.do("progress")["rounds"]
        wait_until(lambda: self.do("progress")["rounds"] > rounds + 1, f"{self.name} to get on with its work")

    def stderr(self):
        return self.log.read_text(errors="replace")

    def hang_up(self):
        self._commands.close()

    def finish(self):
        self.hang_up()
        assert self.process.wait(PATIENCE) == 0, self.stderr()

    def close(self):
        self.hang_up()
        self._answers.close()


def connected(start):
    """Returns the programs that start(pass_fds) does, able to lend each other memory."""
    sending, receiving = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with sending, receiving:
        ends = [sending.fileno(), receiving.fileno()]
        programs = start(ends)
    for program in programs:
        program.socket_ends = ends
    return programs


def write_shared(buffer, writer, *readers):
    """The readers must see the write, and can be asked to `verify` it again later."""
    seed = next(SEEDS)
    writer.do(f"fill {buffer} seed {seed}")
    for reader in readers:
        reader.do(f"expect {buffer} seed {seed}", f"verify {buffer}")


def assert_shared(buffer, *programs):
    """Each must still have what it had, and see what any other writes."""
    for program in programs:
        program.do("verify")
    for writer in programs:
        write_shared(buffer, writer, *(program for program in programs if program is not writer))
