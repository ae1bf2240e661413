"""Priorities, and teams' guarantees."""

import os

import pytest
from crowd import crowd
from machine import BIG, SMALL
from sharing import PATIENT, begin_asking, busy, finish_intact, wait_for_reason


def test_a_higher_priority_preempts_at_once_and_the_lower_loses_nothing(machine):
    machine.start_daemon(**PATIENT)
    low = busy(machine, "low")
    high = busy(machine, "high", "--priority", "high")
    assert "high has with a higher priority, 200 to 0" in wait_for_reason(machine, "low", "priority")["waiting"]
    assert "priority 200" in machine.gpudoze("ps").stdout
    finish_intact(high)
    low.wait_for_progress()
    finish_intact(low)


def test_a_lower_priority_gets_no_turn_but_fills_the_gaps(machine):
    machine.start_daemon(turn="50ms")
    high = busy(machine, "high", "--priority", "1")
    low = begin_asking(machine, "low")
    wait_for_reason(machine, "low", "higher priority")
    machine.let_time_pass()
    assert not low.has_answered()
    assert machine.ps("high")["suspends"] == 0

    high.do("end-load")
    low.answer()
    low.do("fill a seed 1", "load 1")
    high.do("verify")
    high.finish()
    finish_intact(low)


def test_priority_does_not_matter_where_all_fit(machine):
    machine.start_daemon(**PATIENT)
    programs = [busy(machine, name, "--priority", name, size=SMALL) for name in ("low", "high")]
    programs[0].wait_for_progress()
    assert machine.ps("low")["suspends"] == 0
    finish_intact(*programs)


def test_nobody_starves(machine):
    machine.start_daemon(turn="200ms", starve_after="500ms")
    high = busy(machine, "high", "--priority", "high")
    low = busy(machine, "low", "--priority", "low")
    machine.wait_for("low", resumes=lambda count: count >= 2)
    finish_intact(high, low)


def test_a_service_goes_before_a_job_which_fills_the_gaps(gateway, machine):
    gateway.start({"chat": gateway.model(BIG, max_wait="1h")}, **PATIENT)
    job = busy(machine, "job")
    for _ in range(2):
        gateway.ask("chat", gpu="verify")
        job.wait_for_progress()
    with crowd(gateway, "chat", 2, delay=0.01):
        wait_for_reason(machine, "job", "chat has with a higher priority")
    finish_intact(job)


def test_a_team_lends_its_guarantee_and_takes_it_back(machine):
    machine.start_daemon(teams="{owners: 1, others: 0}", **PATIENT)
    borrower = busy(machine, "borrower", "--team", "others", "--priority", "high")
    assert machine.json("ps")["teams"][1]["borrowing"] > 0.5

    owner = busy(machine, "owner", "--team", "Owners", "--priority", "low")
    wait_for_reason(machine, "borrower", "under the guarantee of team owners")
    status = machine.json("ps")
    assert {entry["name"]: entry["guaranteed"] for entry in status["workloads"]} == {"owner": True, "borrower": False}
    owners, others = status["teams"]
    assert (owners["guarantee"], owners["borrowing"], others["using"]) == (1, 0, 0)
    assert owners["using"] == others["waiting"] > 0.5
    assert "GUARANTEE" in machine.gpudoze("ps").stdout

    owner.do("end-load")
    borrower.wait_for_progress()
    owner.do("verify")
    finish_intact(borrower)


def test_reclaim_takes_from_the_borrower_and_not_from_a_guarantee(machine):
    machine.simulate(cards=2)
    machine.start_daemon(teams="{a: 1, b: 1}", **PATIENT)
    first, second = (busy(machine, name, "--team", "a", "--gpus", "1") for name in ("first", "second"))
    late = busy(machine, "late", "--team", "b", "--gpus", "1")
    wait_for_reason(machine, "second", "guarantee of team b")
    assert machine.ps("first")["suspends"] == 0
    finish_intact(late, first, second)


def test_a_teams_own_jobs_take_turns_whichever_is_guaranteed(machine):
    machine.start_daemon(teams="{a: 1}", turn="100ms")
    programs = [busy(machine, name, "--team", "a") for name in "xy"]
    for name in "xy":
        machine.wait_for(name, resumes=lambda count: count >= 2)
    finish_intact(*programs)


def test_terms_outlast_the_daemon(machine):
    settings = {"teams": "{a: 1}"} | PATIENT
    machine.start_daemon(**settings)
    owner = busy(machine, "owner", "--team", "a", "--priority", "7")
    machine.kill_daemon()
    machine.start_daemon(**settings)
    machine.wait_for("owner", team="a", priority=7, guaranteed=True)
    finish_intact(owner)


def test_a_reload_changes_guarantees_under_running_workloads(machine):
    machine.start_daemon(teams="{a: 1, b: 0}", **PATIENT)
    first = busy(machine, "first", "--team", "a")
    second = begin_asking(machine, "second", "--team", "b")
    wait_for_reason(machine, "second", "guarantee of team a")
    machine.reload_daemon(teams="{b: 1, a: 0}", **PATIENT)
    second.answer()
    second.finish()
    finish_intact(first)


def test_a_user_is_in_their_team_by_default(machine):
    machine.start_daemon(teams=f"{{theirs: {{users: [4242]}}, ours: {{guarantee: 1, users: [{os.getuid()}]}}}}")
    machine.run("job")
    assert machine.ps("job")["team"] == "ours"


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--team", "reserch"], 1, "there is no team 'reserch': use research, serving"),
        (["--gpus", "3"], 1, "3 GPUs can never fit: the machine has 2"),
        (["--memory", "1G"], 1, "more than any GPU has"),
        (["--exclusive"], 1, "1.5 are guaranteed to teams"),
        (["--exclusive", "--gpus", "2", "--team", "research"], 1, "0.5 are guaranteed to other teams"),
        (["--priority", "urgent"], 2, "use low, batch"),
        (["--priority", "1001"], 2, "from -1000 to 1000"),
        (["--gpus", "0"], 2, "is not a number of GPUs"),
        (["--gpus", "0,1"], 2, "set CUDA_VISIBLE_DEVICES"),
        (["--team", "a b"], 2, "not the name of a team"),
    ],
)
def test_what_can_never_be_met_is_refused_at_once(machine, flags, status, words):
    machine.simulate(cards=2)
    machine.start_daemon(teams="{research: 1, serving: 0.5}")
    assert words in machine.refusal("run", *flags, "--", "true", status=status)
    assert not machine.workloads()
