"""`submit`, `wait`, `logs` and `stop`, one job or a few at a time."""

import json
import os
import resource

import pytest
from jobs import gate
from machine import BIG, SMALL
from processes import alive, wait_until


def test_a_job_runs_detached_as_its_submitter_would_have_run_it(machine, jobs):
    machine.env["ONLY_THE_DAEMONS"] = "1"
    machine.start_daemon()
    del machine.env["ONLY_THE_DAEMONS"]
    (machine.folder / "work").mkdir()
    large = {f"LARGE{i}": "x" * 100_000 for i in range(8)}
    script = 'pwd; umask; ulimit -n; nice; echo ${#LARGE7} ${ONLY_THE_DAEMONS-none}; cat; echo "$ODD$0" >odd; exit 7'

    def limit():
        os.chdir("work")
        os.nice(19)
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 300))

    jobs.command("a", ["sh", "-c", script, "\udcfe"], env=large | {"ODD": "\udcff"}, umask=0o027, preexec_fn=limit)
    result = machine.gpudoze("wait", "a")
    assert (result.returncode, result.stdout) == (7, "a failed with status 7\n")
    said = [str(machine.folder / "work"), "0027", "200", "19", "100000 none", "gpudoze: the job exited with status 7"]
    machine.stop_daemon()
    assert jobs.log("a").splitlines() == said
    assert (machine.folder / "work/odd").read_bytes() == b"\xff\xfe\n"
    assert not [path for path in (machine.dir / "jobs").iterdir() if b"xxxx" in path.read_bytes()]


