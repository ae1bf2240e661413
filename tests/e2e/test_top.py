"""`top`, in a pipe and in a real terminal."""

import json
import os
import re
import shlex
import signal

import parts
import pytest
from machine import SMALL
from processes import alive, run_state, send_signal, stop, wait_until
from sharing import PATIENT, begin_asking, busy, wait_for_reason

QUICK = {"sample_period": "200ms"}
HOSTILE = "\x1b]2;owned\x07\x1b[2J\u009b2J\u202e"


class Terminal:
    """A shell in a tmux of its own."""

    def __init__(self, machine, width, height, language):
        self.machine = machine
        self.top = None
        self.command = [parts.program("tmux"), "-u", "-f", "/dev/null", "-S", machine.folder / "tmux"]
        shell = ["env", f"LC_ALL={language}", "PS1=ready> ", "dash", "-i"]
        self.tmux("new-session", "-d", "-x", width, "-y", height, *shell)
        self.wait_for("ready>")

    def tmux(self, *arguments):
        result = self.machine.execute([*self.command, *arguments])
        assert result.returncode == 0, result.stderr
        return result.stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def start_top(self):
        """Returns its PID. Unlike bash, dash does not put right what a program leaves wrong."""
        top = shlex.quote(str(self.machine.build / "gpudoze"))
        self.press(f"stty -g >modes; sh -c 'echo $$ >pid; exec \"$@\"' sh {top} top --interval 100ms", "Enter")
        self.wait_for("q quits")
        self.top = int((self.machine.folder / "pid").read_text())
        return self.top

    def wait_for(self, pattern):
        """Returns the screen."""
        found = wait_until(lambda: re.search(pattern, self.tmux("capture-pane", "-p"), re.M), pattern)
        return found.string

    def resize(self, width, height):
        self.tmux("resize-window", "-x", width, "-y", height)

    def close(self):
        """A hang-up comes with a SIGCONT, which hangs a leak check, so `top` must have gone by then."""
        if self.top:
            send_signal(self.top, signal.SIGTERM)
            wait_until(lambda: not alive(self.top), "top to end")
        self.tmux("kill-server")

    def assert_restored(self):
        wait_until(lambda: self.tmux("display", "-p", "#{alternate_on}#{cursor_flag}") == "01\n", "the usual screen")
        modes = self.machine.execute(["stty", "-g", "-F", self.tmux("display", "-p", "#{pane_tty}").strip()])
        assert modes.stdout == (self.machine.folder / "modes").read_text()


@pytest.fixture
def terminal(machine):
    opened = []

    def open_terminal(width=110, height=40, language="C.UTF-8"):
        opened.append(Terminal(machine, width, height, language))
        return opened[-1]

    yield open_terminal
    for each in opened:
        each.close()


def test_in_a_pipe_it_prints_everything_once(gateway, machine, jobs):
    gateway.start({"chat": gateway.model()}, teams={"ml": 1}, **PATIENT, **QUICK)
    busy(machine, "train", "--team", "ml", "--priority", "high")
    begin_asking(machine, "next")
    outsider = machine.outside().hold(SMALL)
    jobs.submit("nightly", "true", "--every", "1h")
    reason = wait_for_reason(machine, "next", "train")["waiting"]
    wanted = [
        r"\A1 simulated GPU, 2 workloads \(1 waiting\), on ",
        r"^ +0  Simulated GPU +\d+% .* 128 MiB ",
        r"^train +\d+  running +0 +\d+% +72 MiB",
        f"^    waiting for {reason}$",
        rf"^workload +{outsider.pid} +0 ",
        r"^chat +stopped +0 +0 +0 ",
        r"^nightly +scheduled +1 +0 ",
        r"^ml +1.00 GPU +0.\d\d GPU",
    ]

    def missing():
        text = machine.gpudoze("top").stdout
        return [pattern for pattern in wanted if not re.search(pattern, text, re.M)]

    wait_until(lambda: not missing(), "every table")


def test_json_has_a_history_and_unknown_is_not_zero(machine):
    machine.simulate(mode="mig", gpm=0)
    machine.start_daemon(**QUICK)
    wait_until(lambda: machine.json("top")["gpus"][0]["sample"], "a sample")
    assert machine.json("top")["gpus"][0]["history"] == [None] * 60
    text = machine.gpudoze("top").stdout
    assert "%" not in text and "TENSOR" not in text


