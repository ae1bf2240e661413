"""Which service a request reaches, what is changed on the way, and what the gateway tells of its services."""

import json

from serving import free_port
from stage import answer, get, post

BY_JSON = """/v1/chat/completions /v1/completions /v1/responses /v1/embeddings /v1/messages /v1/messages/count_tokens
/v1/rerank /v1/reranking /v1/audio/speech /v1/audio/voices /v1/images/generations /rerank /reranking /infill /completion
/sdapi/v1/txt2img /sdapi/v1/img2img /audioapi/v1/tasks/run"""
FORM = b"--x\r\nContent-Disposition: form-data; name=model\r\n\r\n%s\r\n--x--\r\n"


def test_the_model_is_found_in_json_in_a_form_or_in_the_query(stage):
    stage.start_all({"a": {}, "b": {}})
    for name in "ab":
        for path in BY_JSON.split():
            seen = stage.forwarded(post({"model": name}, path=path), name=name)
            assert (seen.target, seen.json) == (path, {"model": name})
        for path in ("/v1/audio/transcriptions", "/v1/images/edits"):
            form = FORM % name.encode()
            seen = stage.forwarded(post(form, "Content-Type: multipart/form-data; boundary=x", path=path), name=name)
            assert (seen.target, seen.body) == (path, form)
        for path in ("/props", "/v1/audio/voices", "/sdapi/v1/loras"):
            target = f"{path}?supermodel=1&model={name}&x"
            assert stage.forwarded(get(target), name=name).target == target
        assert stage.forwarded(post({"model": name}, path="/v/messages?beta"), name=name).target == "/messages?beta"
    assert stage.forwarded(post({"model": "a"}, path="/x?model=b")).target == "/x?model=b"
    assert stage.forwarded(post(b"\0any bytes", path="/x?model=b"), name="b").body == b"\0any bytes"


def test_only_the_name_changes_in_a_body_that_is_renamed(stage):
    stage.start_all({"a": {"aliases": ["gpt-4o"]}, "b": {"model": 'org/"é" 1'}})
    body = '\n{ "x": {"model": "b"},\t"n": 1.000000000000000000001e5, "m\\u006fdel" : "%s" , "s": "\\ud83d" }\n'
    for asked, name, sent in [(r"\u0061", "a", r"\u0061"), ("gpt-4o", "a", "a"), ("b", "b", r"org/\"é\" 1")]:
        assert stage.forwarded(post((body % asked).encode()), name=name).body.decode() == body % sent


def test_a_name_in_the_query_is_renamed_too(stage):
    stage.start_all({"a": {"aliases": ["the alias"]}, "b": {"model": "org/é&1"}})
    assert stage.forwarded(get("/props?x=1&model=the+ali%61s&y")).target == "/props?x=1&model=a&y"
    assert stage.forwarded(get("/v/props?model=b"), name="b").target == "/props?model=org%2F%C3%A9%261"


def test_params_are_stripped_and_set_and_a_variant_has_its_own(stage):
    params = {"strip_params": ["top_k"], "set_params": {"temperature": 0.7, "stop": ["\n"]}}
    stage.start(params | {"variants": {"a:cold": {"temperature": 0, "seed": 1}}})
    asked = {"top_k": 5, "temperature": 2, "messages": [{"top_k": 1}]}
    common = {"model": "a", "messages": [{"top_k": 1}], "stop": ["\n"]}
    for model, own in (("a", {"temperature": 0.7}), ("a:cold", {"temperature": 0, "seed": 1})):
        seen = stage.forwarded(post(asked | {"model": model}))
        assert (seen.json, seen.body.count(b"temperature")) == (common | own, 1)
    assert stage.forwarded(post({}, path="/x?model=a")).json == {"temperature": 0.7, "stop": ["\n"]}
    assert stage.forwarded(post(asked, path="/upstream/a/v1/completions")).json == asked


