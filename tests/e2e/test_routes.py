"""Every way to the driver leads through the gate. On the simulator, a call that slips past it is a segfault."""

import re
import subprocess

import pytest
from machine import MIB, SHOWN, SMALL

ROUTES = [
    ("workload", "link"),
    ("workload", "dlsym"),
    ("workload", "proc2"),
    ("workload-unlinked", "dlsym"),
    ("workload-unlinked", "proc"),
    ("workload-unlinked", "proc2"),
]


@pytest.mark.parametrize("streams", ["legacy", "per-thread"])
@pytest.mark.parametrize(("tool", "route"), ROUTES)
def test_each_route_is_hooked_and_gated(machine, tool, route, streams):
    machine.record_calls()
    machine.start_daemon(park_after="50ms")
    arguments = ["--route", route] + ["--per-thread"] * (streams == "per-thread")
    program = machine.run("a", "--idle", "20ms", tool=tool, arguments=arguments).hold(SMALL)
    assert program.do("meminfo")["total"] == SHOWN

    for command in ["add a 1", "fill a constant 0", "fill a constant 9", "flip a 5", "verify"]:
        machine.wait_for("a", state="parked", bytes_resident=0, bytes_total=lambda size: size >= SMALL)
        program.do(command)

    launches = {name for name in machine.calls(program.pid) if name.startswith("cuLaunchKernel")}
    assert launches == {"cuLaunchKernel_ptsz" if streams == "per-thread" else "cuLaunchKernel"}


@pytest.mark.parametrize("state", ["parked", "released"])
@pytest.mark.parametrize("route", ["link", "dlsym", "proc", "proc2"])
def test_a_function_from_a_future_driver_is_gated(machine, route, state):
    machine.record_calls()
    tool = "workload-future" if route == "link" else "workload-unlinked"
    program = machine.run("a", tool=tool, arguments=["--route", route]).hold(4 * MIB)
    machine.suspend("a", state)
    program.send("future a")
    machine.let_time_pass()
    assert "cuSimFutureFill" not in machine.calls()
    machine.resume("a")
    program.answer()
    program.do("verify")


def test_the_loader_answers_as_it_does_without_the_preload(machine):
    alone = machine.execute([machine.tool("loader")], env=machine.without_gpudoze())
    assert dict(line.split("=") for line in alone.stdout.splitlines()) == {
        "next_from_program": "first",
        "next_from_first": "second",
        "default_from_plugin": "plugin",
        "default_from_program": "missing,named",
        "driver_name_in_plugin": "plugin",
        "driver_name_not_in_plugin": "missing,named",
        "cudnn_name": "missing,named",
        "absent_from_driver": "missing,named",
        "in_driver": "found,quiet",
        "in_driver_again": "found,quiet",
        "hooked_in_driver": "found,quiet",
        "libc_through_driver": "found,quiet",
    }
    assert machine.gpudoze("run", machine.tool("loader")).stdout == alone.stdout


@pytest.mark.usefixtures("plain_build_only")
def test_the_preload_library_loads_in_old_container_images(build):
    def readelf(option):
        return subprocess.check_output(["readelf", "--wide", option, build / "libgpudoze.so"], text=True)

    needed = set(re.findall(r"\(NEEDED\).*\[(.*)\]", readelf("--dynamic")))
    assert "libc.so.6" in needed
    assert {name for name in needed if not name.startswith("ld-linux")} <= {
        "libc.so.6",
        "libdl.so.2",
        "libpthread.so.0",
    }

    wanted = readelf("--version-info").partition("Version needs section")[2]
    versions = re.findall(r"Name: (\S+)", wanted)
    assert versions
    for version in versions:
        assert re.fullmatch(r"GLIBC_[\d.]+", version)
        assert [int(part) for part in version.removeprefix("GLIBC_").split(".")] <= [2, 17], version

    # An old loader refuses a function that is not in the very file that the link named.
    files = dict(re.findall(r"File: (\S+)(.*?)(?=File: |\Z)", wanted, re.DOTALL))
    symbols = readelf("--dyn-syms")
    for function, file in [("dlopen", "libdl.so.2"), ("pthread_create", "libpthread.so.0")]:
        index = re.search(rf" {function}@\S+ \((\d+)\)", symbols)[1]
        assert re.search(rf"Version: {index}\b", files[file]), function
