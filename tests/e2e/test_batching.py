"""Requests that become one, and the answer that becomes theirs again."""

import json
import random
import socket
import struct
import sys
from pathlib import Path

import pytest
from list_server import REFUSED, result_text
from processes import wait_until
from serving import Answer, free_port

LIST_SERVER = Path(__file__).with_name("list_server.py")
EMBEDDINGS = "/v1/embeddings"
ODD_TEXTS = [
    "",
    " ",
    'a "quoted" ], {word}',
    "back\\slash\\",
    "line\nbreak\t",
    "é\u0301\u2028\ufeff",
    "日本語 🦀",
    "\x7f",
]


class Caller:
    """One request, whose answer is read when it is wanted."""

    def __init__(self, connection, body, path, headers):
        self.connection, self.body = connection, body
        connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body), headers or {})

    def answer(self):
        try:
            return Answer(self.connection.getresponse())
        finally:
            self.connection.close()

    def hang_up(self):
        self.connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()

    @property
    def items(self):
        given = (json.loads(self.body) if isinstance(self.body, bytes) else self.body)["input"]
        return given if isinstance(given, list) else [given]

    def own_results(self, encoding="float"):
        """The answer must have this caller's results and no others, as the server spelt them."""
        answer = self.answer()
        assert answer.status == 200, answer.body
        results = sorted((result["index"], result["of"]["input"]) for result in answer.json["data"])
        assert results == list(enumerate(self.items))
        for index, item in enumerate(self.items):
            assert result_text(item, index, encoding).encode() in answer.body
        return answer


class Batcher:
    """A service `e` with batching. Until `load` is called it is still starting, so the test decides what waits."""

    def __init__(self, gateway):
        self.gateway = gateway

    def services(self, batch=None, arguments=(), **keys):
        cmd = [sys.executable, LIST_SERVER, "--port", "${PORT}", "--name", "${NAME}", "--load-gate", "load"]
        cmd += ["--folder", self.gateway.machine.folder, *arguments]
        batch = batch is not False and {"max_wait": "1ms"} | (batch or {})
        return {"e": {"cmd": list(map(str, cmd)), "ready": "/health", "batch": batch} | keys}

    def start(self, batch=None, others=None, **keys):
        self.gateway.start(self.services(batch, **keys), **others or {})
        self.key = {"X-Api-Key": others["api_keys"][0]} if "api_keys" in (others or {}) else {}

    def load(self):
        self.gateway.open_gate("load")

    def count(self, key):
        return self.gateway.get("/services/e", headers=self.key).json[key]

    def wait_for(self, **wanted):
        wait_until(lambda: all(self.count(key) == value for key, value in wanted.items()), str(wanted))

    def send(self, body, path=EMBEDDINGS, headers=None, port=None):
        return Caller(self.gateway.connect(port), body, path, headers)

    def add_body(self, body, **options):
        """Returns once the gateway has the request, so that requests keep their order. None may end meanwhile."""
        before = self.count("load")
        caller = self.send(body, **options)
        self.wait_for(load=before + 1)
        return caller

    def add(self, items, headers=None, **parameters):
        return self.add_body({"model": "e", "input": items, **parameters}, headers=headers)

    def requests(self):
        return self.gateway.journal("request")

    def lists(self):
        """What the server has been sent. It may note them in any order."""
        return sorted((request["items"] for request in self.requests()), key=json.dumps)


@pytest.fixture
def batcher(gateway):
    return Batcher(gateway)


# What merges.


def test_requests_gather_while_the_service_starts(batcher, gateway):
    batcher.start()
    callers = [batcher.add("a"), batcher.add(["b", "c"]), batcher.add(["d"])]
    batcher.load()
    for caller in callers:
        assert "X-Gpudoze-Wake-Ms" in caller.own_results().headers
    assert batcher.lists() == [["a", "b", "c", "d"]]
    for name, count in {"batches": 1, "batched_requests": 3, "successes": 3}.items():
        assert gateway.metric(f'gpudoze_{name}_total{{service="e"}}') == count


