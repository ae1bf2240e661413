"""`gpudoze import`, from llama-swap's configuration to ours."""

import json
import shlex
import textwrap

import pytest


class Imported:
    """The result must pass the daemon's check, given the variables. Its comments, stderr and the JSON must agree."""

    def __init__(self, machine, text, **variables):
        (machine.folder / "swap.yaml").write_text(textwrap.dedent(text).lstrip("\n"))
        result = machine.gpudoze("import", "swap.yaml", env=variables)
        assert result.returncode == 0, result.stderr
        self.yaml = result.stdout
        (machine.folder / "ours.yaml").write_text(self.yaml)
        checked = machine.gpudoze("daemon", "--config", "ours.yaml", "--check", env=variables)
        assert checked.returncode == 0, checked.stderr + self.yaml

        report = machine.json("import", "swap.yaml", env=variables)
        self.config, self.skipped = report["config"], report["skipped"]
        self.services = self.config["services"]
        for note, line in zip(self.skipped, result.stderr.splitlines(), strict=True):
            assert line.startswith(f"gpudoze: {note['file']}, line {note['line']}: ")
            assert line.endswith(f"{note['key']}: {note['reason']}")
            assert f"#   {line.partition(', ')[2]}\n" in self.yaml

    @property
    def notes(self):
        return [(note["line"], note["key"]) for note in self.skipped]

    def reasons(self, model):
        return "\n".join(note["reason"] for note in self.skipped if note["model"] == model)


def test_an_imported_file_serves_requests(machine, gateway):
    server = shlex.join([*gateway.model()["cmd"][:2], "--folder", str(machine.folder)])
    imported = Imported(
        machine,
        f"""
        apiKeys: ["${{env.KEY}}"]
        macros:
          server: {server} --name ${{MODEL_ID}}
          warmth: 0.25
        hooks: {{on_startup: {{preload: [second]}}}}
        models:
          a:
            cmd: |
              # ${{gone}} isn't used
              ${{server}} \\
                --port 9999
            proxy: http://127.0.0.1:9999
            useModelName: org/a
            name: The first
            filters:
              stripParams: top_k, top_p
              setParams: {{temperature: "${{warmth}}", stop: "1"}}
              setParamsByID:
                "${{MODEL_ID}}:cold": {{temperature: 0}}
          b:
            cmd: ${{server}} --port=9999
            proxy: http://localhost:9999
            aliases: [second]
            unlisted: true
        """,
        KEY="open-sesame",
    )
    assert "open-sesame" not in imported.yaml
    machine.config.write_text(imported.yaml.replace("127.0.0.1:8080", f"127.0.0.1:{gateway.port}"))
    machine.begin("daemon", "--config", machine.config, env={"KEY": "open-sesame"})
    gateway.wait_for_journal("started", "b")
    key = {"Authorization": "Bearer open-sesame"}

    def ask(model, **asked):
        seen = gateway.request("POST", "/v1/chat/completions", {"model": model, **asked}, key).json
        return seen["name"], seen["asked"]

    assert gateway.post("a").status == 401
    assert ask("a", top_k=3, n=1) == ("a", {"model": "org/a", "n": 1, "temperature": 0.25, "stop": "1"})
    assert ask("second") == ("b", {"model": "b"})
    assert ask("a:cold") == ("a", {"model": "org/a", "temperature": 0, "stop": "1"})
    listed = gateway.get("/v1/models", headers=key).json["data"]
    assert [(model["id"], model["name"]) for model in listed] == [("a", "The first"), ("a:cold", "The first")]
    assert len(gateway.journal("started")) == 2


def test_the_result_is_a_file_to_keep(machine):
    imported = Imported(
        machine,
        """
        logLevel: debug
        models:
          "chat":
            cmd: |
              llama-server --port ${PORT}
                # --verbose
                -m "my model.gguf"
            aliases:
              - "gpt-4"
          "1.5": {cmd: "serve ${PORT}", description: "no"}
        """,
    )
    assert imported.yaml.partition("listen:")[2] == textwrap.dedent(
        """\
         127.0.0.1:8080

        defaults:
          may_stop: true
          ready: /health

        services:
          chat:
            cmd: |
              llama-server --port ${PORT}
              # --verbose
              -m 'my model.gguf'
            aliases: [gpt-4]

          "1.5":
            cmd: serve ${PORT}
            info:
              description: "no"
        """
    )


