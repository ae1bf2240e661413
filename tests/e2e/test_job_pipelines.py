"""Stages that run again when they are stale."""

from jobs import gate
from machine import BIG
from processes import wait_until

STAGES = ["refresh", "train", "evaluate"]


def submit_pipeline(machine, jobs, every):
    (machine.folder / "recipe").mkdir()
    (machine.folder / "recipe/rate").write_text("0.1\n")
    work = f"{machine.tool('workload')} --size {BIG}"
    jobs.submit("refresh", f"{gate('go')}; echo row >>data", "--every", every)
    jobs.submit("train", f"{work} && cat data recipe/* >model", "--after", "refresh", "--inputs", "data,recipe")
    jobs.submit("evaluate", f"{work} && cp model score", "--after", "train")
    jobs.open_gate("go")


def test_a_stale_first_stage_reruns_all_three_in_order(machine, jobs):
    submit_pipeline(machine, jobs, "100ms")
    jobs.wait_for_starts("evaluate", 3)
    assert jobs.wait("evaluate") == 0
    machine.json("stop", "refresh")
    jobs.wait()
    assert jobs.journal()[:9] == 3 * STAGES
    assert (machine.folder / "score").read_text().count("row") >= 3
    assert jobs.all()["refresh"]["state"] == "cancelled" and not jobs.keepers()


def test_a_changed_input_reruns_its_stage_and_those_after_it(machine, jobs):
    machine.start_daemon()
    submit_pipeline(machine, jobs, "1d")
    assert jobs.wait() == jobs.wait() == 0
    assert jobs.journal() == STAGES
    assert [job["state"] for job in jobs.all().values()] == 3 * ["scheduled"]
    assert jobs.all()["train"]["waiting"] == "a change in its inputs, or refresh to run again"

    (machine.folder / "recipe/rate").write_text("0.01\n")
    assert jobs.wait("evaluate") == 0
    assert (machine.folder / "score").read_text() == "row\n0.01\n"

    machine.kill_daemon()
    wait_until(lambda: not jobs.keepers(), "the watcher to leave")
    (machine.folder / "recipe/seed").write_text("7\n")
    machine.start_daemon()
    jobs.wait_for_starts("evaluate", 3)
    assert jobs.wait() == 0
    assert jobs.journal() == STAGES + 2 * STAGES[1:]
    seconds = jobs.all()["refresh"]["seconds"]
    assert machine.json("stop", "refresh").items() >= {"state": "cancelled", "seconds": seconds}.items()


def test_a_failed_round_skips_later_stages_until_one_succeeds(machine, jobs):
    (machine.folder / "status").write_text("3")
    jobs.submit("a", "exit $(cat status)", "--inputs", "status")
    jobs.submit("b", "", "--after", "a")
    assert (jobs.wait("a"), jobs.wait("b")) == (3, 125)
    assert jobs.all()["b"].items() >= {"state": "scheduled", "result": "skipped"}.items()
    (machine.folder / "status").write_text("00")
    assert jobs.wait("b") == 0
    assert jobs.journal() == ["a", "a", "b"]
