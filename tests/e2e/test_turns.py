"""Programs that do not fit together take turns, and each gives up no more than it must."""

import json

import pytest
from machine import BIG, CARD, CHUNK, MIB, OVERHEAD, SMALL
from processes import PATIENCE, wait_until


def test_three_busy_programs_share_a_card_through_a_hundred_hand_overs(machine):
    machine.simulate(size=1024 * MIB)
    machine.start_daemon(turn="100ms")
    programs = []
    for name, route, style in [("a", "link", "plain"), ("b", "proc2", "expandable"), ("c", "dlsym", "released")]:
        programs.append(machine.run(name, arguments=["--route", route]).hold(600 * MIB, style))
        programs[-1].do("load 4")

    # Each program's count must rise in every round, so that none starves while the others pile up hand-overs.
    hand_overs = 0
    while hand_overs < 100:
        before = {name: entry["resumes"] for name, entry in machine.workloads().items()}
        for program in programs:
            program.wait_for_progress()
            machine.wait_for(program.name, resumes=before[program.name].__lt__)
        hand_overs = sum(entry["resumes"] for entry in machine.workloads().values())

    for program in programs:
        program.do("end-load")
    for program in programs:
        assert program.do("verify")["bytes"] == 600 * MIB
        program.finish()


def test_unmodified_programs_run_to_their_end_with_no_configuration(machine):
    argv = [machine.tool("workload"), "--size", BIG, "--threads", 2, "--seconds", 1]
    processes = [machine.begin("run", *argv, "--seed", seed) for seed in range(3)]
    results = [machine.collect(process) for process in processes]
    assert [result.returncode for result in results] == [0, 0, 0], results


def test_idleness_saves_and_the_next_call_resumes_without_copying(machine):
    program = machine.run("a", "--idle", "100ms").hold(BIG)
    entry = machine.wait_for("a", state="saved")
    assert entry["bytes_resident"] == entry["bytes_total"] >= BIG
    assert entry["bytes_image"] >= BIG
    assert machine.card()["used"] >= BIG
    with machine.traffic() as moved:
        program.do("add a 1", "sync")
    assert moved["to_device"] < OVERHEAD
    program.do("verify")


def test_long_idleness_parks_so_that_outsiders_get_the_memory(machine):
    machine.start_daemon(park_after="200ms")
    program = machine.run("a", "--idle", "50ms").hold(BIG)
    assert not machine.wait_for("a", state="parked", bytes_resident=0)["held"]
    machine.outside().hold(BIG).finish()
    program.do("verify")
    assert machine.ps("a")["resumes"] >= 1


def test_a_busy_workload_is_left_alone_when_nobody_waits(machine):
    machine.start_daemon(turn="50ms", park_after="300ms")
    program = machine.run("a", "--idle", "300ms").hold(BIG)
    program.do("long-kernel")
    machine.let_time_pass()
    assert machine.ps("a")["state"] == "running"
    program.do("end-kernel", "verify")


def test_workloads_that_fit_together_stay_together(machine):
    machine.start_daemon(turn="50ms")
    programs = [machine.run(name).hold(2 * SMALL) for name in "abc"]
    for program in programs:
        program.do("load 2")
    machine.let_time_pass()
    for program in programs:
        program.do("end-load", "verify")
    assert [entry["suspends"] for entry in machine.workloads().values()] == [0, 0, 0]


def test_a_saved_workload_gives_way_without_a_copy(machine):
    first = machine.run("a", "--idle", "50ms").hold(BIG)
    machine.wait_for("a", state="saved")
    with machine.traffic() as moved:
        second = machine.run("b").hold(BIG)
    assert moved["to_host"] < OVERHEAD
    assert machine.ps("a")["state"] == "parked"
    second.finish()
    first.do("verify")


def test_only_what_is_needed_is_evicted(machine):
    programs = [machine.run(name, "--idle", "50ms").hold(3 * SMALL) for name in "ab"]
    for name in "ab":
        machine.wait_for(name, state="saved")
    machine.run("c").hold(3 * SMALL)
    assert sorted(machine.ps(name)["state"] for name in "ab") == ["parked", "saved"]
    for program in programs:
        program.do("verify")


def test_a_busy_workload_keeps_its_memory_for_its_turn(machine):
    machine.start_daemon(turn="1h")
    first = machine.run("a").hold(BIG)
    first.do("long-kernel")
    second = machine.run("b")
    second.send(f"alloc a plain {BIG}")
    machine.wait_for("b", waiting=bool)
    machine.let_time_pass()
    assert not second.has_answered()
    assert machine.ps("a")["suspends"] == 0
    first.do("end-kernel", "verify")
    first.finish()
    second.answer()


def test_two_that_each_wait_for_the_others_memory_both_get_it(machine):
    machine.start_daemon(turn="100ms")
    programs = [machine.run(name).hold(3 * SMALL) for name in "ab"]
    for program in programs:
        program.send(f"alloc b plain {3 * SMALL}")
    for program in programs:
        program.answer()
        program.do("fill b seed 2", "verify")


def test_a_workload_held_by_hand_stays_until_it_is_resumed(machine):
    program = machine.run("a").hold(BIG)
    machine.suspend("a")
    program.send("verify")
    machine.let_time_pass()
    entry = machine.ps("a")
    assert (entry["state"], entry["held"], entry["bytes_resident"]) == ("parked", True, 0)
    assert not program.has_answered()
    machine.resume("a")
    program.answer()
    assert not machine.ps("a")["held"]


