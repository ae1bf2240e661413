"""A reload changes what has changed in the file, and nothing else."""

import os
import signal
import socket

import pytest
from machine import SMALL
from processes import alive, kill, wait_until
from quirks import SLEEPY, begin_stream, hold_request, stubborn, wait_for_file, wait_until_dead, wait_until_frozen
from serving import free_port


def reload_by_command(gateway, services, **others):
    gateway.machine.configure(**gateway.settings(services, **others))
    result = gateway.machine.gpudoze("reload")
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_only_what_has_changed_is_touched(gateway):
    model = gateway.model
    gateway.start({"same": model(), "tuned": model(), "changed": model(), "removed": model(), "unused": model()})
    pids = {name: gateway.ask(name)["pid"] for name in ("same", "tuned", "changed", "removed")}
    finish = begin_stream(gateway, "same")
    changed = model(env={"EDITION": "2"})
    services = {"same": model(), "tuned": model(aliases=["alias"]), "changed": changed, "unused": changed}
    assert reload_by_command(gateway, services | {"added": model(start="boot")}) == "Reloaded, with 5 services.\n"

    assert gateway.ask("changed")["pid"] != pids["changed"]
    wait_until_dead(pids["changed"], pids["removed"])
    assert gateway.post("removed").status == 404
    gateway.wait_for("added", state="running")
    finish()
    assert [gateway.ask(name)["pid"] for name in ("same", "alias")] == [pids["same"], pids["tuned"]]
    starts = {entry["name"]: entry["starts"] for entry in gateway.machine.json("ps")["services"]}
    assert starts == {"same": 1, "tuned": 1, "changed": 2, "unused": 0, "added": 1}


def test_a_changed_service_finishes_its_answers_while_new_requests_wait_for_its_successor(gateway):
    gateway.start({"a": gateway.model(SMALL, concurrency=1)})
    begun = hold_request(gateway, "a")
    early = gateway.later(gateway.ask, "a")
    gateway.wait_for("a", waiting=1)
    gateway.reload({"a": gateway.model(2 * SMALL, concurrency=2)})
    late = gateway.later(gateway.ask, "a")
    gateway.wait_for("a", state="stopping", waiting=2)
    gateway.open_gate("answer")
    assert begun.result().json["pid"] != early.result()["pid"] == late.result()["pid"]
    assert gateway.machine.ps("a")["bytes_total"] == 2 * SMALL


def test_a_removed_service_finishes_its_answers_and_turns_its_waiters_away(gateway):
    gateway.start({"a": gateway.model(concurrency=1)})
    begun, waiter = hold_request(gateway, "a"), gateway.later(gateway.post, "a")
    gateway.wait_for("a", waiting=1)
    gateway.reload({})
    assert waiter.result().status == 503
    gateway.open_gate("answer")
    wait_until_dead(begun.result().json["pid"])


def test_sleep_settings_apply_in_place(gateway):
    gateway.start({"a": gateway.model(SMALL)})
    pid = gateway.ask("a")["pid"]
    keys, settings = SLEEPY["frozen"]
    gateway.reload({"a": gateway.model(SMALL, **keys)}, **settings)
    wait_until_frozen(gateway, "a")
    gateway.reload({"a": gateway.model(SMALL, freeze_after="never")}, **settings)
    gateway.wait_for("a", state=lambda state: state != "frozen")
    assert gateway.ask("a")["pid"] == pid


def test_a_mended_command_is_tried_at_once(gateway):
    gateway.start({"a": {"cmd": "false", "start": "boot"}})
    gateway.wait_for("a", state="failed", starts=lambda starts: starts >= 2)
    gateway.reload({"a": gateway.model(max_wait="1ms")})
    gateway.ask("a")
    assert gateway.service("a")["last_failure"] is None


@pytest.mark.parametrize("mistake", ["key", "port", "missing"])
def test_a_file_that_cannot_be_applied_changes_nothing(gateway, mistake):
    machine, spare = gateway.machine, free_port()
    gateway.start({"a": gateway.model()})
    pid = gateway.ask("a")["pid"]
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        wrong = {"idel": "1s"} if mistake == "key" else {"listen": stranger.getsockname()[1]}
        services = {"a": gateway.model(env={"EDITION": "2"}, listen=spare), "b": gateway.model(start="boot", **wrong)}
        machine.configure(**gateway.settings(services))
        if mistake == "missing":
            machine.config.unlink()
        refusal = machine.refusal("reload")
        assert str(machine.config) in refusal
        assert {"key": "idle", "port": "in use", "missing": "No such file"}[mistake] in refusal
        machine.daemon.send_signal(signal.SIGHUP)
        wait_until(lambda: machine.daemon.log.read_text().count("keeping the present") == 2, "the second refusal")
    assert gateway.ask("a")["pid"] == pid
    assert [entry["name"] for entry in machine.json("ps")["services"]] == ["a"]
    with pytest.raises(ConnectionRefusedError):
        gateway.socket(spare)


def test_an_edit_counts_whether_it_is_made_in_place_or_by_renaming(gateway):
    config = gateway.machine.config
    gateway.start({"aaa": gateway.model()})
    before = config.stat()
    with config.open("r+") as file:
        file.write(config.read_text().replace("aaa", "bbb"))
    os.utime(config, ns=(before.st_atime_ns, before.st_mtime_ns))
    gateway.machine.gpudoze("reload")
    assert gateway.service("bbb")
    draft = config.with_suffix(".draft")
    draft.write_text(config.read_text().replace("bbb", "ccc"))
    draft.rename(config)
    gateway.machine.gpudoze("reload")
    assert gateway.service("ccc")


def test_quick_edits_never_leave_two_of_a_service(gateway):
    def edition(number):
        return {"a": stubborn(gateway.model(start="boot", stop_timeout="1h", env={"EDITION": str(number)}))}

    gateway.start(edition(0))
    first = gateway.ask("a")["pid"]
    for services in (edition(1), edition(2), {}, edition(0), {}, edition(3)):
        reload_by_command(gateway, services)
    wait_for_file(gateway, "terminated")
    answer = gateway.later(gateway.ask, "a")
    gateway.wait_for("a", waiting=1)
    assert list(gateway.machine.workloads()) == ["a"] and alive(first)

    kill(first)
    with open(f"/proc/{answer.result()['pid']}/environ") as environment:
        assert "EDITION=3\0" in environment.read()
    assert len(gateway.journal("started")) == 2
    gateway.machine.json("stop", "a", "--force")


def test_a_fixed_address_passes_from_a_service_to_its_renamed_self(gateway):
    port = free_port()
    service = gateway.model(arguments=["--port", port], address=f"127.0.0.1:{port}")
    gateway.start({"old": service})
    begun = hold_request(gateway, "old")
    gateway.reload({"new": service})
    answer = gateway.later(gateway.ask, "new")
    gateway.wait_for("new", waiting=1)
    gateway.open_gate("answer")
    assert (begun.result().json["name"], answer.result()["name"]) == ("old", "new")
