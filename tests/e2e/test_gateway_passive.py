"""Probes and scrapes, which neither wake a service nor keep it awake."""

from machine import SMALL
from processes import wait_until
from serving import free_port
from stage import answer, get, post

PROBES = [
    *(get(f"/upstream/a{path}") for path in ("/health", "/healthz?full", "/livez", "/readyz", "/ready")),
    *(
        get("/upstream/a/", f"User-Agent: {agent}")
        for agent in (
            "kube-probe/1.31",
            "Prometheus/3.0.0",
            "Blackbox Exporter/0.25.0",
            "ELB-HealthChecker/2.0",
            "GoogleHC/1.0",
            "Uptime-Kuma/1.23.13",
            "Mozilla/5.0+(compatible; UptimeRobot/2.0)",
            "our-Watchdog/1",
        )
    ),
]
SCRAPE = get("/upstream/a/metrics")
QUIET = [get("/upstream/a/favicon.ico"), get("/upstream/a/slots/1"), get("/slots/1?model=a")]
PASSIVE = {"passive": ["/slots/*"], "passive_agents": ["watchdog"]}


def test_they_are_answered_for_a_service_that_is_stopped(stage):
    port = free_port()
    stage.start(PASSIVE | {"listen": port}, ready=False)
    for request, status in [*((probe, 200) for probe in PROBES), (SCRAPE, 200), *((quiet, 503) for quiet in QUIET)]:
        got = stage.ask(request)
        assert (got.status, got["X-Gpudoze-State"]) == (status, "stopped"), request
    assert all(line.startswith(b"#") for line in stage.ask(SCRAPE).body.splitlines())
    assert stage.client(get("/health", method="HEAD"), port).head()["X-Gpudoze-State"] == "stopped"
    assert stage.gateway.service("a").items() >= {"starts": 0, "requests": 0}.items()
    stage.client(post(b"", path="/upstream/a/health"))
    stage.gateway.wait_for("a", starts=1)


def test_they_reach_a_service_in_use_and_take_no_place(stage):
    stage.start(PASSIVE | {"concurrency": 1, "queue": 1})
    stage.begin(get())
    stage.client(get())
    stage.gateway.wait_for("a", waiting=1)
    for request in (*PROBES, SCRAPE, *QUIET):
        got = stage.exchange(request, answer(b"its own", status="500 Unwell"))[1]
        assert (got.status, got.body, got["X-Gpudoze-State"]) == (500, b"its own", None)
    assert stage.gateway.service("a").items() >= {"load": 2, "requests": 0}.items()


def test_a_stream_of_them_lets_a_service_fall_asleep(stage):
    stage.start({"idle": "200ms", "gpu": SMALL}, park_after="400ms")
    stage.forwarded(get())

    def state(request):
        client = stage.client(request)
        wait_until(lambda: client.has_input() or stage.has_caller(), "an answer")
        if stage.has_caller():
            stage.serve()
        got = client.receive()
        client.close()
        assert got.status == 200
        return got["X-Gpudoze-State"]

    wait_until(lambda: [state(SCRAPE), state(PROBES[0])] == ["parked"] * 2, "a to be parked")
    assert stage.gateway.service("a").items() >= {"state": "parked", "requests": 1}.items()


def test_a_service_that_is_idle_on_the_gpu_gets_scrapes_but_no_probes(stage):
    stage.start({"idle": "50ms", "gpu": SMALL})
    stage.gateway.wait_for("a", state="saved")
    assert stage.ask(PROBES[0])["X-Gpudoze-State"] == "saved"
    assert stage.forwarded(SCRAPE).target == "/metrics"
    assert stage.gateway.service("a")["state"] == "saved"


def test_a_probe_fails_once_the_service_has_failed_to_start(stage):
    stage.start({"cmd": "false ${PORT}"}, ready=False)
    assert stage.ask(PROBES[0]).status == 200
    assert stage.ask(get()).status == 502
    assert (stage.ask(PROBES[0]).status, stage.ask(SCRAPE).status) == (503, 200)


def test_a_ready_path_that_people_use_is_no_probe(gateway):
    gateway.start({"a": gateway.model(ready="/"), "b": gateway.model(ready="/v1/models")})
    answers = gateway.pool.map(gateway.get, ("/upstream/a/", "/upstream/b/v1/models"))
    assert [each.json["name"] for each in answers] == ["a", "b"]
