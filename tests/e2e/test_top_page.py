"""The daemon's page and its metrics of GPUs and workloads: what they show, and to whom."""

import re

import pytest
from browser import chromium
from machine import BIG, SMALL
from processes import wait_until
from sharing import PATIENT, busy

MARKUP = "<img src=x onerror=alert(1)></script>"


@pytest.fixture
def browser():
    with chromium() as browser:
        yield browser


def own_path(machine):
    return re.fullmatch(r"http://127.0.0.1:\d+(/top\?.*)\n", machine.gpudoze("top", "--link").stdout)[1]


def test_the_port_alone_names_nobody(gateway, machine, jobs):
    gateway.start({"chat": gateway.model(BIG)}, sample_period="200ms", **PATIENT)
    busy(machine, "secret-run", "--priority", "high")
    machine.outside().hold(SMALL)
    jobs.submit("secret-job", "true secret-argument")
    gateway.later(gateway.post, "chat")
    gateway.wait_for("chat", delay=lambda delay: "higher priority" in (delay or ""))
    path = own_path(machine)
    wait_until(lambda: "OUTSIDE" in gateway.get(path).body.decode(), "a sample")
    own = gateway.get(path).body.decode()
    assert all(name in own for name in ("secret-run", "secret-job", "secret-argument"))

    wrong = [path[:-1], path + "0", re.sub(r"=\d+", "=61001", path), "/top?viewer=0", "/top?viewer=0.", "/top?viewer="]
    for other in ["/top", "/top/", *wrong]:
        page = gateway.get(other).body.decode()
        assert "secret" not in page and "OUTSIDE" not in page, other
        assert "2 workloads (1 waiting), 1 request queued" in page and "higher priority" in page
        assert ("link is not valid" in page) == (other in wrong)
    assert b"secret" not in gateway.get("/metrics").body + gateway.get("/services").body
    machine.gpudoze("stop", "chat")


def test_a_link_outlasts_the_daemon_but_not_its_key(gateway, machine, jobs):
    gateway.start({})
    jobs.submit("mine", "true")
    path = own_path(machine)
    machine.stop_daemon()
    gateway.start({})
    assert b"mine" in gateway.get(path).body
    assert (machine.dir / "page.key").stat().st_mode & 0o077 == 0
    (machine.dir / "page.key").unlink()
    assert own_path(machine) != path
    assert b"mine" not in gateway.get(path).body


def test_it_is_behind_the_gateways_guards_and_wakes_nothing(gateway, machine):
    services = {"chat": gateway.model()}
    gateway.start(services)
    path = own_path(machine)
    assert gateway.get(path, headers={"Origin": "http://other.test"}).status == 403
    assert gateway.get(path, headers={"Host": "other.test", "Accept-Language": "en"}).status == 403
    assert gateway.get("/top?model=chat").headers["Content-Type"] == "text/html; charset=utf-8"
    gateway.reload(services, api_keys=["a-key"])
    assert [gateway.get(path, headers=headers).status for headers in ({}, {"X-Api-Key": "a-key"})] == [401, 200]
    assert gateway.service("chat")["starts"] == 0


def test_metrics_count_by_state_and_leave_out_what_is_unknown(gateway, machine):
    machine.simulate(gpm=0)
    machine.start_daemon(listen=gateway.port, sample_period="200ms")
    busy(machine, "a", size=SMALL)
    machine.run("b").hold(2 * SMALL)
    machine.suspend("b")

    def of_gpu(name):
        found = re.search(rf'^gpudoze_gpu_{name}\{{gpu="0",.*}} (.*)', gateway.get("/metrics").body.decode(), re.M)
        return found and float(found[1])

    wait_until(lambda: of_gpu("busy_ratio") and of_gpu("allocated_ratio") == 1, "a sample")
    assert of_gpu("sm_ratio") is of_gpu("tensor_ratio") is of_gpu("temperature_celsius") is None
    counts = [gateway.metric(f'gpudoze_workloads{{state="{state}"}}') for state in ("running", "parked", "released")]
    assert counts == [1, 1, 0]
    assert gateway.metric('gpudoze_workload_memory_bytes{state="parked"}') == 2 * SMALL


def test_in_chromium_with_a_key_and_no_services(gateway, machine, jobs, browser):
    settings = {"listen": gateway.port, "api_keys": "[a-key]", "sample_period": "200ms"}
    machine.start_daemon(**settings)
    browser.open(f"http://me:a-key@127.0.0.1:{gateway.port}{own_path(machine)}", width=400)

    def wait_for(selector, text):
        wait_until(lambda: any(text in each for each in browser.each(selector)), text)

    wait_for("h1", "1 simulated GPU, 0 workloads")
    machine.run("train").hold(SMALL)
    jobs.command("odd", ["true", MARKUP])
    wait_for("td", "train")
    wait_for("td", MARKUP)
    assert browser.each("img") == [] and browser.each("svg path", "it.getBBox().width > 0") == [True]
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert {re.sub(r".*:\d+|\?.*", "", url) for url in browser.requests()} == {"/top"}
    assert browser.complaints() == []

    machine.kill_daemon()
    wait_for("#trouble", "does not answer")
    machine.start_daemon(**settings)
    machine.suspend("train")
    wait_for("td", "parked (held)")
    assert browser.each("#trouble") == [""]
