"""Services that do not fit on the card together."""

import json

from crowd import crowd, results
from machine import BIG, MIB, SLOW_LINK
from processes import PATIENCE, alive, wait_until
from quirks import after_python, after_shell, hold_request

# The test ends a turn by making its holder idle, and no clock does.
PATIENT = {"max_wait": "1h"}
IMPATIENT = {"max_wait": "200ms"}

# Uses the GPU, and takes no time.
LIGHT = {"gpu": "add a 1 0 65536"}


def start(gateway, names, settings=None, **keys):
    """Returns their PIDs. The last is on the GPU."""
    gateway.start({name: gateway.model(BIG, **keys) for name in names}, **settings or {})
    return {name: gateway.ask(name, **LIGHT)["pid"] for name in names}


def swaps(machine):
    return sum(workload["suspends"] for workload in machine.workloads().values())


def unmovable(gateway, **keys):
    return gateway.model(BIG, ["--do", "rdma a"], **keys)


def half_movable(gateway, **keys):
    crumbs = [word for i in range(40) for word in ("--do", f"alloc c{i} plain 1M", "--do", f"fill c{i} seed {i}")]
    return gateway.model(40 * MIB, crumbs, may_stop=True, **keys)


def wait_for_delay(gateway, name, cause):
    gateway.wait_for(name, delay=lambda delay: cause in (delay or ""))


def test_three_models_share_a_card_that_holds_one(gateway):
    gateway.start({name: gateway.model(BIG) for name in "abc"})
    pids = {name: gateway.ask(name)["pid"] for name in "abc"}
    for name in "abcabc":
        answer = gateway.post(name)
        assert (answer.status, answer.json["pid"]) == (200, pids[name])
        assert answer.headers["X-Gpudoze-Woke-From"] == "parked"
        assert float(answer.headers["X-Gpudoze-Wake-Ms"]) > 0
    assert len(gateway.journal("started")) == 3


def test_interleaved_requests_are_served_by_model(gateway, machine):
    pids = start(gateway, "abc", **PATIENT)
    before = swaps(machine)
    names = "abc" * 15
    futures = [gateway.later(gateway.ask, name, gate="go", **LIGHT) for name in names]
    wait_until(lambda: sum(gateway.service(name)["load"] for name in "abc") == len(names), "all to arrive")
    gateway.open_gate("go")
    assert [answer["pid"] for answer in results(futures)] == [pids[name] for name in names]
    assert swaps(machine) - before <= 6
    assert len(gateway.journal("request")) == len(pids) + len(names)
    for name in pids:
        gateway.ask(name, gpu="verify")


def test_continuous_traffic_starves_nobody(gateway):
    start(gateway, "abc", **IMPATIENT)
    with crowd(gateway, "a", 4, delay=0.01, **LIGHT) as first, crowd(gateway, "b", 4, delay=0.01, **LIGHT) as second:
        for clients in (first, second):
            clients.wait_for_answers(8)
        gateway.ask("c", gpu="verify")
        for clients in (first, second):
            clients.wait_for_answers()
    for name in "ab":
        gateway.ask(name, gpu="verify")


def test_a_run_of_requests_is_not_split_by_a_newcomer(gateway, machine):
    start(gateway, ["chat", "images"], concurrency=1, **PATIENT)
    run = [gateway.later(gateway.ask, "images", gate="go", **LIGHT) for _ in range(10)]
    gateway.wait_for("images", waiting=9, in_flight=1)
    run.append(gateway.later(gateway.ask, "chat"))
    wait_for_delay(gateway, "chat", "for its turn")
    run.append(gateway.later(gateway.ask, "images", **LIGHT))
    gateway.wait_for("images", waiting=10)
    gateway.open_gate("go")
    results(run)
    assert [entry["name"] for entry in gateway.journal("request")[2:]] == ["images"] * 11 + ["chat"]
    assert machine.ps("images")["suspends"] == 1


def test_a_long_stream_pauses_and_goes_on_whole_on_the_same_connection(gateway):
    start(gateway, "ba", **IMPATIENT)
    connection = gateway.connect()
    asked = {"model": "a", "stream": True, "events": 20, "gate_after": "on"}
    connection.request("POST", "/v1/chat/completions", json.dumps(asked))
    stream = connection.getresponse()
    first = stream.readline()

    gateway.ask("b")
    paused = gateway.service("a")
    assert (paused["state"], paused["in_flight"]) == ("parked", 1)
    gateway.open_gate("on")
    *events, last = [event.removeprefix(b"data: ") for event in (first + stream.read()).strip().split(b"\n\n")]
    connection.close()
    assert ([json.loads(event)["index"] for event in events], last) == (list(range(20)), b"[DONE]")
    assert len(gateway.journal("request", "a")) == 2
    gateway.ask("a", gpu="verify")


