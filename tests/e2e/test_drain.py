"""Draining a GPU."""

import json

import pytest
from machine import BIG, SMALL
from processes import wait_until
from test_moves import assert_on, masked


def test_all_leave_and_those_that_ran_run_on(machine):
    machine.simulate(cards=3)
    busy, idle, held = (machine.run(name, env=masked("0")).hold(SMALL) for name in ("busy", "idle", "held"))
    elsewhere = machine.run("elsewhere", env=masked("1")).hold(SMALL)
    busy.do("load 1")
    machine.suspend("held")
    said = machine.json("drain", "--gpu", "0")
    assert (said["gpu"], said["drained"], said["left"]) == (0, True, [])
    places = {entry["name"]: entry["gpus"] for entry in said["moved"]}
    assert set(places) == {"busy", "idle", "held"}
    wait_until(lambda: machine.card(0)["used"] == 0, "the GPU to be empty")
    busy.wait_for_progress()
    busy.do("end-load")
    assert machine.ps("held")["held"]
    machine.resume("held")
    for program in (busy, idle, held):
        assert_on(machine, program, *places[program.name])
    assert machine.ps("elsewhere")["suspends"] == 0
    assert_on(machine, elsewhere, 1)


def test_those_that_do_not_fit_together_take_turns_on_what_is_left(machine):
    machine.simulate(cards=2)
    programs = [machine.run(f"on{gpu}", "--idle", "20ms", env=masked(gpu)).hold(BIG) for gpu in "01"]
    result = machine.gpudoze("drain", "0")
    assert (result.returncode, result.stdout) == (0, "on0 has moved to GPU 1\nGPU 0 is drained (simulated)\n")
    for program in programs * 2:
        assert_on(machine, program, 1)


def test_a_held_workload_moves_twice_without_a_resume_and_across_a_restart(machine):
    machine.simulate(cards=3)
    machine.start_daemon()
    program = machine.run("a", env=masked("0")).hold(SMALL).hold_crumbs(SMALL // 4)
    machine.suspend("a", "released")
    [first] = machine.json("drain", "0")["moved"][0]["gpus"]
    machine.kill_daemon()
    machine.start_daemon()
    assert machine.ps("a")["gpus"] == [first]
    assert machine.json("drain", first)["moved"] == [{"name": "a", "gpus": [3 - first]}]
    machine.kill_daemon()
    machine.start_daemon()
    machine.resume("a")
    assert_on(machine, program, 3 - first)


def test_a_service_answers_throughout(gateway, machine):
    machine.simulate(cards=2)
    gateway.start({"a": gateway.model(SMALL, gpus=1)})
    gateway.ask("a")
    [gpu] = machine.ps("a")["gpus"]
    draining = machine.begin("drain", gpu)
    while draining.poll() is None:
        gateway.ask("a", gpu="sync")
    gateway.ask("a")
    assert (draining.returncode, machine.ps("a")["gpus"]) == (0, [1 - gpu])
    assert len(gateway.journal("started")) == 1


def test_it_lasts_until_it_is_undone(machine):
    machine.simulate(cards=2)
    machine.start_daemon()
    machine.json("drain", machine.card(0)["uuid"])
    machine.kill_daemon()
    machine.start_daemon()
    machine.reload_daemon(turn="1s")
    program = machine.run("a").hold(SMALL)
    machine.wait_for("a", gpus=[1], state="running")
    assert "drained" in machine.refusal("resume", "a", "--gpu", "0")
    assert not machine.json("drain", "0", "--undo")["drained"]
    machine.json("resume", "a", "--gpu", "0")
    assert_on(machine, program, 0)


@pytest.mark.parametrize(("cards", "flags"), [(1, []), (2, ["--gpus", "2"]), (2, ["--exclusive", "--gpus", "all"])])
def test_what_would_need_a_drained_gpu_is_refused_or_stays_queued(machine, jobs, cards, flags):
    machine.simulate(cards=cards)
    machine.json("drain", "0")
    assert "drained" in machine.refusal("run", *flags, "true")
    assert "waiting for a drained GPU" in jobs.submit("a", "true", *flags)
    machine.json("drain", "0", "--undo")
    assert jobs.wait("a") == 0


def test_it_names_those_that_cannot_move_and_moves_the_rest(machine):
    machine.simulate(cards=2)
    stuck = machine.run("stuck", env=masked("0")).hold(SMALL, "managed")
    free = machine.run("free", env=masked("0")).hold(SMALL)
    result = machine.gpudoze("drain", "0", "--json")
    assert result.returncode == 1
    assert [entry["name"] for entry in json.loads(result.stdout)["left"]] == ["stuck"]
    assert "stuck is still on GPU 0" in result.stderr
    assert "managed memory" in result.stderr
    assert_on(machine, stuck, 0)
    assert_on(machine, free, 1)


@pytest.mark.parametrize(
    ("knobs", "fault", "cause"),
    [
        ({"cards": 1}, "", "no other GPU"),
        ({"cards": 2, "masked_moves": "refused"}, "", "the driver has refused"),
        ({"cards": 2}, "cuCheckpointProcessCheckpoint:1+:fail=801", "NOT_SUPPORTED"),
    ],
)
def test_it_ends_when_nothing_more_can_be_done(machine, knobs, fault, cause):
    machine.simulate(**knobs)
    machine.start_daemon(fault=fault)
    program = machine.run("a", env=masked("0")).hold(SMALL)
    assert cause in machine.refusal("drain", "0")
    assert_on(machine, program, 0)


def test_it_needs_one_gpu_that_exists(machine):
    assert "name one GPU" in machine.refusal("drain", status=2)
    assert "name one GPU" in machine.refusal("drain", "0", "--gpu", "0", status=2)
    assert "there is no GPU 'GPU-'" in machine.refusal("drain", "GPU-")