@pytest.mark.parametrize(
    ("arguments", "status", "mention"),
    [
        (["no-such-program"], 127, "No such file"),
        (["python train.py"], 127, "sh -c"),
        (["./logs"], 126, "Permission denied"),
        (["--after", "ghost", "true"], 1, "ghost"),
        (["--after", "a b", "true"], 2, "commas"),
        (["--name", "a", "--after", "a", "true"], 1, "itself"),
        (["--inputs", "missing.csv", "true"], 2, "missing.csv"),
        (["--inputs", "*.csv", "true"], 2, "patterns"),
        (["--inputs", "", "true"], 2, "empty"),
        (["--every", "0", "true"], 2, "too short"),
        (["--every", "daily", "true"], 2, "duration"),
        (["--retries", "-1", "true"], 2, "0 to 1000"),
        (["--memory", "1G", "true"], 1, "128 MiB"),
        (["--gpus", "2", "true"], 1, "GPU"),
        (["docker", "run", "-d", "image"], 2, "-d"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_what_can_never_run_is_refused_at_once(machine, jobs, arguments, status, mention):
    assert mention in machine.refusal("submit", *arguments, status=status)
    assert jobs.all() == {}


def test_stages_run_in_order_and_ps_says_why_each_waits(machine, jobs):
    machine.start_daemon(max_jobs=1)
    jobs.submit("a", gate("a"))
    assert jobs.submit("b", "") == "b is queued, waiting for a place: 1 job may run at once (max_jobs)\n"
    jobs.submit("c", "")
    jobs.submit("d", "", "--after", "a, b", "--after", "c")
    reason = "a, which it comes after, to finish"
    assert jobs.all()["d"].items() >= {"state": "queued", "waiting": reason, "after": ["a", "b", "c"]}.items()
    assert machine.ps("d").items() >= {"state": "queued", "gpus": [], "waiting": reason}.items()
    assert machine.gpudoze("ps").stdout.count(f"    waiting for {reason}\n") == 1
    jobs.wait_for_starts("a")
    jobs.submit("urgent", "", "--priority", "high")
    assert jobs.wait("urgent") == 0
    assert jobs.wait("d", "--timeout", "50ms") == 124
    jobs.open_gate("a")
    assert jobs.wait() == 0
    assert jobs.journal() == ["a", "urgent", "b", "c", "d"]


def test_the_last_retry_decides_and_a_failure_cancels_what_follows(machine, jobs):
    jobs.submit("flaky", "test -e tried || { touch tried; exit 1; }", "--retries", "3")
    jobs.submit("broken", "echo oops >&2; kill -KILL $$", "--retries", "1")
    jobs.submit("next", "", "--after", "flaky,broken")
    result = machine.gpudoze("wait", "--json")
    assert result.returncode == 137
    assert [(job["state"], job["runs"], job["status"], job["note"]) for job in json.loads(result.stdout)["jobs"]] == [
        ("succeeded", 2, 0, None),
        ("failed", 2, 137, None),
        ("cancelled", 0, 125, "it comes after broken, which has failed"),
    ]
    assert jobs.log("broken").count("oops\n") == 2
    assert (jobs.wait(), jobs.wait("next")) == (0, 125)


def test_an_ended_jobs_name_can_be_used_again(machine, jobs):
    jobs.submit("a", f"echo first; {gate('a')}")
    jobs.submit("once", "", "--after", "a")
    jobs.submit("daily", "", "--after", "a", "--every", "1d")
    assert "has not ended" in machine.refusal("submit", "--name", "a", "true")
    jobs.open_gate("a")
    assert jobs.wait() == 0
    assert "circle" in machine.refusal("submit", "--name", "a", "--after", "daily", "true")
    jobs.submit("a", "echo second")
    assert jobs.wait("daily") == 0
    assert (jobs.log("a"), jobs.journal()[3:]) == ("second\n", ["a", "daily"])
    assert [machine.gpudoze("submit", "true").stdout.split()[0] for _ in range(2)] == ["true", "true-2"]


def test_following_a_log_ends_with_the_job(machine, jobs):
    jobs.submit("a", gate("a"))
    jobs.submit("b", "echo begun; test -e tried || { touch tried; exit 1; }; echo done", "--after=a", "--retries=1")
    follower = machine.begin("logs", "b", "--follow")
    jobs.open_gate("a")
    assert machine.collect(follower).stdout == "begun\ngpudoze: the job exited with status 1\nbegun\ndone\n"


def test_stop_ends_all_of_a_job_and_cancels_those_after_it(machine, jobs):
    jobs.submit("a", "setsid sleep 600 & echo $!; wait", "--retries", "5", "--every", "1s")
    jobs.submit("b", "", "--after", "a")
    jobs.submit("c", "", "--after", "a")
    assert machine.gpudoze("stop", "c").stdout == "c was cancelled\n"
    orphan = int(wait_until(lambda: jobs.log("a"), "its child"))
    assert machine.json("stop", orphan).items() >= {"name": "a", "state": "cancelled", "status": 143}.items()
    assert not alive(orphan)
    assert (jobs.wait("b"), jobs.journal()) == (125, ["a"])
    assert machine.json("stop", "a")["state"] == "cancelled"
    assert "caht" in machine.refusal("stop", "caht") and "caht" in machine.refusal("wait", "caht")


@pytest.mark.parametrize("state", ["parked", "released"])
def test_stop_ends_a_suspended_job_and_a_suspended_workload(machine, jobs, state):
    jobs.command("job", [machine.tool("workload"), "--size", SMALL, "--seconds", 600])
    program = machine.run("plain").hold(SMALL)
    machine.wait_for("job", bytes_total=SMALL)
    for name in ("job", "plain"):
        machine.suspend(name, state)
    assert machine.json("stop", "job")["status"] == 143
    assert machine.gpudoze("stop", "plain").stdout == "plain is stopped\n"
    assert program.process.wait() == -15
    machine.wait_until_gone("job")


def test_force_does_not_wait_for_what_ignores_a_stop(machine, jobs):
    stubborn = "trap '' TERM; touch $0; sleep 600"
    jobs.command("job", ["sh", "-c", stubborn, "job.ready"])
    plain = machine.begin("run", "--name", "plain", "sh", "-c", stubborn, "plain.ready")
    wait_until(lambda: len(list(machine.folder.glob("*.ready"))) == 2, "both to ignore SIGTERM")
    assert machine.json("stop", "job", "--force")["status"] == 137
    machine.json("stop", plain.pid, "--force")
    assert plain.wait() == -9


def test_a_job_holds_no_card_in_its_cpu_stages(machine, jobs):
    work = f"{machine.tool('workload')} --size {BIG}"
    jobs.submit("a", f"{gate('prepare')}; {work} && echo trained && {gate('report')}")
    jobs.wait_for_starts("a")
    assert machine.card()["processes"] == [] and machine.ps("a")["gpus"] == []
    jobs.submit("b", work, "--exclusive")
    assert jobs.wait("b") == 0
    jobs.open_gate("prepare")
    wait_until(lambda: "trained" in jobs.log("a"), "its GPU stage")
    jobs.submit("c", work, "--exclusive")
    assert jobs.wait("c") == 0
    jobs.open_gate("report")
    assert jobs.wait("a") == 0


def test_a_job_lends_its_memory_between_two_gpu_stages_of_one_process(machine, jobs):
    stages = f"echo alloc a plain {BIG}; echo fill a seed 1; {gate('cpu')}; echo verify"
    jobs.submit("a", f"{{ {stages}; }} | {machine.tool('workload')}")
    wait_until(lambda: jobs.log("a") == "ok\nok\n", "its first GPU stage")
    jobs.command("b", [machine.tool("workload"), "--size", BIG])
    assert jobs.wait("b") == 0
    (pid,) = machine.ps("a")["pids"]
    assert machine.used_by(pid) < BIG
    jobs.open_gate("cpu")
    assert jobs.wait("a") == 0
    assert jobs.log("a").endswith(f"ok bytes={BIG}\n")


def test_exclusive_jobs_do_not_queue_beside_a_free_gpu(machine, jobs):
    machine.simulate(cards=2)
    for name in "ab":
        jobs.submit(name, f"{{ echo alloc a plain {BIG}; {gate(name)}; }} | {machine.tool('workload')}", "--exclusive")
        wait_until(lambda name=name: jobs.log(name) == "ok\n", f"{name} to have its GPU")
    for name in "cd":
        assert "exclusive jobs before it" in jobs.command(
            name, [machine.tool("workload"), "--size", BIG], "--exclusive"
        )
    jobs.open_gate("b")
    assert jobs.wait("c", "d") == 0
    jobs.open_gate("a")
    assert jobs.wait() == 0


def test_more_gpus_than_its_user_has_left_it_are_refused_at_once(machine, jobs):
    machine.simulate(cards=2)
    assert "leaves 1" in machine.refusal("submit", "--gpus", "2", "true", env={"CUDA_VISIBLE_DEVICES": "1"})
    assert jobs.all() == {}


def test_a_name_of_the_wrong_kind_is_explained(machine, jobs):
    machine.run("plain")
    machine.wait_for("plain", state="running")
    jobs.submit("first", gate("first"))
    jobs.submit("second", "true", "--after", "first")
    assert "its state is queued" in machine.refusal("suspend", "second")
    assert "gpudoze submit" in machine.refusal("wait", "plain")
    jobs.open_gate("first")
    assert jobs.wait() == 0


def test_a_team_is_one_however_it_is_spelt(machine, jobs):
    machine.start_daemon(teams="{research: 1}", max_jobs=1)
    jobs.submit("a", gate("a"), "--team", "research")
    assert "max_jobs" in jobs.submit("b", "true", "--team", "Research")
    jobs.open_gate("a")
    assert jobs.wait() == 0