def test_only_requests_with_equal_parameters_merge(batcher):
    batcher.start()
    callers = [
        batcher.add("a1"),
        batcher.add("b1", dimensions=64, user="u"),
        batcher.add("c", dimensions=65, user="u"),
        batcher.add("d", dimensions="64", user="u"),
        batcher.add("e1", extra={"x": [1], "y": None}),
        batcher.add("f", extra={"x": [2], "y": None}),
        batcher.add_body(b'{ "user":"\\u0075", "input":"b2",\n"dimensions":64, "model":"e"}'),
        batcher.add("e2", extra={"y": None, "x": [1]}),
        batcher.add("a2"),
        batcher.add([[1, 2]]),
    ]
    batcher.load()
    for caller in callers:
        caller.own_results()
    assert batcher.lists() == [["a1", "a2"], ["b1", "b2"], ["c"], ["d"], ["e1", "e2"], ["f"], [[1, 2]]]


def test_only_requests_with_equal_urls_and_headers_merge(batcher):
    batcher.start()
    callers = [
        batcher.add("a1", {"Authorization": "Bearer a", "User-Agent": "one", "X-Stainless-Retry-Count": "0"}),
        batcher.add("a2", {"Authorization": "Bearer a", "traceparent": "2", "Accept-Encoding": "gzip"}),
        batcher.add("b", {"Authorization": "Bearer b"}),
        batcher.add("c", {"Authorization": "Bearer a", "X-Request-Identity": "c"}),
        batcher.add("d", {"Authorization": "Bearer a", "Host": "localhost"}),
        *(
            batcher.add_body({"model": "e", "input": text}, path=f"{EMBEDDINGS}?v={text[0]}")
            for text in ("e1", "e2", "f")
        ),
        *(batcher.add_body({"input": text}, path=f"/upstream/e{EMBEDDINGS}") for text in ("g1", "g2")),
    ]
    batcher.load()
    for caller in callers:
        caller.own_results()
    assert batcher.lists() == [["a1", "a2"], ["b"], ["c"], ["d"], ["e1", "e2"], ["f"], ["g1", "g2"]]
    merged = {request["items"][0]: request for request in batcher.requests()}
    assert merged["a1"]["headers"]["Authorization"] == "Bearer a" and "Accept-Encoding" not in merged["a1"]["headers"]
    assert merged["e1"]["path"] == f"{EMBEDDINGS}?v=e"
    assert (merged["g1"]["path"], merged["g1"]["headers"]["X-Forwarded-Prefix"]) == (EMBEDDINGS, "/upstream/e")


def test_nothing_that_names_one_caller_reaches_the_server_or_the_others(batcher):
    batcher.start(others={"api_keys": ["key-a", "key-b"]})
    callers = [batcher.add(name, {"Authorization": f"Bearer key-{name}", "X-Request-Id": name}) for name in "ab"]
    batcher.load()
    assert [caller.own_results().headers["X-Request-Id"] for caller in callers] == ["none", "none"]
    (request,) = batcher.requests()
    assert "key-" not in json.dumps(request)


def test_aliases_merge_and_variants_keep_their_parameters(batcher):
    batcher.start(aliases=["ada"], model="real", strip_params=["user"], variants={"e:short": {"dimensions": 8}})
    asked = [("e", "a1"), ("e:short", "b1"), ("ada", "a2"), ("e:short", "b2")]
    callers = [batcher.add_body({"user": text, "input": text, "model": model}) for model, text in asked]
    batcher.load()
    for caller in callers:
        caller.own_results()
    assert {tuple(request["items"]): request["asked"] for request in batcher.requests()} == {
        ("a1", "a2"): {"model": "real"},
        ("b1", "b2"): {"model": "real", "dimensions": 8},
    }


def test_what_cannot_be_merged_safely_is_sent_as_it_came(batcher):
    batcher.start({"max_size": 8})
    inputs = ["[]", "[1, 2]", '["a", [1]]', "null", json.dumps(list("12345678")), '"\\ud800"', '["a",]']
    inputs += ['"a", "input": "b"', json.dumps("x" * (1 << 20))]
    bodies = [f'{{"model": "e", "input": {text}}}' for text in inputs for _ in range(2)]
    callers = [batcher.add_body(body.encode()) for body in bodies]
    batcher.load()
    assert [caller.answer().status for caller in callers] == [400 if ",]" in body else 200 for body in bodies]
    assert sorted(request["body"] for request in batcher.requests()) == sorted(bodies)


def test_requests_with_huge_parameters_go_singly(batcher):
    batcher.start()
    callers = [batcher.add(text, note="x" * 70_000) for text in "ab"]
    batcher.load()
    for caller in callers:
        caller.own_results()
    assert batcher.lists() == [["a"], ["b"]]


