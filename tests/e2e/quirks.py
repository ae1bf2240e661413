"""Gives a model server the habits of real ones, and follows it through its life."""

import json

from processes import alive, parent, run_state, wait_until

# A process that ignores SIGTERM, in a session of its own, whose parent has gone.
DETACH = "(trap '' TERM; setsid sleep 600 & echo $! > detached)"

# The settings that put a service to sleep soon, and as deep as the key says.
SLEEPY = {
    "saved": ({"idle": "50ms"}, {}),
    "parked": ({"idle": "50ms"}, {"park_after": "50ms"}),
    "frozen": ({"idle": "50ms", "freeze_after": "300ms"}, {"park_after": "50ms"}),
}


def after_shell(script, service):
    """The service, but with a shell's script run first, in the same process and in the machine's folder."""
    return service | {"cmd": ["sh", "-c", f'{script}\nexec "$@"', "sh", *service["cmd"]]}


def after_python(code, service):
    """The same with Python, which shares the server's globals."""
    python, *arguments = service["cmd"]
    code = f"import os, signal, sys, threading, time\n{code}\ndel sys.argv[0]\nexec(open(sys.argv[0]).read())"
    return service | {"cmd": [python, "-c", code, *arguments]}


def stubborn(service):
    """It answers SIGTERM only by making the file `terminated`."""
    return after_python("signal.signal(signal.SIGTERM, lambda *_: open('terminated', 'w').close())", service)


def wait_for_file(gateway, name):
    wait_until((gateway.machine.folder / name).exists, f"the file {name}")


def detached(gateway):
    return int((gateway.machine.folder / "detached").read_text())


def hold_request(gateway, name, gate="answer"):
    """Returns the future answer to a request that has reached its server, and stays there until the gate opens."""
    count = len(gateway.journal("request", name))
    answer = gateway.later(gateway.post, name, gate=gate)
    gateway.wait_for_journal("request", name, count + 1)
    return answer


def begin_stream(gateway, name, gate="stream"):
    """Returns a function that lets the stream go on after its first event, and checks that it is whole."""
    connection = gateway.connect()
    connection.request("POST", "/v1/completions", json.dumps({"model": name, "stream": True, "gate_after": gate}))
    response = connection.getresponse()
    assert b'"index": 0' in response.readline()

    def finish():
        gateway.open_gate(gate)
        assert response.read().endswith(b"data: [DONE]\n\n")
        connection.close()

    return finish


def keeper_of(gateway, name):
    return parent(gateway.service(name)["replicas"][0]["pid"])


def wait_until_frozen(gateway, name):
    """Returns its processes."""
    server = gateway.wait_for(name, state="frozen")["replicas"][0]["pid"]
    pids = [server, *gateway.machine.ps(name)["pids"]]
    wait_until(lambda: {run_state(pid) for pid in pids} == {"T"}, f"{name}'s processes to stop")
    return pids


def wait_until_dead(*pids):
    wait_until(lambda: not any(map(alive, pids)), f"processes {pids} to end")