def test_each_setting_is_carried_over(machine):
    imported = Imported(
        machine,
        r"""
        healthCheckTimeout: 5
        globalTTL: 3600
        unloadTimeout: 45
        apiKeys: [a, "007"]
        upstream: {ignorePaths: ['\.(js|css)$', '^/ws$']}
        hooks: {on_startup: {preload: [a]}}
        models:
          a:
            cmd: serve
            cmdStop: kill -INT ${PID}
            env: ["A=1,2", "B=${MODEL_ID}"]
            proxy: http://127.0.0.1:9001/
            checkEndpoint: none
            ttl: 300
            unloadTimeout: 20
            aliases: [x, {id: y}, "a:z"]
            useModelName: org/a
            unlisted: true
            name: A
            description: 7
            metadata: {size: 7, tags: [b, "8"]}
            concurrencyLimit: 3
            filters: {stripParams: "p, model,,q", setParams: {t: 0.1234567, model: m}, setParamsByID: {"a:z": {t: 0}}}
            timeouts: {responseHeader: 90}
          b: {cmd: "serve ${PORT}", ttl: 0, checkEndpoint: up, filters: {strip_params: r}}
          c: {cmd: "serve ${PORT}", ttl: -1, unloadTimeout: 0, concurrencyLimit: 0, unlisted: false, name: "", env: []}
        """,
    )
    assert imported.skipped == []
    assert imported.config["api_keys"] == ["a", "007"]
    assert imported.config["defaults"] == {
        "may_stop": True,
        "ready": "/health",
        "start_timeout": "15s",
        "stop_after": "1h",
        "stop_timeout": "45s",
        "passive": ["*.js", "*.css", "/ws"],
    }
    assert imported.services["a"] == {
        "cmd": "serve",
        "stop_cmd": "kill -INT ${PID}",
        "env": ["A=1,2", "B=a"],
        "address": "127.0.0.1:9001",
        "start": "boot",
        "ready": "none",
        "stop_after": "5m",
        "stop_timeout": "20s",
        "aliases": ["x", "y"],
        "model": "org/a",
        "listed": False,
        "info": {"name": "A", "description": "7", "meta": {"llamaswap": {"size": 7, "tags": ["b", "8"]}}},
        "concurrency": 3,
        "strip_params": ["p", "q"],
        "set_params": {"t": 0.1234567},
        "variants": {"a:z": {"t": 0}},
        "response_timeout": "90s",
    }
    assert imported.services["b"] == {
        "cmd": "serve ${PORT}",
        "stop_after": "never",
        "ready": "/up",
        "strip_params": ["r"],
    }
    assert imported.services["c"] == {"cmd": "serve ${PORT}"}


def test_macros_nest_and_a_model_overrides_them(machine):
    services = Imported(
        machine,
        """
        macros:
          context: 4096
          context_big: 65536
          code: "007"
          same: ${context}
          server: >
            serve --port ${PORT}
            -c ${context} --alias ${MODEL_ID}
          kind: big
        x-common: &common
          cmd: ${server}
        models:
          a: *common
          b:
            <<: *common
            macros: {context: 8}
            ttl: ${context}
            metadata: {number: "${same}", text: "${code}", joined: "${context}0", named: "${context_${kind}}"}
        """,
    ).services
    assert services["a"]["cmd"] == "serve --port ${PORT} -c 4096 --alias a"
    assert (services["b"]["cmd"], services["b"]["stop_after"]) == ("serve --port ${PORT} -c 8 --alias b", "8s")
    assert services["b"]["info"]["meta"]["llamaswap"] == {"number": 8, "text": "007", "joined": "80", "named": "65536"}


def test_variables_stay_references(machine):
    imported = Imported(
        machine,
        """
        macros: {key: "${env.SECRET}"}
        apiKeys: ["${key}"]
        models:
          a:
            cmd: serve --api-key ${key} --port 1 ${env.MORE}
            env: ["TOKEN=${key}"]
            proxy: http://127.0.0.1:${env.NUMBER}
            ttl: ${env.NUMBER}
            filters:
              setParams:
                n: ${env.NUMBER}
                user: "${env.NUMBER}"
        """,
        SECRET="hunter2",
        MORE="-v",
        NUMBER="4321",
    )
    assert "hunter2" not in imported.yaml and "4321" not in imported.yaml
    assert imported.services["a"]["stop_after"] == "${env.NUMBER}s"
    assert '      n: ${env.NUMBER}\n      user: "${env.NUMBER}"\n' in imported.yaml
    assert imported.reasons("a") == "${env.MORE} is now one word: if it has none or several, write them out"
    assert machine.gpudoze("import", "swap.yaml").stdout == imported.yaml