def test_suspending_can_go_deeper_in_steps_and_be_repeated(machine):
    program = machine.run("a").hold(BIG)
    for state in ["saved", "parked", "parked", "released", "released"]:
        machine.suspend("a", state)
        assert machine.ps("a")["state"] == state
    machine.resume("a")
    assert machine.resume("a")["bytes_copied"] == 0
    program.do("verify")


@pytest.mark.parametrize("state", ["parked", "released"])
def test_polling_does_not_wake(machine, state):
    machine.start_daemon(dedicated="all", turn="50ms", park_after="100ms")
    # A neighbour that needs the crumbs' room gets it released without a hold.
    program = machine.run("a", "--idle", "50ms").hold(SMALL)
    if state == "released":
        program.hold_crumbs(BIG)
    awake = [program.do(query) for query in ("poll", "nvml")]
    if state == "released":
        machine.run("b").hold(BIG).finish()
    resumes = machine.wait_for("a", state=state)["resumes"]

    for _ in range(20):
        assert [program.do(query) for query in ("poll", "nvml")] == awake
    entry = machine.ps("a")
    assert (entry["state"], entry["resumes"]) == (state, resumes)
    program.do("verify")


def test_polling_does_not_keep_a_workload_from_being_idle(machine):
    program = machine.run("a", "--idle", "500ms").hold(SMALL)
    wait_until(lambda: program.do("poll") and machine.ps("a")["state"] == "saved", "a to be saved")
    program.do("verify")


@pytest.mark.parametrize("dedicated", ["all", "[0]", "uuid"])
def test_a_dedicated_gpu_releases_when_parking_is_not_enough(machine, dedicated):
    machine.start_daemon(dedicated=f"[{machine.card()['uuid']}]" if dedicated == "uuid" else dedicated, turn="50ms")
    assert machine.json("ps")["gpus"][0]["dedicated"]
    first = machine.run("a", "--idle", "50ms").hold_crumbs(BIG)
    second = machine.run("b", "--idle", "50ms").hold(BIG)
    assert machine.ps("a")["state"] == "released"
    assert machine.used_by(first.pid) == 0
    first.do("verify")
    second.do("verify")


def test_a_dedicated_gpu_only_parks_when_that_is_enough(machine):
    machine.start_daemon(dedicated="all", turn="50ms")
    machine.run("a", "--idle", "50ms").hold(BIG)
    machine.run("b").hold(BIG)
    assert machine.ps("a")["state"] == "parked"


def test_any_other_gpu_never_releases_by_itself(machine):
    machine.simulate(cards=2)
    machine.record_calls()
    machine.start_daemon(dedicated="[1]", turn="50ms", park_after="100ms")
    first = machine.run("a", "--idle", "50ms").hold_crumbs(BIG)
    second = machine.run("b")
    second.send(f"alloc a plain {BIG}")
    machine.wait_for("b", waiting=bool)
    machine.let_time_pass()
    assert "cuCheckpointProcessCheckpoint" not in machine.calls()
    machine.suspend("a", "released")
    second.answer()
    second.finish()
    machine.resume("a")
    first.do("verify")


def test_a_resume_waits_for_memory_that_an_outsider_holds(machine):
    program = machine.run("a").hold(BIG)
    for state in ["parked", "released"]:
        machine.suspend("a", state)
        outsider = machine.outside().hold(BIG)
        resume = machine.begin("resume", "a", "--json")
        assert "outside" in machine.wait_for("a", waiting=bool, held=False)["waiting"]
        assert resume.poll() is None
        outsider.finish()
        assert json.loads(machine.collect(resume).stdout)["state"] == "running"
        program.do("verify")


def test_a_long_wait_is_explained_on_stderr(machine):
    outsider = machine.outside().hold(BIG)
    program = machine.run("a")
    program.send(f"alloc a plain {BIG}")
    wait_until(lambda: "wait" in program.stderr(), "an explanation", patience=15 + PATIENCE)
    outsider.finish()
    program.answer()


@pytest.mark.parametrize("seed", [1, 2])
def test_an_outsider_that_grabs_memory_at_random_never_breaks_a_resume(machine, seed):
    program = machine.run("a").hold(BIG)
    program.do("load 2")
    outsider = machine.spawn([machine.tool("outsider"), seed, CARD - CHUNK, 20], "outsider", machine.without_gpudoze())
    assert outsider.stdout.readline() == b"ok\n"
    for _ in range(15):
        machine.cycle("a")
        program.wait_for_progress()
    outsider.terminate()
    assert int(machine.collect(outsider).stdout.removeprefix("ok grabs=")) > 0
    program.do("end-load", "verify")


def test_memory_taken_between_the_reading_and_the_allocation_only_delays_a_resume(machine):
    """The race that a random outsider rarely wins, forced: the driver refuses the first attempt to refill."""
    machine.record_calls()
    probe = machine.run("probe").hold(BIG)
    creations = machine.calls(probe.pid).count("cuMemCreate")
    probe.finish()

    program = machine.run("a", env={"GPUDOZE_SIM_FAULT": f"cuMemCreate:{creations + 1}:fail=2"}).hold(BIG)
    machine.cycle("a")
    assert machine.calls(program.pid).count("cuMemCreate") > 2 * creations
    program.do("verify")
