"""Suspension at the worst moments."""

import contextlib
import fcntl
import os
import random
import socket

import pytest
from machine import BIG, CHUNK, MIB, SLOW_LINK, SMALL
from processes import holds_image, images, wait_until
from program import WRONG_DATA


def test_a_write_during_a_save_that_is_later_undone_is_not_restored(machine):
    """The save hashes the old data and copies the new. Were that committed, the undone chunk would look unchanged."""
    machine.start_daemon(link=SLOW_LINK)
    program = machine.run("a", "--idle", "100ms")
    with machine.until_copying("to_host"):
        program.hold(BIG)
    # The long kernel keeps any further save from replacing the bad copy before the write is undone.
    program.do("add a 5", "long-kernel")
    machine.let_time_pass()
    assert machine.ps("a")["state"] == "running"
    program.do("add a -5", "end-kernel")
    machine.cycle("a")
    program.do("verify")


def test_a_chunk_whose_copy_was_cut_short_is_not_taken_for_its_old_self(machine):
    """The image holds A; a save of B dies half-way; the memory goes back to A. The old hash must not vouch for it."""
    machine.start_daemon(link=SLOW_LINK)
    program = machine.run("a").hold(2 * SMALL)
    machine.cycle("a", "saved")
    program.do("add a 5")
    with machine.until_copying("to_host"):
        suspend = machine.begin("suspend", "a", "--to", "saved")
    machine.kill_movers()
    machine.kill_daemon()
    machine.collect(suspend)
    machine.resume("a")
    program.do("add a -5")
    machine.cycle("a")
    program.do("verify")


def test_queued_work_is_finished_before_the_save(machine):
    program = machine.run("a").hold(SMALL)
    program.do("long-kernel", "add a 1")
    with machine.traffic() as moved:
        suspend = machine.begin("suspend", "a")
        machine.wait_for("a", held=True)
    assert moved["to_host"] == 0 and suspend.poll() is None
    program.do("end-kernel")
    assert machine.collect(suspend).returncode == 0
    machine.resume("a")
    program.do("verify")


@pytest.mark.parametrize("state", ["parked", "released"])
def test_a_drain_that_times_out_reopens_the_gate(machine, state):
    machine.start_daemon(drain_timeout="200ms")
    program = machine.run("a").hold(SMALL)
    program.do("long-kernel")
    assert "work" in machine.refusal("suspend", "a", "--to", state)
    entry = machine.ps("a")
    assert (entry["state"], entry["held"]) == ("running", False)
    program.do("add a 1", "end-kernel", "verify")
    machine.cycle("a", state)
    program.do("verify")


def test_one_process_that_cannot_drain_leaves_the_whole_tree_running(machine):
    machine.start_daemon(drain_timeout="200ms")
    stuck, other = (program.hold(SMALL) for program in machine.tree("a", 2))
    stuck.do("long-kernel")
    machine.refusal("suspend", "a")
    other.do("verify")
    stuck.do("end-kernel", "verify")


@pytest.mark.parametrize("arguments", [[], ["--per-thread", "--route", "proc2"]], ids=["stream", "per-thread"])
def test_no_suspend_inside_a_capture(machine, arguments):
    machine.start_daemon(drain_timeout="200ms", park_after="300ms")
    program = machine.run("a", "--idle", "200ms", arguments=arguments).hold(SMALL)
    program.do("capture", "add a 1")
    assert "capture" in machine.refusal("suspend", "a")
    machine.let_time_pass()
    assert machine.ps("a")["state"] == "running"
    program.do("add a 2 1M 1M", "end-capture", "replay", "verify")


def test_a_suspend_waits_for_the_capture_to_end_and_the_graph_survives(machine):
    machine.start_daemon(drain_timeout="1m")
    program = machine.run("a").hold(SMALL)
    program.do("capture", "add a 1")
    suspend = machine.begin("suspend", "a")
    machine.wait_for("a", held=True)
    program.do("add a 2 1M 1M")
    program.send("end-capture")
    assert machine.collect(suspend).returncode == 0
    machine.resume("a")
    program.answer()
    for state in ["parked", "released"]:
        program.do("replay")
        machine.cycle("a", state)
    program.do("replay", "verify")


def test_threads_at_work_are_stopped_and_started_cleanly(machine):
    program = machine.run("a", arguments=["--per-thread"]).hold(SMALL).hold(SMALL, "pool", "b").hold(MIB, buffer="c")
    program.do("load 8")
    for state in ["saved", "parked", "released"] * 4:
        program.wait_for_progress()
        machine.cycle("a", state)
    program.do("end-load", "verify")