def test_a_request_for_the_victim_of_an_eviction_waits_and_hangs_nothing(gateway, machine):
    services = {name: gateway.model(BIG, **PATIENT) for name in "ab"}
    machine.start_daemon(link=SLOW_LINK, **gateway.settings(services))
    pid = gateway.ask("a", **LIGHT)["pid"]
    with machine.until_copying("to_host"):
        newcomer = gateway.later(gateway.ask, "b", **LIGHT)
    late = gateway.post("a", **LIGHT)
    assert (late.status, late.json["pid"]) == (200, pid)
    assert "X-Gpudoze-Wake-Ms" in late.headers
    newcomer.result(PATIENCE)
    assert [entry["name"] for entry in gateway.journal("request")] == ["a", "b", "a"]


def test_the_age_of_the_oldest_waiter_is_exported(gateway):
    start(gateway, "ba", **PATIENT)
    held = gateway.later(gateway.ask, "a", gate="go")
    gateway.wait_for("a", in_flight=1)
    waiting = gateway.later(gateway.ask, "b")
    series = 'gpudoze_oldest_wait_seconds{service="b"}'
    age = wait_until(lambda: gateway.metric(series), "the wait to show")
    assert gateway.metric(series) > age
    gateway.open_gate("go")
    results([held, waiting])
    assert gateway.metric(series) == 0


def test_min_stay_keeps_an_idle_service_on_the_gpu(gateway, machine):
    gateway.start({"a": gateway.model(BIG, min_stay="1h"), "b": gateway.model(BIG, max_wait="1ms")})
    gateway.ask("a")
    waiting = gateway.later(gateway.ask, "b")
    wait_for_delay(gateway, "b", "for its turn")
    gateway.ask("a")
    assert (waiting.done(), swaps(machine)) == (False, 0)
    gateway.reload({name: gateway.model(BIG) for name in "ab"})
    waiting.result(PATIENCE)


def test_the_next_model_gets_memory_only_when_it_is_really_free(gateway, machine):
    gateway.start({"small": gateway.model(40 * MIB), "big": gateway.model(96 * MIB)})
    gateway.ask("big")
    gateway.ask("small")
    machine.suspend("big")
    outsider = machine.outside().hold(40 * MIB)
    waiting = gateway.later(gateway.ask, "big")
    resume = machine.begin("resume", "big")
    wait_for_delay(gateway, "big", "programs outside gpudoze")
    # Evicting it would not be enough, so it is left to serve.
    assert "X-Gpudoze-Woke-From" not in gateway.post("small").headers
    assert not waiting.done()
    outsider.do("verify", "free a")
    waiting.result(PATIENCE)
    assert machine.collect(resume).returncode == 0
    gateway.ask("small")


def test_a_job_and_services_of_its_priority_take_turns(gateway, machine):
    start(gateway, "ab", {"turn": "300ms"}, **IMPATIENT)
    job = machine.run("job", "--priority", "service").hold(BIG)
    job.do("load 1")
    with crowd(gateway, "a", 2, delay=0.01, **LIGHT) as clients:
        clients.wait_for_answers()
        job.wait_for_progress()
        gateway.ask("b", gpu="verify")
        clients.wait_for_answers()
    job.do("end-load", "verify")
    gateway.ask("a", gpu="verify")


def test_a_service_does_not_sit_out_the_turn_of_a_job(gateway, machine):
    start(gateway, "a", {"turn": "1h"}, **IMPATIENT)
    job = machine.run("job", "--priority", "service").hold(BIG)
    job.do("load 1")
    gateway.ask("a", gpu="verify")
    job.wait_for_progress()
    job.do("end-load", "verify")


def test_a_dedicated_gpu_releases_a_service_whose_memory_cannot_be_parked(gateway):
    gateway.start({"a": half_movable(gateway), "b": gateway.model(96 * MIB)}, dedicated="all")
    pid = gateway.ask("a")["pid"]
    gateway.ask("b")
    answer = gateway.post("a", gpu="verify")
    assert (answer.status, answer.json["pid"], answer.headers["X-Gpudoze-Woke-From"]) == (200, pid, "released")
    gateway.ask("b", gpu="verify")


def test_a_service_that_cannot_be_suspended_keeps_its_memory(gateway, machine):
    gateway.start({"a": unmovable(gateway), "b": gateway.model(BIG, max_wait="1ms")})
    pid = gateway.ask("a")["pid"]
    waiting = gateway.later(gateway.ask, "b")
    wait_for_delay(gateway, "b", "cannot give up")
    assert gateway.ask("a")["pid"] == pid
    assert not waiting.done()
    assert machine.gpudoze("stop", "a").returncode == 0
    waiting.result(PATIENCE)