def test_whatever_is_not_carried_over_is_named_with_its_line(machine):
    imported = Imported(
        machine,
        r"""
        groups: {g: {members: [a]}}
        matrix: {sets: {s: a}}
        routing: {router: {use: group}, scheduler: {use: fifo}}
        peers: {far: {models: [m]}}
        profiles: {coding: [a]}
        selectors: {s: {targets: [a]}}
        logRequests: true
        invented: 1
        upstream: {ignorePaths: ['^/a+$']}
        hooks: {on_startup: {preload: [absent]}}
        models:
          a:
            cmd: serve ${PORT}
            TTL: 5
            ttl: 999999999999
            proxy: http://elsewhere:${PORT}/v1
            env: [A=1, secret]
            aliases: [b, {id: c, name: C}]
            metadata: {port: "${PORT}"}
            filters: {setParams: {outer.inner: 1}}
            timeouts: {connect: 1}
            capabilities: {tools: true}
          b: {cmd: serve}
          no-command: {ttl: 1}
          detached: {cmd: "docker run -d -p ${PORT}:80 image"}
          encrypted: {cmd: serve, proxy: "https://127.0.0.1:1"}
          composed: {cmd: docker compose up, proxy: "http://127.0.0.1:1"}
        """,
    )
    assert imported.notes == [
        *[(1, "groups"), (2, "matrix"), (3, "router"), (3, "scheduler"), (4, "peers"), (5, "profiles")],
        *[(6, "selectors"), (7, "logRequests"), (8, "invented"), (9, "ignorePaths"), (10, "preload")],
        *[(14, "TTL"), (15, "ttl"), (16, "proxy"), (16, "proxy"), (17, "env"), (18, "aliases"), (18, "name")],
        *[(19, "port"), (20, "setParams"), (21, "connect"), (22, "capabilities")],
        *[(23, "cmd"), (24, "no-command"), (25, "detached"), (26, "proxy"), (27, "cmd")],
    ]
    assert imported.services["a"] == {"cmd": "serve ${PORT}", "env": ["A=1"], "aliases": ["c"]}
    assert list(imported.services) == ["a", "b", "composed"]
    assert "did you mean 'ttl'?" in imported.reasons("a")
    assert "the model is left out: cmd: remove -d" in imported.reasons("detached")
    assert "secret" not in imported.yaml


def test_a_likely_slip_in_a_command_is_kept_and_named(machine):
    imported = Imported(machine, as_models(a={"cmd": "serve ${PORT} # fast"}, b={"cmd": "serve\xa0${PORT}"}))
    assert imported.services["a"]["cmd"] == "serve ${PORT} '#' fast"
    assert "give a comment its own line" in imported.reasons("a")
    assert "no-break space" in imported.reasons("b")


def as_models(**models):
    return json.dumps({"models": models})


def test_a_port_that_models_have_in_common_becomes_a_free_one(machine):
    commands = {
        "serve -c 9000 -m 9000.gguf --port 9000": "serve -c 9000 -m 9000.gguf --port ${PORT}",
        "serve --http-port=9000": "serve --http-port=${PORT}",
        "serve --bind 0.0.0.0:9000": "serve --bind 0.0.0.0:${PORT}",
        "sh -c 'cd a && serve -p 9000'": "sh -c 'cd a && serve -p ${PORT}'",
        "docker run -p 9000:9000 image --port 9000": "docker run -p ${PORT}:9000 image --port 9000",
        "podman run --publish=127.0.0.1:9000:80 image": "podman run --publish=127.0.0.1:${PORT}:80 image",
        "docker run --network host image --port 9000": "docker run --network host image --port ${PORT}",
        "/opt/llama-server -m a": "/opt/llama-server -m a --port ${PORT}",
    }
    models = {f"m{i}": {"cmd": cmd, "proxy": "http://localhost:9000"} for i, cmd in enumerate(commands)}
    by_env = {"cmd": "serve", "env": ["OLLAMA_HOST=127.0.0.1:9000"], "cmdStop": "fuser -k 9000/tcp"}
    imported = Imported(machine, as_models(**models, e=by_env | {"proxy": "http://0.0.0.0:9000"}))
    assert [imported.services[name] for name in models] == [{"cmd": cmd} for cmd in commands.values()]
    assert imported.services["e"] == {
        "cmd": "serve",
        "env": ["OLLAMA_HOST=127.0.0.1:${PORT}"],
        "stop_cmd": "fuser -k ${PORT}/tcp",
    }
    assert all("port 9000 has become ${PORT}" in imported.reasons(name) for name in imported.services)


def test_a_port_is_not_guessed_at(machine):
    commands = ["./start.sh", "serve --port 8080 --admin-port 8080", "serve --peer http://far:8080", "serve -c 8080"]
    models = {f"m{i}": {"cmd": cmd, "proxy": "http://127.0.0.1:8080"} for i, cmd in enumerate(commands)}
    imported = Imported(machine, as_models(**models))
    assert [service["cmd"] for service in imported.services.values()] == commands
    assert [service.get("address") for service in imported.services.values()] == ["127.0.0.1:8080", None, None, None]
    assert imported.config["listen"] == "127.0.0.1:8081"
    assert "the gateway listens on 8081" in imported.reasons("m0")
    assert "m0 has this address" in imported.reasons("m1") and "listens on ${PORT}" in imported.reasons("m1")


