"""Which GPUs a workload gets: gangs, slices, MIG and MPS."""

import pytest
from machine import BIG, MIB, SMALL
from program import OUT_OF_MEMORY
from sharing import PATIENT, begin_asking, busy, finish_intact, wait_for_reason

SLICE = 40 * MIB


def visible(machine, *flags, **options):
    result = machine.gpudoze("run", *flags, "--", "sh", "-c", "echo ${CUDA_VISIBLE_DEVICES-unset}", **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def gpus(machine, *names):
    return [machine.ps(name)["gpus"] for name in names]


def test_jobs_spread_over_the_cards(machine):
    machine.simulate(cards=3)
    machine.start_daemon(**PATIENT)
    programs = [busy(machine, name, "--gpus", "1") for name in "abc"]
    assert sorted(gpus(machine, *"abc")) == [[0], [1], [2]]
    finish_intact(*programs)


def test_an_idle_card_is_preferred_to_a_busy_one(machine):
    machine.simulate(cards=2)
    machine.start_daemon(**PATIENT)
    worker = busy(machine, "worker", "--gpus", "1")
    sleeper = machine.run("sleeper", "--gpus", "1", "--idle", "10ms").hold(BIG)
    machine.wait_for("sleeper", state="saved")
    newcomer = busy(machine, "newcomer", "--gpus", "1")
    assert gpus(machine, "newcomer") == gpus(machine, "sleeper")
    finish_intact(worker, newcomer)
    sleeper.do("verify")


def test_turns_are_preferred_to_a_card_that_an_outsider_has_all_but_filled(machine):
    machine.simulate(cards=2)
    machine.start_daemon(turn="100ms")
    machine.outside().hold(104 * MIB)
    programs = [busy(machine, name, "--gpus", "1") for name in "ab"]
    assert gpus(machine, *"ab") == [[1], [1]]
    finish_intact(*programs)


def test_what_each_option_shows(machine):
    machine.simulate(cards=3)
    machine.start_daemon()
    machine.outside().hold(BIG)
    assert visible(machine) == "unset"
    assert visible(machine, "--gpus", "2") == "1,2"
    assert visible(machine, "--gpus", "all") == "1,2,0"
    assert visible(machine, "--exclusive") == "1"
    pinned = {"env": {"CUDA_VISIBLE_DEVICES": "0,2"}}
    assert visible(machine, "--memory", "8M", **pinned) == "0,2"
    assert visible(machine, "--gpus", "1", **pinned) == "2"
    assert visible(machine, "--gpus", "1", env={"CUDA_VISIBLE_DEVICES": ""}) == ""
    assert "CUDA_VISIBLE_DEVICES leaves 2" in machine.refusal("run", "--gpus", "3", "true", **pinned)


def test_a_workload_that_another_starts_is_not_confined_to_its_gpus(machine):
    machine.simulate(cards=3)
    inner = ["--", machine.build / "gpudoze", "run", "--gpus", "2"]
    assert len(visible(machine, "--gpus", "1", *inner).split(",")) == 2
    assert sorted(visible(machine, "--gpus", "1", *inner, env={"CUDA_VISIBLE_DEVICES": "1,2"}).split(",")) == ["1", "2"]


def test_slices_share_a_card_and_leave_the_other_whole(machine):
    machine.simulate(cards=2)
    machine.start_daemon(**PATIENT)
    slices = [busy(machine, name, "--memory", "40M", size=SMALL) for name in "ab"]
    large = busy(machine, "large", "--gpus", "1", size=100 * MIB)
    a, b, whole = gpus(machine, "a", "b", "large")
    assert a == b != whole
    assert slices[0].do("end-load", "meminfo")["total"] == machine.ps("a")["memory"] == SLICE
    assert slices[0].error(f"alloc more plain {SLICE}") == OUT_OF_MEMORY
    assert not any(entry["suspends"] for entry in machine.workloads().values())
    finish_intact(large, slices[1])


def test_a_gang_takes_all_its_gpus_or_none(machine):
    machine.simulate(cards=2)
    machine.start_daemon(**PATIENT)
    worker = busy(machine, "worker", "--gpus", "1")
    sleeper = machine.run("sleeper", "--gpus", "1", "--idle", "10ms").hold(BIG)
    machine.wait_for("sleeper", state="saved")

    gang = begin_asking(machine, "gang", "--gpus", "2", size=SMALL)
    wait_for_reason(machine, "gang", "2 GPUs at once")
    assert [machine.used_by(gang.pid, card) for card in range(2)] == [0, 0]
    assert machine.ps("sleeper")["state"] == "saved"

    # It would fit at once beside the worker, or in the place of the sleeper.
    late = begin_asking(machine, "late", "--gpus", "1")
    wait_for_reason(machine, "late", "turn")
    finish_intact(worker)
    gang.answer()
    gang.do("fill a seed 1", "gpu 1")
    gang.hold(BIG, buffer="b").do("verify")
    assert gpus(machine, "gang") == [[0, 1]]
    gang.finish()
    late.answer()
    sleeper.do("verify")


def test_a_gang_takes_turns_with_a_crowd_of_small_jobs(machine):
    machine.simulate(cards=2)
    machine.start_daemon(turn="100ms")
    small = [busy(machine, f"small{i}", "--gpus", "1") for i in range(4)]
    gang = machine.run("gang", "--gpus", "2").hold(BIG)
    gang.do("gpu 1")
    gang.hold(BIG, buffer="b").do("load 1")
    machine.wait_for("gang", resumes=lambda count: count >= 2)
    finish_intact(gang, *small)


@pytest.mark.parametrize("mode", ["mig", "mps"])
def test_under_mig_and_mps_workloads_are_placed_and_parked_but_never_released(machine, mode):
    machine.simulate(cards=2, mode=mode)
    machine.start_daemon(dedicated="all", turn="100ms")
    programs = [busy(machine, name, "--gpus", "1") for name in "abc"]
    assert sorted(gpus(machine, "a", "b")) == [[0], [1]]
    machine.wait_for("c", resumes=lambda count: count >= 2)
    assert "released" not in machine.daemon.log.read_text()
    assert mode.upper() in machine.ps("c")["limit"]
    finish_intact(*programs)


def test_a_process_can_use_one_mig_instance(machine):
    machine.simulate(cards=2, mode="mig")
    assert visible(machine, "--gpus", "1").startswith("MIG-")
    assert "only one MIG instance" in machine.refusal("run", "--gpus", "2", "true")
