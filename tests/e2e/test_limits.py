"""Where a state is unsafe, gpudoze goes as deep as it can, says why it stops, and the workload runs on."""

import shutil

import pytest
from machine import BIG, CHUNK, SMALL
from processes import wait_until
from program import assert_shared, connected, write_shared


def assert_refused(machine, program, state, cause):
    """Both the refusal and `ps` must name the cause."""
    assert cause.lower() in machine.refusal("suspend", "a", "--to", state).lower()
    entry = machine.ps("a")
    assert cause.lower() in entry["limit"].lower()
    assert entry["limit"] in machine.gpudoze("ps").stdout
    assert not entry["held"]
    program.do("add a 1", "verify")


def test_an_ordinary_workload_has_no_limit(machine):
    machine.run("a").hold(SMALL)
    assert machine.ps("a")["limit"] is None


@pytest.mark.parametrize(
    ("knobs", "cause"),
    [({"mode": "mig"}, "MIG"), ({"mode": "mps"}, "MPS"), ({"driver": 535}, "driver")],
    ids=["mig", "mps", "old-driver"],
)
def test_machines_that_can_park_but_not_release(machine, knobs, cause):
    machine.simulate(**knobs)
    machine.start_daemon(dedicated="all", turn="50ms")
    program = machine.run("a").hold(BIG)
    assert_refused(machine, program, "released", cause)
    machine.run("b").hold(BIG).finish()
    assert machine.ps("a")["state"] == "parked"
    program.do("verify")

    (gpu,) = machine.json("doctor")["gpus"]
    assert gpu["deepest"] == "parked" and cause in gpu["limit"]


def test_managed_memory_can_be_parked_around_but_not_released(machine):
    program = machine.run("a").hold(BIG).hold(CHUNK, "managed", "m")
    assert_refused(machine, program, "released", "managed")
    machine.suspend("a")
    assert machine.card()["used"] < SMALL
    machine.resume("a")
    program.do("verify", "free m")
    machine.cycle("a", "released")
    program.do("verify")
    assert machine.ps("a")["limit"] is None


def test_exclusive_process_mode_can_only_release(machine):
    machine.simulate(mode="exclusive")
    program = machine.run("a").hold(BIG)
    assert_refused(machine, program, "parked", "exclusive")
    machine.suspend("a", "released")
    assert machine.card()["used"] == 0
    machine.resume("a")
    program.do("verify")

    (gpu,) = machine.json("doctor")["gpus"]
    assert gpu["deepest"] == "released" and "exclusive" in gpu["limit"]


@pytest.mark.parametrize("state", ["parked", "released"])
def test_memory_given_to_a_network_card_stays_running(machine, state):
    machine.start_daemon(park_after="300ms", dedicated="all")
    program = machine.run("a", "--idle", "200ms").hold(BIG)
    program.do("rdma a")
    assert_refused(machine, program, state, "RDMA")
    machine.let_time_pass()
    assert machine.ps("a")["state"] == "running"
    assert machine.card()["used"] >= BIG


@pytest.mark.parametrize("library", ["libnvcuvid.so.1", "libnvidia-encode.so.1", "libnvoptix.so.1"])
def test_a_video_or_graphics_program_stays_running(machine, library):
    # Any library will do under that name.
    stand_in = shutil.copy(machine.build / "sim/kernels/service_kernels.so", machine.folder / library)
    program = machine.run("a", env={"LD_PRELOAD": str(stand_in)}).hold(SMALL)
    for state in ["parked", "released"]:
        assert_refused(machine, program, state, "video")


def test_a_program_with_an_rdma_device_open_stays_running(machine):
    stand_in = machine.folder / "dev/infiniband/uverbs0"
    stand_in.parent.mkdir(parents=True)
    with stand_in.open("w") as device:
        program = machine.run("a", pass_fds=[device.fileno()]).hold(SMALL)
    assert_refused(machine, program, "parked", "RDMA")


def test_too_little_host_memory(machine):
    machine.start_daemon(host_memory="48M", spill_dir="none")
    program = machine.run("a").hold(BIG)
    assert_refused(machine, program, "parked", "host")
    assert machine.ps("a")["bytes_image"] <= 3 * SMALL
    program.do("free a")
    program.hold(SMALL)
    machine.cycle("a")
    program.do("verify")


def test_host_memory_is_a_budget_for_all_images_together(machine):
    machine.start_daemon(host_memory="48M", spill_dir="none")
    first, second = machine.run("first").hold(2 * SMALL), machine.run("a").hold(2 * SMALL)
    machine.suspend("first")
    assert_refused(machine, second, "parked", "host")
    first.finish()
    machine.wait_until_gone("first")
    machine.cycle("a")
    second.do("verify")


def test_images_beyond_the_budget_spill_to_disk(machine):
    machine.start_daemon(host_memory="80M")
    programs = [machine.run(name).hold(3 * SMALL) for name in "ab"]
    for _ in range(2):
        for program in programs:
            machine.suspend(program.name)
        entries = machine.workloads().values()
        assert sum(entry["bytes_image"] for entry in entries) <= 5 * SMALL
        assert sum(entry["bytes_spilled"] for entry in entries) >= SMALL
        machine.kill_daemon()
        machine.start_daemon(host_memory="80M")
        for program in programs:
            machine.resume(program.name)
            program.do("verify", "add a 1 1M 5M")


def share_memory(machine, style, workloads):
    """Two processes share `s`, and the owner has more memory of its own."""
    if workloads == 1:
        owner, guest = connected(lambda fds: machine.tree("a", 2, pass_fds=fds))
    else:
        owner, guest = connected(lambda fds: [machine.run(name, pass_fds=fds) for name in "ab"])
    owner.hold(BIG).hold(SMALL, style, "s")
    machine.cycle("a")
    owner.lend("s", guest)
    write_shared("s", owner, guest)
    return owner, guest


@pytest.mark.parametrize(("style", "workloads"), [("plain", 2), ("shareable", 1), ("shareable", 2)])
def test_shared_memory_stays_on_the_card_while_the_rest_is_parked(machine, style, workloads):
    owner, guest = share_memory(machine, style, workloads)
    assert_refused(machine, owner, "released", "share")
    for name in machine.workloads():
        machine.suspend(name)
    assert SMALL <= machine.card()["used"] < BIG
    for name in machine.workloads():
        machine.resume(name)
    assert_shared("s", owner, guest)
    guest.do("free s")


@pytest.mark.parametrize("state", ["parked", "released"])
def test_legacy_ipc_within_a_workload_is_no_limit(machine, state):
    owner, guest = share_memory(machine, "plain", workloads=1)
    assert machine.ps("a")["limit"] is None
    machine.suspend("a", state)
    assert machine.card()["used"] < SMALL
    machine.resume("a")
    assert_shared("s", owner, guest)
    guest.do("free s")


def test_sharing_works_where_nvml_hides_pids(machine):
    """As in a container with its own PID namespace."""
    machine.simulate(hide_pids=1)
    machine.start_daemon(turn="50ms", dedicated="all")
    first = machine.run("a").hold_crumbs(BIG)
    second = machine.run("b").hold(BIG)
    first.do("verify")
    second.do("verify")


def test_a_gpu_that_cannot_be_read_is_unknown_not_empty(machine):
    machine.start_daemon(fault="nvmlDeviceGetMemoryInfo:2+:fail=15")
    wait_until(lambda: machine.json("ps")["gpus"][0]["free"] is None, "the reading to be unknown")