def test_requests_that_together_exceed_max_body_go_singly(batcher):
    batcher.start(others={"max_body": "1K"})
    callers = [batcher.add(letter * 600) for letter in "abc"]
    batcher.load()
    for caller in callers:
        caller.own_results()
    assert batcher.lists() == [caller.items for caller in callers]


# Sizes and waits.


def test_no_batch_exceeds_max_size_and_no_request_is_split(batcher):
    batcher.start({"max_size": 4})
    callers = [batcher.add(list(letters)) for letters in ("abc", "de", "f", "ghi", "jk", "l", "m")]
    batcher.load()
    for caller in callers:
        caller.own_results()
    assert list(map("".join, batcher.lists())) == ["abcf", "dejk", "ghil", "m"]


def test_a_full_batch_does_not_wait_and_a_lone_request_waits_only_for_max_wait(batcher, gateway):
    batcher.start({"max_size": 2, "max_wait": "1h", "path": EMBEDDINGS})
    batcher.load()
    for caller in [batcher.add("a"), batcher.send({"model": "e", "input": "b"})]:
        caller.own_results()
    gateway.reload(batcher.services({"max_wait": "20ms"}))
    body = b'{"input" : "c", "model":"e"}'
    batcher.send(body).own_results()
    assert batcher.lists() == [["a", "b"], ["c"]] and batcher.requests()[-1]["body"].encode() == body


def occupy(batcher):
    """Gives the server the two batches that keep it busy, until the gate `busy` is opened."""
    batcher.load()
    callers = []
    for count in (1, 2):
        callers.append(batcher.add("busy", gate="busy"))
        batcher.wait_for(in_flight=count)
    return callers


def test_a_batch_goes_on_filling_while_the_server_is_busy(batcher, gateway):
    batcher.start({"max_wait": 0})
    callers = [*occupy(batcher), batcher.add("a"), batcher.add("b"), batcher.add("c")]
    gateway.open_gate("busy")
    for caller in callers:
        caller.own_results()
    assert batcher.lists() == [["a", "b", "c"], ["busy"], ["busy"]]


def test_full_batches_do_not_starve_a_request_of_a_rare_kind(batcher):
    batcher.start({"max_size": 2, "max_wait": 0})
    waiting = occupy(batcher)
    rare = batcher.add("rare", dimensions=8)
    waiting += [batcher.add("a", gate="busy"), batcher.send({"model": "e", "input": "b", "gate": "busy"})]
    rare.own_results()


# Results.


@pytest.mark.parametrize("asked", [{}, {"encoding_format": "base64", "shuffle": True, "chunked": True}], ids=str)
def test_inputs_and_results_pass_byte_for_byte(batcher, asked):
    batcher.start()
    spelt = [json.dumps(text, ensure_ascii=only_ascii) for text in ODD_TEXTS for only_ascii in (False, True)]
    spelt += ['[ "\\/" ,\n"\\u00E9" ]', json.dumps(ODD_TEXTS), "[[1, 2],[ 3 ]]", "[[9007199254740993]]", "[[]]"]
    rest = json.dumps({"model": "e", **asked})[1:]
    callers = [batcher.add_body(f'{{"input": {text}, {rest}'.encode()) for text in spelt]
    batcher.load()
    for caller in callers:
        results = caller.own_results(asked.get("encoding_format")).json["data"]
        assert [result["index"] for result in results] == list(range(len(results)))
    assert list(map(len, batcher.lists())) == [26, 4]
    sent = "".join(request["body"] for request in batcher.requests())
    assert all((text[1:-1] if text[0] == "[" else text) in sent for text in spelt)


def test_usage_is_divided_by_length_and_sums_exactly(batcher, gateway):
    batcher.start()
    callers = [batcher.add(items) for items in ("a", ["bb", "c" * 40], "d" * 1000, "", "e" * 7)]
    batcher.load()
    usages = [caller.own_results().json["usage"] for caller in callers]
    (used,) = gateway.journal("used")
    shares = [usage["prompt_tokens"] for usage in usages]
    assert sum(shares) == used["tokens"] == gateway.metric('gpudoze_tokens_total{service="e",kind="input"}')
    assert shares == [usage["total_tokens"] for usage in usages] and shares[0] < shares[4] < shares[1] < shares[2]
    assert sum(usage["details"]["cached"] for usage in usages) == 6


