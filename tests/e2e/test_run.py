"""`gpudoze run` and its preload library leave a program as they found it."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from machine import SMALL
from processes import PATIENCE, alive, open_files, wait_until


def test_stdio_and_exit_status_are_the_commands(machine):
    script = 'read -r line; echo "out $line"; echo err >&2; exit 7'
    process = machine.begin("run", "--", "sh", "-c", script, stdin=subprocess.PIPE)
    process.stdin.write(b"in\n")
    result = machine.collect(process)
    assert (result.returncode, result.stdout, result.stderr) == (7, "out in\n", "err\n")


def test_options_after_the_command_are_the_commands(machine):
    assert machine.gpudoze("run", "echo", "--name", "--json").stdout == "--name --json\n"


def test_a_missing_command_exits_with_127_and_an_unrunnable_one_with_126(machine):
    assert "no-such-command" in machine.refusal("run", "no-such-command", status=127)
    (machine.folder / "text").touch()
    assert "text" in machine.refusal("run", "./text", status=126)


def test_a_cuda_program_prints_what_it_would_alone(machine):
    result = machine.gpudoze("run", machine.tool("workload"), "--size", SMALL, "--threads", 2)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("ok ") and result.stdout.count("\n") == 1


def test_the_pid_is_the_commands(machine):
    program = machine.run("a").hold(SMALL)
    entry = machine.ps("a")
    assert program.pid == program.process.pid == entry["pid"]
    assert (entry["pids"], entry["gpus"], entry["state"]) == ([program.pid], [0], "running")


def signal_state(task):
    lines = dict(line.split(":", 1) for line in (task / "status").read_text().splitlines())
    # glibc takes the first two real-time signals for itself once there are threads.
    standard = (1 << 31) - 1
    return {key: int(lines[key], 16) & standard for key in ("SigBlk", "SigIgn", "SigCgt")} | {"umask": lines["Umask"]}


def test_signal_handling_and_umask_are_untouched(machine):
    alone, managed = machine.outside().hold(SMALL), machine.run("a").hold(SMALL)
    machine.cycle("a", "released")
    assert signal_state(Path(f"/proc/{managed.pid}")) == signal_state(Path(f"/proc/{alone.pid}"))


def test_the_librarys_threads_take_no_signals(machine):
    def open_to_signals(program):
        tasks = Path(f"/proc/{program.pid}/task").iterdir()
        return sum(not signal_state(task)["SigBlk"] >> (signal.SIGTERM - 1) & 1 for task in tasks)

    alone, managed = machine.outside().hold(SMALL), machine.run("a").hold(SMALL)
    assert open_to_signals(managed) <= open_to_signals(alone)


@pytest.mark.parametrize("state", ["running", "parked", "released"])
def test_a_signal_ends_a_workload_in_any_state(machine, state):
    program = machine.run("a").hold(SMALL)
    if state != "running":
        machine.suspend("a", state)
        program.send("verify")
    program.process.terminate()
    assert program.process.wait(PATIENCE) == -signal.SIGTERM
    machine.wait_until_gone("a")


def test_a_program_that_never_uses_cuda_gets_no_threads_or_descriptors(machine):
    alone, managed = machine.outside(), machine.run("a")
    assert len(os.listdir(f"/proc/{managed.pid}/task")) == 1
    assert len(open_files(managed.pid)) == len(open_files(alone.pid))


def test_another_preload_is_kept(machine):
    program = machine.run("a", env={"LD_PRELOAD": str(machine.tool("liblayer-second.so"))}).hold(SMALL)
    assert "liblayer-second.so" in Path(f"/proc/{program.pid}/maps").read_text()
    machine.cycle("a")
    program.do("verify")


def test_the_default_name_is_the_commands_and_is_numbered_if_taken(machine):
    programs = [machine.run(None).hold(SMALL) for _ in range(2)]
    names = {entry["pid"]: name for name, entry in machine.workloads().items()}
    first, second = (names[program.pid] for program in programs)
    assert first == "workload"
    assert second.startswith("workload") and second[-1].isdigit()


def test_a_chosen_name_is_not_given_twice(machine):
    machine.run("taken").hold(SMALL)
    assert "taken" in machine.refusal("run", "--name", "taken", "true")


def test_runs_that_start_together_share_one_daemon(machine):
    argv = [machine.tool("workload"), "--size", SMALL, "--seconds", 600]
    for i in range(4):
        machine.begin("run", "--name", f"w{i}", *argv)
    wait_until(lambda: machine.gpudoze("ps", "--json").stdout.count('"pids"') == 4, "all four to be listed")
    assert sorted(machine.workloads()) == ["w0", "w1", "w2", "w3"]


def test_the_daemon_that_run_starts_is_free_of_the_terminal_and_pipes(machine):
    """Otherwise Ctrl-C would end it, and `gpudoze run ... | cat` would never end."""
    reader, writer = os.pipe()
    result = machine.gpudoze("run", "true", pass_fds=[writer], start_new_session=True)
    os.close(writer)
    assert result.returncode == 0
    daemon = machine.json("ps")["daemon"]["pid"]
    assert os.readlink(f"/proc/self/fd/{reader}") not in open_files(daemon).values()
    os.close(reader)
    program = machine.run("a", start_new_session=True).hold(SMALL)
    os.killpg(program.pid, signal.SIGINT)
    machine.wait_until_gone("a")
    assert alive(daemon)


def test_a_daemon_started_by_hand_takes_over(machine):
    program = machine.run("a").hold(SMALL)
    machine.suspend("a")
    automatic = machine.json("ps")["daemon"]["pid"]
    daemon = machine.start_daemon()
    wait_until(lambda: not alive(automatic), "the first daemon to leave")
    assert machine.json("ps")["daemon"]["pid"] == daemon.pid
    machine.resume("a")
    program.do("verify")
