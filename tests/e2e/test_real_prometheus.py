"""Prometheus, and its own checker, on the gateway's metrics."""

import contextlib
import json
import subprocess
from urllib.parse import urlencode

import parts
from machine import BIG
from processes import wait_until
from serving import free_port

ODD_NAME = 'org/"model":7b é\\'


def test_promtool_finds_no_fault_with_the_metrics(gateway):
    promtool = parts.program("promtool")
    gateway.start({"a": gateway.model(BIG), ODD_NAME: gateway.model(BIG), "unused": gateway.model()})
    for name in ("a", ODD_NAME, "a"):
        gateway.ask(name)
    assert gateway.post("a", status=418).status == 418
    result = subprocess.run([promtool, "check", "metrics"], input=gateway.get("/metrics").body, capture_output=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, b"")


def test_prometheus_scrapes_the_gateway_and_a_service_without_waking_it(gateway, machine):
    prometheus, port = parts.program("prometheus"), free_port()
    gateway.start({ODD_NAME: gateway.model(), "asleep": gateway.model()}, api_keys=["a-key"])
    for _ in range(3):
        answer = gateway.request("POST", "/v1/completions", {"model": ODD_NAME}, {"X-Api-Key": "a-key"})
        assert answer.status == 200

    job = {"static_configs": [{"targets": [f"127.0.0.1:{gateway.port}"]}], "authorization": {"credentials": "a-key"}}
    jobs = [job | {"job_name": "gateway"}, job | {"job_name": "service", "metrics_path": "/upstream/asleep/metrics"}]
    config = machine.folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "500ms"}, "scrape_configs": jobs}))
    flags = [f"--config.file={config}", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    machine.spawn([prometheus, *flags], "prometheus")

    def query(expression, label):
        with contextlib.suppress(ConnectionError):
            answer = gateway.get("/api/v1/query?" + urlencode({"query": expression}), port=port)
            rows = answer.json["data"]["result"] if answer.status == 200 else []
            return {row["metric"][label]: float(row["value"][1]) for row in rows}

    wait_until(lambda: query("up", "job") == {"gateway": 1, "service": 1}, "both targets to be scraped")
    assert query('gpudoze_requests_total{code="200"} > 0', "service") == {ODD_NAME: 3}
    assert query("gpudoze_replicas == 1", "state") == {"running": 1}
    assert query("histogram_quantile(0.5, gpudoze_request_seconds_bucket) > 0", "service").keys() == {ODD_NAME}
    assert query("gpudoze_starts_total", "service") == {ODD_NAME: 1, "asleep": 0}