def test_another_api_may_answer_with_a_bare_list(batcher):
    port = free_port()
    batcher.start({"path": "/embed", "input": "inputs", "output": "."}, listen=port)
    lists = [["a"], ["b", "c"], [{"text": "d"}], [{"text": "e"}]]
    callers = [batcher.add_body({"inputs": items}, path="/embed", port=port) for items in lists]
    unbatched = [batcher.add_body({"inputs": "f"}, path="/embed", port=port), batcher.add("g"), batcher.add("h")]
    batcher.load()
    assert [caller.answer().json for caller in callers] == [[[item] for item in items] for items in lists]
    assert [caller.answer().status for caller in unbatched] == [200] * 3
    assert batcher.lists() == [["a", "b", "c"], ["f"], ["g"], ["h"], [{"text": "d"}, {"text": "e"}]]


def test_a_rerankers_results_keep_their_rank(batcher):
    batcher.start({"path": "/rerank", "input": "documents", "output": "results"})
    lists = [["a", "aaaaa", "aaa"], ["bb", "bbbb"]]
    callers = [batcher.add_body({"model": "e", "query": "q", "documents": items}, path="/rerank") for items in lists]
    batcher.load()
    ranks = [[(result["index"], result["score"]) for result in caller.answer().json["results"]] for caller in callers]
    assert ranks == [[(1, 5), (2, 3), (0, 1)], [(1, 4), (0, 2)]] and len(batcher.requests()) == 1


# Failures.


def test_a_bad_input_fails_only_its_own_request(batcher):
    batcher.start()
    groups = {word: [batcher.add(items, user=word) for items in ("a", ["b", word], ["c", "d"])] for word in REFUSED}
    batcher.load()
    for word, (first, bad, last) in groups.items():
        first.own_results()
        last.own_results()
        answer = bad.answer()
        assert (answer.status, answer.error) == (REFUSED[word], "refused 2")
    assert len(batcher.requests()) == 4 * len(REFUSED)


def test_the_wrong_number_of_results_is_never_divided(batcher):
    batcher.start()
    callers = [batcher.add(text, miscount=miscount) for miscount in (-3, -1, 1) for text in "abc"]
    batcher.load()
    for caller in callers:
        caller.own_results()
    assert sorted(map(len, batcher.lists())) == [1] * 9 + [3] * 3


def test_an_overloaded_server_is_not_sent_each_request_again(batcher):
    batcher.start()
    callers = [batcher.add(text, status=status) for status in (429, 503) for text in "ab"]
    batcher.load()
    answers = [caller.answer() for caller in callers]
    assert [(answer.status, answer.headers["Retry-After"]) for answer in answers] == [(429, "7")] * 2 + [
        (503, None)
    ] * 2
    assert batcher.lists() == [["a", "b"]] * 2


def test_a_crash_fails_the_batch_and_nothing_is_sent_twice(batcher, gateway):
    batcher.start()
    callers = [batcher.add("a"), batcher.add("crash")]
    batcher.load()
    for answer in map(Caller.answer, callers):
        assert answer.status == 502 and "without an answer" in answer.error
    gateway.wait_for("e", starts=2)
    batcher.send({"model": "e", "input": "b"}).own_results()
    assert batcher.lists() == [["a", "crash"], ["b"]]


def test_every_part_of_a_batch_times_out(batcher, gateway):
    batcher.start({"max_size": 2, "max_wait": "1h"}, response_timeout="100ms")
    callers = [batcher.add(text, gate="never") for text in "ab"]
    batcher.load()
    assert [caller.answer().status for caller in callers] == [504, 504]
    gateway.wait_for_journal("hung up")
    gateway.reload(batcher.services({"max_wait": "1h"}, queue_timeout="100ms"))
    callers = [batcher.send({"model": "e", "input": text}) for text in "cd"]
    assert [caller.answer().status for caller in callers] == [503, 503]
    assert batcher.count("load") == 0 and batcher.lists() == [["a", "b"]]


def test_a_failed_start_is_reported_to_every_part(batcher, gateway):
    script = "until [ -e gate-fail ]; do sleep 0.01; done; echo no weights; exit 1 # ${PORT}"
    batcher.start(cmd=["sh", "-c", script])
    callers = [batcher.add(text) for text in "abc"]
    gateway.open_gate("fail")
    for answer in map(Caller.answer, callers):
        assert answer.status == 502 and "no weights" in answer.error


def test_a_caller_that_hangs_up_early_leaves_its_batch(batcher):
    batcher.start({"max_size": 4})
    first, second, third, alone = batcher.add("a"), batcher.add("b"), batcher.add(["c", "d"]), batcher.add("e", user="")
    for caller in (first, third, alone):
        caller.hang_up()
    batcher.wait_for(waiting=1)
    last = batcher.add(["f", "g", "h"])
    batcher.load()
    second.own_results()
    last.own_results()
    assert batcher.lists() == [["b", "f", "g", "h"]]


