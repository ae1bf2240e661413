"""What /metrics says."""

import re

from stage import EVENTS, answer, chunk, get, post

JSON = "Content-Type: application/json"
SAMPLE = re.compile(r'gpudoze_(\w+)\{service="((?:[^"\\]|\\["\\])*)"(?:,\w+="([^"]*)")?\} (\S+)')


def samples(stage, service="a"):
    """By metric, or by metric and the value of its other label. Every line must be well formed."""
    got, found, declared = stage.ask(get("/metrics")), {}, []
    assert got["Content-Type"].startswith("text/plain; version=0.0.4")
    for line in got.body.decode().splitlines():
        if line.startswith("#"):
            declared += re.findall(r"^# TYPE gpudoze_(\w+) (?:counter|gauge|histogram)$", line)
            continue
        if "{service=" not in line:
            continue
        metric, name, label, value = SAMPLE.fullmatch(line).groups()
        assert re.sub("_(bucket|sum|count)$", "", metric) == declared[-1]
        if re.sub(r"\\(.)", r"\1", name) == service:
            found[(metric, label) if label else metric] = float(value)
    assert len(declared) == len(set(declared))
    return found


def test_a_service_that_was_never_used_has_its_series_at_zero(stage):
    stage.start_all({'q"uo\\te': {}}, ready=False)
    found = samples(stage, 'q"uo\\te')
    assert {("requests_total", "200"), "successes_total", "starts_total", ("replicas", "parked")} <= found.keys()
    assert set(found.values()) == {0}


def test_requests_are_counted_while_they_wait_and_when_they_end(stage):
    stage.start({"concurrency": 1}, ready=False)
    clients = [stage.client(get()) for _ in range(3)]
    waited = stage.gateway.wait_for("a", waiting=3, oldest_wait_seconds=lambda seconds: seconds > 0.03)
    found = samples(stage)
    assert (found["requests_waiting"], found["requests_in_flight"], found["replicas", "starting"]) == (3, 0, 1)
    assert found["oldest_wait_seconds"] >= waited["oldest_wait_seconds"]
    stage.listen()
    stage.gateway.wait_for("a", waiting=2)
    assert samples(stage)["requests_in_flight"] == 1
    for status in ("200 OK", "201 Created", "500 Oops"):
        stage.serve(answer(status=status))
    assert sorted(client.receive().status for client in clients) == [200, 201, 500]
    stage.forwarded(get("/upstream/a/metrics"))

    found = samples(stage)
    assert [found["requests_total", code] for code in ("200", "201", "500")] == [1, 1, 1]
    assert (found["successes_total"], found["starts_total"], found["failures_total"]) == (2, 1, 0)
    assert (found["requests_waiting"], found["requests_in_flight"], found["oldest_wait_seconds"]) == (0, 0, 0)
    assert (found["replicas", "starting"], found["replicas", "running"]) == (0, 1)
    for histogram, count in (("first_byte_seconds", 3), ("request_seconds", 3), ("wake_seconds", 1)):
        buckets = [value for key, value in found.items() if key[0] == f"{histogram}_bucket"]
        assert buckets == sorted(buckets) and (buckets[0], buckets[-1]) == (0, count)
        assert found[f"{histogram}_count"] == count
        assert found[f"{histogram}_sum"] > 0.03
    assert found["request_seconds_sum"] >= found["first_byte_seconds_sum"] >= found["wake_seconds_sum"]


def test_tokens_are_counted_from_whole_answers_and_from_streams(stage):
    stage.start()
    anthropic = [
        b'data: {"usage":{"input_tokens":200,"output_tokens":1}}\n\n',
        b'data: {"usage":{"output_tokens":40}}\n\n',
    ]
    for reply in (
        answer({"text": '"prompt_tokens": 999', "usage": {"prompt_tokens": 1, "completion_tokens": 2}}, JSON),
        EVENTS + b"".join(map(chunk, [*anthropic, b""])),
        answer({"timings": {"prompt_n": 5000, "predicted_n": 600}}, JSON),
        answer({"usage": {"prompt_tokens": 999}}, JSON, status="400 Bad Request"),
    ):
        seen, _ = stage.exchange(post({"model": "a"}, "Accept-Encoding: gzip"), reply)
        assert seen["Accept-Encoding"] is None
    stage.exchange(post({"model": "a"}, path="/v1/messages/count_tokens"), answer({"input_tokens": 999}, JSON))
    found = samples(stage)
    assert (found["tokens_total", "input"], found["tokens_total", "output"]) == (5201, 642)


def test_a_client_that_leaves_at_the_last_event_has_had_its_answer(stage):
    stage.start()
    client, server = stage.begin(post({"model": "a", "stream": True}))
    server.send(EVENTS + chunk(b"data: [DONE]\n\n"))
    assert client.head() and client.chunk()
    client.close()
    assert server.rest() == b""
    assert (samples(stage)["successes_total"], stage.counted(499)) == (1, None)