def test_a_request_must_name_one_known_model(stage):
    stage.start_all({"a": {"aliases": ["z"]}, "b": {}, "hidden": {"listed": False}}, ready=False)
    many = {str(index): 0 for index in range(1024)}
    for request, status, words in [
        (post({"model": "c"}), 404, "there is no model 'c': use a, b, z"),
        (post(b'{"model": "\xff\\n"}'), 400, "must be a string"),
        (post(b'{"model": "\xff"}'), 404, "there is no model '?'"),
        (post({"model": ""}), 404, "there is no model ''"),
        (get("/props?model=c"), 404, "use a, b, z"),
        (get("/upstream/c/x"), 404, "there is no model 'c': use a, b, z"),
        (get("/v1/models/c"), 404, "use a, b, z"),
        (get("/services/c"), 404, "use a, b, z"),
        (get("/props"), 404, "add ?model=NAME"),
        (post({"x": {"model": "a"}}), 400, "names no 'model'"),
        (post({"model": ["a"]}), 400, "must be a string"),
        (post(b'{"model": "a", "mode\\u006c": "b"}'), 400, "twice"),
        (get("/props?model=a&model=b"), 400, "twice"),
        (post(b""), 400, "must be a JSON object"),
        (post(b'{"model": "a"'), 400, "not valid JSON: a quote or a bracket is left open"),
        (post(b"{'model': 'a'}"), 400, "not valid JSON: check its double quotes"),
        (post(b'{"model": "a"} {"model": "b"}'), 400, "not valid JSON"),
        (post(json.dumps([0] * 2000).encode()), 400, "must be a JSON object"),
        (post(b"\x1f\x8b", "Content-Encoding: gzip"), 400, "compressed"),
        (post({"model": "a"} | many), 400, "more than 1024 keys"),
        (post({"x": 0} | many, path="/x?model=a"), 400, "more than 1024 keys"),
    ]:
        got = stage.ask(request)
        assert (got.status, got["Connection"]) == (status, None) and words in got.error, request[:200]
    assert not stage.ports()


def test_a_prefix_takes_the_longest_name_and_leaves_the_path_as_it_is(stage):
    stage.start_all({"org": {}, "org/big one": {"aliases": ["big"]}})
    for prefix, path, name in [
        ("/upstream/org", "/", "org"),
        ("/upstream/org", "/big/x", "org"),
        ("/upstream/org", "/api/userdata/workflows%2Fa%20b.json?x=%2F//", "org"),
        ("/upstream/org/big%20one", "//v1/../x", "org/big one"),
        ("/upstream/org%2Fbig%20one", "/v1/models", "org/big one"),
        ("/upstream/big", "/", "org/big one"),
    ]:
        seen = stage.forwarded(get(prefix + path, "X-Forwarded-Prefix: /theirs"), name=name)
        assert (seen.target, seen["X-Forwarded-Prefix"]) == (path, prefix)
    got = stage.ask(get("/upstream/big?x=1"))
    assert (got.status, got["Location"]) == (308, "/upstream/big/?x=1")


def test_redirects_stay_under_the_prefix(stage):
    stage.start()
    for location, given in [
        ("/login?next=/", "/upstream/a/login?next=/"),
        ("http://gateway/docs/", "/upstream/a/docs/"),
        ("/upstream/ab", "/upstream/a/upstream/ab"),
        ("/upstream/a/login", None),
        ("http://gateway/upstream/a", None),
        ("login", None),
        ("//example.com/", None),
        ("https://example.com/x", None),
    ]:
        got = stage.exchange(get(), answer(b"", f"Location: {location}", status="307 Elsewhere"))[1]
        assert got["Location"] == (given or location)


def test_a_port_of_its_own_serves_one_service_and_changes_nothing(stage):
    port = free_port()
    stage.start_all({"a": {}, "b": {"listen": port, "model": "other"}})
    for path in ("/", "/v1/models", "/upstream/a/", "/v/x"):
        assert stage.forwarded(get(path), name="b", port=port).target == path
    assert stage.forwarded(post({"model": "a"}), name="b", port=port).json == {"model": "a"}


def test_models_are_listed_without_waking_them(stage):
    services = {"org/a": {"aliases": ["z"], "info": {"description": "Talks"}}, "b": {"variants": {"b:v": {"seed": 1}}}}
    stage.start_all(services | {"hidden": {"listed": False}}, ready=False)
    listing = stage.ask(get("/v1/models?limit=20")).json
    assert stage.ask(get("/models")).json == listing
    models = {model["id"]: model for model in listing.pop("data")}
    assert listing == {"object": "list", "has_more": False, "first_id": "b", "last_id": "z"}
    assert {name: model.get("alias_of") for name, model in models.items()} == {
        "b": None,
        "b:v": "b",
        "org/a": None,
        "z": "org/a",
    }
    assert models["org/a"].keys() >= {"created", "owned_by", "display_name", "created_at"}
    assert models["org/a"].items() >= {"object": "model", "type": "model", "description": "Talks"}.items()
    assert stage.ask(get("/v1/models/org/a")).json == stage.ask(get("/v1/models/org%2Fa")).json == models["org/a"]
    assert not stage.ports()


def test_services_are_described_with_their_load(stage):
    stage.start_all({"a": {"concurrency": 1}, "b": {}})
    stage.begin(get())
    stage.client(get())
    stage.gateway.wait_for("a", waiting=1)
    described = stage.ask(get("/services/a")).json
    assert described.items() >= {"name": "a", "state": "running", "load": 2, "waiting": 1, "in_flight": 1}.items()
    [a, b] = stage.ask(get("/services")).json["services"]
    assert (a["load"], b) == (2, stage.gateway.service("b"))