def test_with_may_stop_it_finishes_its_requests_and_is_stopped_to_make_room(gateway):
    gateway.start({"a": unmovable(gateway, may_stop=True), "b": gateway.model(BIG, max_wait="1ms")})
    held = gateway.later(gateway.ask, "a", gate="go")
    gateway.wait_for("a", in_flight=1)
    waiting = gateway.later(gateway.ask, "b")
    gateway.wait_for("a", state="stopping")
    wait_for_delay(gateway, "b", "for its turn")
    gateway.open_gate("go")
    first, _ = results([held, waiting])
    wait_until(lambda: not alive(first["pid"]), "the server to end")
    assert gateway.ask("a")["pid"] != first["pid"]
    assert gateway.service("a")["last_failure"] is None


def test_one_that_is_stopped_to_make_room_gets_the_memory_to_finish_its_requests(gateway):
    gateway.start({"a": unmovable(gateway, may_stop=True, grace="1h"), "b": gateway.model(BIG, max_wait="1ms")})
    held = gateway.later(gateway.ask, "a", gate="go", gpu="alloc more plain 8M")
    gateway.wait_for("a", in_flight=1)
    waiting = gateway.later(gateway.ask, "b")
    gateway.wait_for("a", state="stopping")
    gateway.open_gate("go")
    results([held, waiting])


def test_one_that_is_stopped_while_parked_is_not_waited_for_once_it_calls_cuda(gateway):
    tidy = "signal.signal(signal.SIGTERM, lambda *_: (gpu.do('verify'), os._exit(0)))"
    sleeper = after_python(tidy, half_movable(gateway, idle="20ms", stop_timeout="1h"))
    gateway.start({"a": sleeper, "b": gateway.model(96 * MIB)}, park_after="20ms")
    gateway.ask("a")
    gateway.wait_for("a", state="parked")
    gateway.ask("b")
    gateway.wait_for("a", state="stopped", last_failure=None)


def test_one_that_was_parked_in_the_middle_of_an_answer_is_not_stopped_before_its_end(gateway):
    others = {"b": gateway.model(48 * MIB, max_wait="1ms"), "c": gateway.model(96 * MIB, max_wait="1ms")}
    gateway.start(others | {"a": half_movable(gateway)})
    held = hold_request(gateway, "a")
    gateway.ask("b")
    gateway.wait_for("a", state="parked")
    waiting = gateway.later(gateway.ask, "c")
    wait_for_delay(gateway, "c", "is waiting for")
    gateway.open_gate("answer")
    assert held.result().status == 200
    waiting.result(PATIENCE)


def test_with_may_stop_it_is_stopped_when_others_would_be_parked(gateway):
    gateway.start({"a": unmovable(gateway, may_stop=True, idle="10ms")}, park_after="100ms")
    pid = gateway.ask("a")["pid"]
    gateway.wait_for("a", state="stopped")
    assert gateway.ask("a")["pid"] != pid


def test_with_may_stop_one_that_uses_the_gpu_without_gpudoze_is_stopped_for_a_waiter(gateway):
    unseen = after_shell("unset GPUDOZE_WORKLOAD", gateway.model(BIG, may_stop=True))
    gateway.start({"kept": gateway.model(), "unseen": unseen, "a": gateway.model(BIG)})
    kept = gateway.ask("kept")["pid"]
    gateway.ask("unseen")
    gateway.ask("a")
    gateway.wait_for("unseen", state="stopped", last_failure=None)
    assert gateway.ask("kept")["pid"] == kept


def test_a_service_that_can_be_parked_is_not_stopped(gateway):
    pids = start(gateway, "ab", may_stop=True)
    assert {name: gateway.ask(name)["pid"] for name in pids} == pids


def test_two_that_must_be_stopped_alternate_under_load_and_lose_no_request(gateway):
    gateway.start({name: unmovable(gateway, may_stop=True, **IMPATIENT) for name in "ab"})
    with crowd(gateway, "a", 3, delay=0.01, **LIGHT) as first, crowd(gateway, "b", 3, delay=0.01, **LIGHT) as second:
        for clients in (first, second):
            clients.wait_until(lambda clients=clients: len(clients.pids()) >= 2, "a second start")
    assert len(gateway.journal("request")) == len(first.answers) + len(second.answers)
    assert [gateway.service(name)["last_failure"] for name in "ab"] == [None, None]
