"""What `ps` and `logs` say of services, and to whom."""

from machine import MIB, SMALL
from processes import wait_until
from quirks import after_shell, hold_request


def test_ps_describes_each_service(gateway):
    gateway.start({"chat": gateway.model(SMALL, concurrency=1), "unused": gateway.model()})
    pid = gateway.ask("chat")["pid"]
    hold_request(gateway, "chat")
    gateway.later(gateway.post, "chat")
    entry = gateway.wait_for("chat", waiting=1)
    address = f"127.0.0.1:{gateway.journal('started')[0]['port']}"
    assert entry["replicas"] == [
        {"workload": "chat", "state": "running", "pid": pid, "address": address, "in_flight": 1}
    ]
    assert entry.items() >= {"in_flight": 1, "load": 2, "requests": 1, "wakes": 1, "starts": 1, "advice": None}.items()
    assert entry["memory_need"] > SMALL
    assert gateway.machine.ps("chat").items() >= {"service": "chat", "pid": pid, "frozen": False}.items()

    rows = [line.split() for line in gateway.machine.gpudoze("ps").stdout.splitlines()]
    assert rows[0][:2] == ["SERVICE", "STATE"]
    assert rows[1][:7] == ["chat", "running", "1", "1", "1", "1", "1"]
    assert rows[2][:3] == ["unused", "stopped", "0"]
    gateway.open_gate("answer")


def test_logs_has_both_streams_of_every_start_and_needs_no_daemon(gateway):
    machine = gateway.machine
    gateway.start({"a": after_shell("echo out; echo err >&2", gateway.model())})
    assert "no service named 'a' has been started" in machine.refusal("logs", "a")
    for _ in range(2):
        gateway.ask("a")
        machine.json("stop", "a")
    machine.stop_daemon()
    once = "out\nerr\ngpudoze: the server was ended by signal 15 (Terminated)\n"
    assert machine.gpudoze("logs", "a").stdout == 2 * once


def test_logs_follows_through_a_restart_and_an_emptied_file(gateway):
    machine = gateway.machine
    gateway.start({"a": after_shell("echo pid $$", gateway.model())})
    pid = gateway.ask("a")["pid"]
    with (machine.folder / "followed").open("wb") as output:
        machine.begin("logs", "a", "--follow", stdout=output)

    def wait_for(text):
        wait_until(lambda: text in (machine.folder / "followed").read_text(), f"'{text}' in the log")

    wait_for(f"pid {pid}\n")
    machine.json("stop", "a")
    wait_for("signal 15")
    (machine.dir / "logs/a.log").write_text("")
    wait_for(f"pid {gateway.ask('a')['pid']}\n")


def test_a_log_keeps_its_last_16_mib_even_without_a_daemon(gateway):
    machine = gateway.machine
    script = "echo first; until test -e go; do sleep 0.01; done; yes | head -c 40M; echo last; exec sleep 600"
    gateway.start({"a": {"cmd": ["sh", "-c", script], "start": "boot"}})
    log = machine.dir / "logs/a.log"
    wait_until(lambda: log.exists() and log.stat().st_size, "its start")
    machine.kill_daemon()
    (machine.folder / "go").touch()
    wait_until(lambda: log.stat().st_size > 40 * MIB + 6 and log.stat().st_blocks * 512 < 18 * MIB, "the trimming")
    text = machine.gpudoze("logs", "a").stdout
    assert 16 * MIB <= len(text) < 18 * MIB and set(text[:-5]) == set("y\n") and text.endswith("last\n")


def test_services_with_names_that_are_alike_have_logs_of_their_own(gateway):
    names = ["org/a", "org:a", "org_a", "模型一", "模型二", "7", "8", "x" * 100 + "1", "x" * 100 + "2", "llama-2"]
    idle = {"cmd": ["sh", "-c", 'echo "$0"; exec sleep 600', "${NAME}"]}
    gateway.start({"llama": idle | {"replicas": 2}} | {name: idle | {"start": "boot"} for name in names})
    for name in names:
        wait_until(lambda name=name: gateway.machine.gpudoze("logs", name).stdout == f"{name}\n", f"the log of {name}")
    assert [replica["workload"] for replica in gateway.service("llama")["replicas"]] == ["llama", "llama-3"]
    assert gateway.machine.gpudoze("logs", "llama-3").stdout == "llama\n"