def test_other_allocations_wait_during_a_driver_restore(machine):
    """The restore needs its room until it ends, and running out would be fatal."""
    machine.record_calls()
    machine.start_daemon(fault="cuCheckpointProcessRestore:1:delay=1500")
    restored = machine.run("a").hold_crumbs(BIG)
    machine.suspend("a", "released")
    large, small = machine.run("large"), machine.run("small")
    large.do("init")
    small.do("init")

    resume = machine.begin("resume", "a")
    machine.wait_for_call("cuCheckpointProcessRestore")
    large.send(f"alloc a plain {BIG}")
    small.do(f"alloc a plain {CHUNK}")
    assert machine.used_by(restored.pid) >= BIG
    assert machine.collect(resume).returncode == 0
    restored.do("verify")
    restored.finish()
    large.answer()


@pytest.mark.parametrize("call", ["cuCheckpointProcessCheckpoint", "cuCheckpointProcessRestore"])
def test_no_deadline_cuts_the_drivers_checkpoint_short(machine, call):
    machine.start_daemon(fault=f"{call}:1:delay=1500", drain_timeout="100ms", turn="100ms")
    program = machine.run("a").hold_crumbs(SMALL)
    machine.cycle("a", "released")
    program.do("verify")


def test_a_hung_driver_call_does_not_hang_the_daemon(machine):
    machine.record_calls()
    machine.start_daemon(fault="cuCheckpointProcessCheckpoint:1:hang")
    stuck, other = machine.run("stuck").hold(SMALL), machine.run("other").hold(SMALL)
    machine.begin("suspend", "stuck", "--to", "released")
    machine.wait_for_call("cuCheckpointProcessCheckpoint")
    machine.cycle("other")
    other.do("verify")
    machine.kill_movers()
    machine.resume("stuck")
    stuck.do("verify")


def test_an_image_cannot_be_shrunk_under_the_mover(machine):
    program = machine.run("a").hold(SMALL)
    machine.suspend("a")
    (image,) = images(program.pid)
    with image.open("r+b") as file:
        assert fcntl.fcntl(file, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK
        with pytest.raises(PermissionError):
            file.truncate(0)
    machine.resume("a")
    program.do("verify")


def scribble(image, noise):
    """Overwrites all that has been written to a sparse file."""
    with image.open("r+b", buffering=0) as file, contextlib.suppress(OSError):
        end = 0
        while True:
            start = file.seek(end, os.SEEK_DATA)
            end = file.seek(start, os.SEEK_HOLE)
            os.pwrite(file.fileno(), noise(end - start), start)


@pytest.mark.parametrize("noise", [random.Random(1).randbytes, b"\xff".__mul__], ids=["random", "ones"])
@pytest.mark.parametrize("mover", ["same", "fresh"])
def test_a_workload_that_ruins_its_image_harms_only_itself(machine, noise, mover):
    machine.start_daemon()
    vandal, neighbour = machine.run("vandal").hold(SMALL), machine.run("neighbour").hold(SMALL)
    machine.suspend("vandal")
    if mover == "fresh":
        machine.kill_movers()
    machine.suspend("neighbour")
    movers = machine.movers()
    scribble(*images(vandal.pid), noise)
    if machine.gpudoze("resume", "vandal").returncode == 0:
        assert vandal.error("verify") == WRONG_DATA
    machine.resume("neighbour")
    neighbour.do("verify")
    assert set(movers) <= set(machine.movers())


def test_images_are_separate_and_die_with_their_workload(machine):
    programs = [machine.run(name) for name in "ab"]
    for program in programs:
        program.do(f"alloc a plain {SMALL}", "fill a seed 1")
        assert machine.suspend(program.name)["bytes_copied"] >= SMALL
    assert len({image.stat().st_ino for program in programs for image in images(program.pid)}) == 2
    assert any(map(holds_image, machine.movers()))
    for program in programs:
        program.process.kill()
    daemon = machine.json("ps")["daemon"]["pid"]
    wait_until(lambda: not any(map(holds_image, [daemon, *machine.movers()])), "the images to be dropped")


def test_nonsense_on_its_sockets_does_not_disturb_the_daemon(machine):
    machine.start_daemon()
    program = machine.run("a").hold(SMALL)
    noise = random.Random(1).randbytes
    messages = [b"", b"\n", b"{}\n", b"[1]\n", b'{"a":', b"[" * 100_000, noise(7), noise(4096), b"x" * 100_000]
    for name, kind in [("control", socket.SOCK_STREAM), ("agent", socket.SOCK_SEQPACKET)]:
        for message in messages:
            with socket.socket(socket.AF_UNIX, kind) as client:
                client.connect(str(machine.dir / name))
                with contextlib.suppress(ConnectionError):
                    client.sendall(message)
    machine.cycle("a")
    program.do("verify")
    assert list(machine.workloads()) == ["a"]