def test_with_an_interval_json_comes_by_the_line_and_outlasts_the_daemon(machine):
    first = machine.start_daemon(**QUICK).pid
    top = machine.begin("top", "--json", "--interval", "100ms")

    def wait_for(condition):
        wait_until(lambda: condition(json.loads(top.stdout.readline())), "a line")

    wait_for(lambda status: status["daemon"]["pid"] == first and status["gpus"][0]["history"][-2:] == [0, 0])
    machine.stop_daemon()
    wait_for(lambda status: status["daemon"] is None)
    second = machine.start_daemon().pid
    wait_for(lambda status: status["daemon"] and status["daemon"]["pid"] == second)


def test_bad_options_and_no_daemon(machine):
    assert "--interval" in machine.refusal("top", "--interval", "soon", status=2)
    assert "from 100ms" in machine.refusal("top", "--interval", "0s", status=2)
    assert "no daemon" in machine.gpudoze("top").stdout
    assert "no daemon" in machine.refusal("top", "--link")
    machine.start_daemon()
    assert "listen" in machine.refusal("top", "--link")


def test_it_follows_a_daemon_that_comes_hangs_dies_and_returns(machine, terminal):
    screen = terminal()
    pid = screen.start_top()
    screen.wait_for("no daemon is running")
    machine.start_daemon(**QUICK)
    program = busy(machine, "train", size=SMALL)
    screen.wait_for("[▁-█]{3}")
    program.do("end-load")
    machine.suspend("train")
    screen.wait_for(r"^train .* parked \(held\)")

    machine.kill_daemon()
    assert "parked" not in screen.wait_for("1 workload is left")
    machine.start_daemon()
    screen.wait_for(r"^train .* parked \(held\)")

    stop(machine.daemon.pid)
    screen.wait_for("has not answered")
    screen.press("q")
    wait_until(lambda: not alive(pid), "top to end")


def test_it_fits_any_size_and_scrolls(machine, jobs, terminal):
    machine.start_daemon()
    for i in range(12):
        jobs.submit(f"a-job-with-a-long-name-{i:02}", "true", "--every", "1h")
    screen = terminal(language="C")
    screen.start_top()
    assert screen.wait_for(r"name-11 +scheduled(.*\n)*q quits").isascii()

    screen.resize(32, 10)
    narrow = screen.wait_for(r"^1-8 of \d+ lines")
    assert "BUSY" in narrow and "MODEL" not in narrow
    screen.press("End")
    screen.wait_for(r"^a-.*\.\.\..*11 +scheduled")
    screen.press("Home", "Down", "PageDown", "Up")
    screen.wait_for("^9-16 of")
    for size in ((2, 1), (3, 2), (500, 200)):
        screen.resize(*size)
        screen.wait_for(r"\A1")
    screen.wait_for("MODEL(.*\n)*a-job-with-a-long-name-11")


@pytest.mark.parametrize("ending", ["q", "C-c", signal.SIGTERM])
def test_it_leaves_the_terminal_as_it_found_it(terminal, ending):
    screen = terminal()
    pid = screen.start_top()
    screen.press("C-z")
    wait_until(lambda: run_state(pid) == "T", "top to stop")
    screen.assert_restored()
    screen.press("fg", "Enter")
    screen.wait_for("q quits")
    if isinstance(ending, str):
        screen.press(ending)
    else:
        os.kill(pid, ending)
    wait_until(lambda: not alive(pid), "top to end")
    screen.assert_restored()


def test_users_text_stays_text(machine, jobs, terminal):
    machine.start_daemon()
    jobs.command("odd", ["true", HOSTILE + "模型"])
    for command in ("ps", "top"):
        text = machine.gpudoze(command).stdout
        assert "owned" in text and all(line.isprintable() for line in text.split("\n"))
    screen = terminal()
    screen.start_top()
    screen.wait_for("MODEL(.*\n)*odd .*owned.*模型")
    assert "owned" not in screen.tmux("display", "-p", "#{pane_title}")