@pytest.mark.parametrize("word", ["fine", "bad"])
def test_a_caller_that_hangs_up_late_does_not_disturb_the_others(batcher, gateway, word):
    batcher.start()
    callers = [batcher.add(items, gate="answer") for items in (["a", word], "b", "c", ["d", "e"])]
    batcher.load()
    gateway.wait_for_journal("request")
    for caller in callers[::2]:
        caller.hang_up()
    batcher.wait_for(in_flight=2)
    gateway.open_gate("answer")
    for caller in callers[1::2]:
        caller.own_results()
    assert batcher.lists()[1:] == ([["b"], ["d", "e"]] if word == "bad" else [])


def test_the_server_is_hung_up_on_when_the_last_caller_has_gone(batcher, gateway):
    batcher.start()
    callers = [batcher.add(text, gate="never") for text in "ab"]
    batcher.load()
    gateway.wait_for_journal("request")
    for caller in callers:
        caller.hang_up()
    gateway.wait_for_journal("hung up")
    assert [replica["in_flight"] for replica in batcher.count("replicas")] == [0]


# Reloads.


@pytest.mark.parametrize("batch", [{"max_size": 2}, False], ids=str)
def test_a_reload_that_lowers_max_size_holds_for_what_has_gathered(batcher, gateway, batch):
    batcher.start()
    callers = [batcher.add(text) for text in "abc"]
    gateway.reload(batcher.services(batch))
    batcher.load()
    for caller in callers:
        caller.own_results()
    assert batcher.lists() == [["a"], ["b"], ["c"]]


def test_batches_outlive_a_reload_that_restarts_their_service(batcher, gateway):
    batcher.start()
    sent = [batcher.add(text, gate="answer") for text in "ab"]
    batcher.load()
    gateway.wait_for_journal("request")
    gateway.reload(batcher.services({"output": "data", "max_size": 3}, env={"CHANGED": "yes"}))
    held = [batcher.add(text) for text in "cd"]
    gateway.open_gate("answer")
    for caller in sent + held:
        caller.own_results()
    assert batcher.lists() == [["a", "b"], ["c", "d"]] and batcher.count("starts") == 2


def test_a_reload_that_removes_the_service_answers_every_part(batcher, gateway):
    batcher.start({"max_wait": "1h", "max_size": 3})
    sent = [batcher.add(text, gate="answer") for text in "abc"]
    held = [batcher.add(text) for text in "de"]
    batcher.load()
    gateway.wait_for_journal("request")
    gateway.reload({"other": gateway.model()})
    assert [caller.answer().status for caller in held] == [503, 503]
    gateway.open_gate("answer")
    for caller in sent:
        caller.own_results()


# All at once.


def test_random_traffic_gets_its_own_results(batcher, gateway):
    largest, clients, each = 8, 16, 30
    batcher.start({"max_size": largest}, replicas=2, concurrency=3)
    batcher.load()

    def client(seed):
        rng = random.Random(seed)
        for turn in range(each):
            texts = [f"{seed}.{turn}.{i} {rng.choice(ODD_TEXTS)}" for i in range(rng.choice([1, 1, 1, 2, 3, 7]))]
            items = rng.choice([texts, texts, texts[0], [[seed, turn, i] for i in range(len(texts))]])
            asked = rng.choice([{}, {"shuffle": True, "chunked": True}, {"delay": 0.003}])
            fate = rng.choices(["served", "hangs up", *REFUSED], [85, 9, 2, 2, 2])[0]
            caller = batcher.send({"model": "e", "input": [*texts, fate] if fate in REFUSED else items, **asked})
            if fate == "served":
                caller.own_results()
            elif fate == "hangs up":
                caller.hang_up()
            else:
                assert caller.answer().status == REFUSED[fate]

    for future in [gateway.later(client, seed) for seed in range(clients)]:
        future.result()
    batcher.wait_for(load=0)
    assert max(map(len, batcher.lists())) <= largest
    assert gateway.metric('gpudoze_batches_total{service="e"}') > 0
    accepted = [items for items in batcher.lists() if not any(word in items for word in REFUSED)]
    inputs = [json.dumps(item) for items in accepted for item in items]
    assert len(inputs) == len(set(inputs))
