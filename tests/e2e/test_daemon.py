"""How a daemon starts, what it takes from whoever starts it, and how it reloads."""

import resource
import signal
from pathlib import Path

import pytest
from machine import BIG, CARD, SMALL
from processes import wait_until


def dedicated(machine):
    return machine.json("ps")["gpus"][0]["dedicated"]


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ("tunr: 1s", "tunr"),
        ("park_after: 5", "park_after"),
        ("host_memory: plenty", "host_memory"),
        ("dedicated: some", "dedicated"),
        ("dedicated: [7]", "7"),
        ("drain_timeout: [1s]", "drain_timeout"),
        ("spill_dir: /dev/shm", "RAM"),
        ("group: no-such-group", "no-such-group"),
        ("turn: 2s", "turn"),
        ("a: b: c", ""),
    ],
)
def test_a_bad_configuration_is_refused_with_its_line(machine, text, mention):
    machine.config.write_text(f"# settings\nturn: 1s\n{text}\n")
    line = machine.refusal("daemon", "--config", machine.config).replace(str(machine.config), "")
    assert mention in line and "3" in line


def test_a_missing_or_huge_configuration_is_refused(machine):
    assert "config.yaml" in machine.refusal("daemon", "--config", machine.config)
    machine.config.write_text("# padding\n" * 200_000)
    assert "config.yaml" in machine.refusal("daemon", "--config", machine.config)


def test_sighup_reloads_and_a_bad_file_changes_nothing(machine):
    daemon = machine.start_daemon()
    machine.reload_daemon(dedicated="all")
    assert dedicated(machine)
    machine.configure(dedicated="[]", nonsense=1)
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: "nonsense" in daemon.log.read_text(), "a complaint")
    assert dedicated(machine)


def test_a_second_daemon_does_not_displace_one_started_by_hand(machine):
    daemon = machine.start_daemon()
    assert "daemon" in machine.refusal("daemon")
    assert machine.json("ps")["daemon"]["pid"] == daemon.pid


def test_sighup_can_allow_spilling(machine):
    machine.start_daemon(host_memory="96M", spill_dir="none")
    programs = [machine.run(name).hold(3 * SMALL) for name in "ab"]
    machine.suspend("a")
    assert "spill_dir" in machine.refusal("suspend", "b")
    machine.reload_daemon(host_memory="96M")
    machine.suspend("b")
    assert any(entry["bytes_spilled"] for entry in machine.workloads().values())
    for program in programs:
        machine.resume(program.name)
        program.do("verify")


def test_sighup_can_forbid_spilling_even_of_an_older_image(machine):
    machine.start_daemon(host_memory="96M")
    for name in "ab":
        machine.run(name).hold(3 * SMALL)
    machine.suspend("a")
    machine.reload_daemon(host_memory="96M", spill_dir="none")
    machine.wait_for("a", bytes_image=bool)
    assert "spill_dir" in machine.refusal("suspend", "b")
    assert machine.ps("a")["bytes_spilled"] == 0


@pytest.mark.parametrize("ending", ["kill_daemon", "stop_daemon"])
def test_a_daemon_that_a_command_starts_keeps_the_last_configuration(machine, ending):
    machine.start_daemon(dedicated="all")
    getattr(machine, ending)()
    machine.run("a")
    assert dedicated(machine)


def test_a_configuration_that_is_gone_does_not_keep_a_command_from_starting_a_daemon(machine):
    machine.start_daemon(dedicated="all")
    machine.stop_daemon()
    machine.config.unlink()
    machine.run("a")
    assert not dedicated(machine)


def test_the_first_jobs_cuda_settings_do_not_reach_the_movers(machine):
    machine.run("a", env={"CUDA_LAUNCH_BLOCKING": "1", "CUDA_DISABLE_PTX_JIT": "1"}).hold(SMALL)
    machine.cycle("a")
    (mover,) = machine.movers()
    settings = Path(f"/proc/{mover}/environ").read_bytes().split(b"\0")
    assert [text.partition(b"=")[0] for text in settings if text.startswith(b"CUDA_")] == [b"CUDA_VISIBLE_DEVICES"]


@pytest.mark.parametrize("limits", [(SMALL, resource.RLIM_INFINITY), (1 << 34, 1 << 34)], ids=["soft", "hard"])
def test_the_first_jobs_limit_on_file_sizes_does_not_break_later_suspends(machine, limits):
    first = machine.gpudoze("run", "true", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits))
    assert first.returncode == 0, first.stderr
    program = machine.run("a").hold(BIG)
    machine.cycle("a")
    program.do("verify")


def test_a_daemon_knows_its_simulated_machine_by_any_spelling(machine):
    machine.start_daemon()
    assert machine.gpudoze("run", "true", env={"GPUDOZE_SIMULATE": f"1x{CARD >> 20}m"}).returncode == 0
    assert "GPUDOZE_SIMULATE" in machine.refusal("run", "true", env={"GPUDOZE_SIMULATE": f"2x{CARD >> 20}m"})