def test_containers_get_names_of_their_own_and_a_common_stop_is_named(machine):
    run = "docker run -p ${PORT}:80 "
    imported = Imported(
        machine,
        as_models(
            **{
                "org/a": {"cmd": run + "--name llm llm", "cmdStop": "docker stop -t 5 llm"},
                "org:a": {"cmd": run + "--name=llm image"},
                "scripted": {"cmd": run + "--name llm image", "cmdStop": "./stop.sh"},
                "alone": {"cmd": run + "--name own image", "cmdStop": "docker stop own"},
                "inner": {"cmd": run + "image --name llm"},
                "p": {"cmd": "serve ${PORT}", "cmdStop": "pkill serve"},
                "q": {"cmd": "serve ${PORT}", "cmdStop": "pkill serve"},
            }
        ),
    )
    services = imported.services
    assert services["org/a"] == {"cmd": run + "--name llm-org-a llm", "stop_cmd": "docker stop -t 5 llm-org-a"}
    assert services["org:a"]["cmd"].startswith(run + "--name=llm-org-a-")
    assert services["scripted"]["cmd"] == run + "--name llm image"
    assert "other containers are named 'llm' too" in imported.reasons("scripted")
    assert imported.reasons("alone") == imported.reasons("inner") == ""
    assert all("may stop their servers too" in imported.reasons(name) for name in "pq")


def test_the_engine_no_longer_restarts_a_container(machine):
    commands = ["docker run\n--restart always\n-p ${PORT}:80 image", "docker run --restart=always\n-p ${PORT}:80 image"]
    imported = Imported(machine, as_models(a={"cmd": commands[0]}, b={"cmd": commands[1]}))
    for name in "ab":
        assert imported.services[name]["cmd"] == "docker run\n-p ${PORT}:80 image\n"
        assert "--restart is left out" in imported.reasons(name)


def doubling(leaf, levels):
    macros = {"m0": leaf} | {f"m{i + 1}": f"${{m{i}}}" * 2 for i in range(levels)}
    return json.dumps({"macros": macros, "models": {"a": {"cmd": f"serve ${{m{levels}}}"}}})


REFUSED = {
    "empty": ("", "line 1: there is no key 'models'"),
    "ours": ("services: {}", "a gpudoze configuration already"),
    "unknown macro": ("models:\n  a:\n    cmd: serve ${HOME}", "line 3: models: a: cmd: there is no macro ${HOME}"),
    "misplaced PID": ("models:\n  a:\n    cmd: serve ${PID}", "there is no macro ${PID}"),
    "cycle": ("macros: {a: '${b}', b: 'x${a}'}\nmodels: {a: {cmd: '${a}'}}", "line 1: models: a: cmd: the macro"),
    "blow-up": (doubling("x", 60), "the file is too large"),
    "blow-up of nothing": (doubling("", 60), "the file is too large"),
    "large result": (doubling("x" * 1024, 10), "the result is larger than 1 MiB"),
    "endless notes": (doubling("a # ", 16), "too much of the file cannot be carried over"),
    "wrong number": ("models:\n  a:\n    ttl: 5m", "line 3: models: a: ttl: '5m' is not a whole number"),
    "wrong shape": ("models:\n  a:\n    env: {A: 1}", "line 3: models: a: env: expected a list"),
    "twice": ("models:\n  a: {}\n  a: {}", "line 3: models: a is given twice"),
    "unusable key": ("apiKeys: [a b]\nmodels: {}", "line 1: apiKeys: key 1 has a space"),
    "braces": ("models: {a: {cmd: serve ${PORT}}}", "put quotes around a value that has ${...}"),
    "too many": (as_models(**{f"m{i}": {} for i in range(1001)}), "more than 1000"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_file_that_cannot_be_converted_gives_no_output(machine, case):
    text, reason = REFUSED[case]
    (machine.folder / "swap.yaml").write_text(text)
    refusal = machine.refusal("import", "swap.yaml")
    assert "swap.yaml" in refusal and reason in refusal


def test_a_thousand_models_on_one_port(machine):
    model = {"cmd": "docker run --name llm -p 9000:80 image", "proxy": "http://127.0.0.1:9000"}
    imported = Imported(machine, as_models(**{f"m{i}": model for i in range(1000)}))
    assert len({service["cmd"] for service in imported.services.values()}) == 1000
