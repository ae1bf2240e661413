"""Prometheus' text and JSON: real files, the traps of their labels, and one history in every form."""

import json
import random
import time

import pytest
from metrics import START, UTIL, Samples, cluster, figures, gpu, line
from pytest import approx

MIB = 1 << 20


@pytest.fixture
def files(machine):
    def write(*texts):
        paths = [machine.folder / f"{number}.prom" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return paths

    return write


@pytest.fixture
def report(machine, files):
    return lambda *texts, flags=(): machine.json("report", *flags, *files(*texts))


def held(*series, minutes=60):
    """Each (name, labels, value) for that long."""
    return "".join(line(*each, START + 60 * i) for i in range(minutes) for each in series)


def pick(item, *keys):
    return tuple(item[key] for key in keys)


# Read off the files with grep. For each GPU: busy, its share of a board, and the MiB in use.
SEVENTH = approx(1 / 7, abs=1e-5)
VLLM_POD = "vllm-agg-0-vllmdecodeworker-s65j5"
REAL_GPUS = {
    "dcgm-exporter/aicr-8xh100.prom": ([(0, 1, None)] * 8, [VLLM_POD]),
    "dcgm-exporter/kops.prom": ([(0, 1, 0)], []),
    "dcgm-exporter/runai-a100-idle.prom": ([(0, 1, 0)], []),
    "dcgm-exporter/runai-mig-1g-active.prom": ([(99.9892, SEVENTH, 4384)], []),
    "dcgm-exporter/runai-mig-1g-idle.prom": ([(0, SEVENTH, 6)], []),
    "dcgm-exporter/runai-mig-4-instances.prom": (
        [(0, SEVENTH, 6), (40.8493, SEVENTH, 4384), (0, SEVENTH, 6), (0, approx(2 / 7, abs=1e-5), 13)],
        [],
    ),
    "dcgm-exporter/runai-mig-enabled-empty.prom": ([(0.0033, 1, None)], []),
    "dcgm-exporter/runai-t4-fraction.prom": (
        [(0, 1, 128), (0, 1, 5)],
        ["runai-reservation-gpu-qa-mig-worker-gpu-1-kvltw"],
    ),
    "prometheus-json/aicr-vector-1.json": ([(0, 1, None)] * 16, [VLLM_POD]),
    "triton/ifa-l4-under-load.prom": ([(2, 1, 292)], []),
}

# Successes, tokens in and out, the queue, and the sum of all latencies.
REAL_SERVERS = {
    "triton/ifa-l4-under-load.prom": (30637, None, None, 30, 2817.876),
    "vllm/inferencex-minimax-400req.prom": (400, 197008, 102400, 0, 1601.885),
    "vllm/kops-fresh-server.prom": (0, 0, 0, 0, 0),
    "vllm/router-sequence-1.prom": (19, 179, 1931, 0, 52.580),
    "vllm/router-sequence-2.prom": (20, 185, 2059, 0, 56.056),
    "vllm/router-sequence-3.prom": (24, 228, 2502, 0, 68.126),
}

REAL_OTHERS = {
    "prometheus-json/dlws-matrix-ecc.json": "nvidiasmi_ecc_error_count",
    "prometheus-json/victoriametrics-vector.json": "DCGM_FI_DEV_PCIE_REPLAY_COUNTER",
}


def test_every_real_file_has_its_figures(telemetry):
    folders = ("dcgm-exporter", "prometheus-json", "triton", "vllm")
    there = {str(path.relative_to(telemetry)) for folder in folders for path in (telemetry / folder).iterdir()}
    assert there == {*REAL_GPUS, *REAL_SERVERS, *REAL_OTHERS}


@pytest.mark.parametrize("name", REAL_GPUS)
def test_real_gpus(machine, telemetry, name):
    report = machine.json("report", telemetry / name)
    found = [(g["busy_pct"], g["weight"], g["memory_mean"] and g["memory_mean"] / MIB) for g in report["gpus"]]
    assert (found, [holder["name"] for holder in report["holders"]]) == REAL_GPUS[name]
    assert pick(report["inputs"][0], "damaged", "discarded") == (0, 0)


@pytest.mark.parametrize("name", REAL_SERVERS)
def test_one_scrape_of_a_real_server_gives_its_lifetime_totals(machine, telemetry, name):
    [server] = machine.json("report", telemetry / name)["servers"]
    *counts, seconds = REAL_SERVERS[name]
    assert pick(server, "requests", "tokens_in", "tokens_out", "queued") == tuple(counts)
    assert (server["mean_seconds"] or 0) * server["requests"] == approx(seconds, rel=1e-4)
    assert pick(server, "since_start", "requests_per_second", "failures") == (True, None, 0)


@pytest.mark.parametrize("name", REAL_OTHERS)
def test_a_real_reply_without_utilisation_says_so(machine, telemetry, name):
    said = machine.refusal("report", telemetry / name)
    assert "no GPU utilisation" in said and REAL_OTHERS[name] in said and UTIL in said


def test_real_scrapes_in_order_give_what_happened_between_them(machine, telemetry):
    report = machine.json("report", "--period", "10s", *sorted(telemetry.glob("vllm/router-sequence-*")))
    [server] = report["servers"]
    assert pick(server, "requests", "tokens_out", "requests_per_second") == (24 - 19, 2502 - 1931, 0.25)
    assert report["period"]["clock"] == "none"


def test_a_history_has_the_same_totals_in_every_form(report):
    samples, truth, requests = cluster(600, 30, gaps=[(100, 104), (350, 450)])
    first = report(samples.open_metrics())
    assert {key: first["summary"][key] for key in truth} == approx(truth, rel=1e-5)
    assert sum(holder["gpu_hours"] for holder in first["holders"]) == approx(truth["allocated_gpu_hours"], rel=1e-4)
    assert sum(holder["busy_gpu_hours"] for holder in first["holders"]) == approx(truth["busy_gpu_hours"], rel=1e-4)
    assert first["servers"][0]["requests"] == requests

    lines = samples.scrapes().splitlines(keepends=True)
    random.Random(1).shuffle(lines)
    late = START + 7000
    forms = {
        "timestamps": [samples.scrapes()],
        "shuffled": ["".join(lines)],
        "date": [samples.scrapes(lambda at: time.strftime("%a %b %e %H:%M:%S UTC %Y\n", time.gmtime(at)))],
        "framed": [samples.scrapes(lambda at: time.strftime("=== at %FT%TZ ===\n", time.gmtime(at)))],
        "comment": [samples.scrapes(lambda at: f"# {at}\n")],
        "matrix": [samples.matrix(separators=",:")],
        "indented": [samples.matrix(indent=4, sort_keys=True)],
        "promtool": [json.dumps(samples.result())],
        "labels last": [json.dumps([dict(reversed(series.items())) for series in samples.result()])],
        "export": [samples.export()],
        "pages": [samples.matrix(lambda _, at: at >= late), samples.matrix(lambda _, at: at < late + 900)],
        "twice": [samples.scrapes(), samples.matrix()],
    }
    for name, texts in forms.items():
        other = report(*texts)
        assert figures(other) == figures(first), name
        assert not any(each["damaged"] for each in other["inputs"]), name


@pytest.mark.parametrize("only", [None, UTIL])
def test_scrapes_without_a_clock_are_counted_across_changes_of_pod(report, only):
    samples, truth, _ = cluster(200, 30)
    lines = [each for each in samples.scrapes(lambda _: "").splitlines(True) if each.startswith(only or "")]
    result = report("".join(lines), flags=["--period", "30s"])
    assert {key: result["summary"][key] for key in truth} == approx(truth, rel=1e-5)
    assert result["inputs"][0]["no_clock"]


def test_one_scrape_of_each_of_two_machines_is_one_moment(report):
    result = report(line(UTIL, gpu(0), 10), line(UTIL, gpu(1, Hostname="other"), 30))
    assert (result["period"], result["summary"]["busy_pct"]) == (None, 20)


def test_more_than_fits_in_memory_is_read_back_from_disk(machine):
    steps, rng = 400_000, random.Random(2)
    values = [round(rng.random(), 6) for _ in range(1000)]
    listed = {"values": values * (steps // 1000), "timestamps": list(range(START, START + steps))}
    body = json.dumps(listed)[1:]
    path = machine.folder / "large.json"
    name = {"__name__": "DCGM_FI_PROF_GR_ENGINE_ACTIVE"}
    path.write_text("".join(f'{{"metric":{json.dumps(name | {"UUID": uuid})},{body}\n' for uuid in "ab"))
    summary = machine.json("report", path, env={"TMPDIR": str(machine.folder)})["summary"]
    assert pick(summary, "gpu_hours", "busy_pct") == approx((2 * steps / 3600, sum(values) / 10), rel=1e-5)
    assert "TMPDIR" in machine.refusal("report", path, env={"TMPDIR": str(machine.folder / "absent")})


def test_copies_under_time_slicing_count_once_and_say_nothing_of_each_pod(report):
    result = report(held(*[(UTIL, gpu(pod=pod, vgpu=pod), 60) for pod in "abc"]))
    assert pick(result["summary"], "gpu_hours", "busy_gpu_hours", "allocated_gpu_hours") == (1, 0.6, 1)
    assert {holder["name"]: holder["busy_pct"] for holder in result["holders"]} == dict.fromkeys("abc")


@pytest.mark.parametrize("timed", [True, False])
def test_series_of_pods_beside_the_devices_are_their_own(report, timed):
    series = [(UTIL, gpu(0), 70), (UTIL, gpu(1), 0)]
    series += [(UTIL, gpu(pod="a", vgpu=0), 50), (UTIL, gpu(pod="b", vgpu=1), 20)]
    text = held(*series) if timed else "".join(line(*each) for each in series) * 60
    result = report(text, flags=["--period", "1m"])
    assert [pick(each, "hours", "busy_pct", "allocated_pct") for each in result["gpus"]] == [(1, 70, 100), (1, 0, 0)]
    assert {holder["name"]: holder["busy_gpu_hours"] for holder in result["holders"]} == {"a": 0.5, "b": 0.2}


def test_mig_instances_count_by_their_share(report):
    def instance(number, profile, active):
        labels = gpu(GPU_I_ID=number, GPU_I_PROFILE=profile)
        return ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", labels, active), ("DCGM_FI_DEV_POWER_USAGE", labels, 200)

    result = report(held(*instance(1, "4g.20gb", 1), *instance(2, "3g.20gb", 0)))
    assert pick(result["summary"], "gpu_hours", "busy_gpu_hours") == approx((1, 4 / 7), rel=1e-5)


def test_a_board_counts_until_it_is_cut_up(report):
    def hour(number, name, labels):
        return "".join(line(name, labels, 1, START + 3600 * number + 60 * i) for i in range(60))

    def instance(profile):
        return "DCGM_FI_PROF_GR_ENGINE_ACTIVE", gpu(GPU_I_ID=1, GPU_I_PROFILE=profile)

    result = report(hour(0, UTIL, gpu()), hour(1, *instance("4g.20gb")), hour(2, *instance("3g.20gb")))
    assert {each["id"]: each["hours"] for each in result["gpus"]} == {"0": 1, "1 (4g.20gb)": 1, "1 (3g.20gb)": 1}
    assert pick(result["summary"], "gpu_hours", "unobserved_gpu_hours", "boards") == approx((2, 0, 1))


@pytest.mark.parametrize("order", [1, -1])
def test_a_mig_instance_is_one_in_prometheus_and_in_xml(report, order):
    xml = """<?xml version="1.0" ?>
<nvidia_smi_log><timestamp>Sun Jun 15 15:06:40 2025</timestamp><attached_gpus>1</attached_gpus>
<gpu id="00000000:01:00.0"><uuid>GPU-1</uuid><mig_devices><mig_device><gpu_instance_id>2</gpu_instance_id>
<fb_memory_usage><total>20000 MiB</total><used>9000 MiB</used></fb_memory_usage></mig_device></mig_devices>
<fb_memory_usage><total>40000 MiB</total><used>9000 MiB</used></fb_memory_usage></gpu></nvidia_smi_log>
"""
    scrapes = held(("DCGM_FI_PROF_GR_ENGINE_ACTIVE", gpu(1, GPU_I_ID=2, GPU_I_PROFILE="3g.20gb"), 0.5))
    [instance] = report(*[xml, scrapes][::order])["gpus"]
    assert pick(instance, "id", "busy_pct", "memory_peak") == ("2 (3g.20gb)", 50, 9000 * MIB)
    assert instance["weight"] == approx(3 / 7, abs=1e-5)


@pytest.mark.parametrize(
    "labels, holder",
    [
        ({"pod": "a", "namespace": "ml"}, ("a", "ml")),
        ({"pod_name": "a", "pod_namespace": "ml"}, ("a", "ml")),
        ({"exported_pod": "a", "exported_namespace": "ml", "pod": "dcgm-exporter-1", "namespace": "x"}, ("a", "ml")),
        ({"pod": "nvidia-dcgm-exporter-1", "namespace": "x"}, None),
        ({"pod": "", "namespace": ""}, None),
        ({"hpc_job": "77"}, ("job 77", None)),
        ({"pod": 'a "b" \\ {c} é'}, ('a "b" \\ {c} é', None)),
    ],
)
def test_who_holds_a_gpu(report, labels, holder):
    holders = report(held((UTIL, gpu(**labels), 0)))["holders"]
    assert [pick(each, "name", "team") for each in holders] == [holder] * bool(holder)


@pytest.mark.parametrize(
    "name, value",
    [
        ("dcgm_gpu_utilization", 40),
        ("DCGM_FI_DEV_GPU_UTIL_RATIO", 40),
        ("DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO", 0.4),
        ("nvidia_smi_utilization_gpu_ratio", "4e-01"),
        ("nv_gpu_utilization", 0.4),
        ("gpudoze_gpu_busy_ratio", 0.4),
    ],
)
def test_every_name_for_busy(report, name, value):
    assert report(held((name, {"uuid": "GPU-1"}, value)))["summary"]["busy_pct"] == 40


@pytest.mark.parametrize("simulated", [False, True])
def test_simulated_gpus_stay_simulated(report, simulated):
    result = report(
        f"gpudoze_simulated {simulated:d}\n" + line("gpudoze_gpu_busy_ratio", {"uuid": "a", "model": "M"}, 1)
    )
    assert (result["simulated"], result["gpus"][0]["model"]) == (simulated, "M")


def test_three_exporters_of_one_gpu_count_once(report):
    uuid = "df6e7a7c-7314-46f8-abc4-b88b36dcf3aa"
    process = {"uuid": uuid, "pid": 7, "process_name": "python"}
    result = report(
        held(
            ("nv_gpu_utilization", {"gpu_uuid": f"GPU-{uuid}"}, 0.3),
            ("nvidia_smi_utilization_gpu_ratio", {"uuid": uuid}, 0.4),
            ("nvidia_smi_gpu_info", {"uuid": uuid, "name": "RTX", "index": 3}, 1),
            ("nvidia_smi_compute_app_info", process, 1),
            ("nvidia_smi_compute_app_used_memory_bytes", process, 5 * MIB),
            (UTIL, {"UUID": f"GPU-{uuid}"}, 50),
        )
    )
    assert [pick(each, "model", "hours", "busy_pct") for each in result["gpus"]] == [("RTX", 1, 50)]
    assert [pick(each, "name", "gpu_hours", "memory_peak") for each in result["holders"]] == [("python", 1, 5 * MIB)]


def test_marks_for_missing_values_are_unobserved(report):
    values = [50] * 20 + [2147483632, 9.223372036854776e18, 4294967295, 101, -1, "+Inf", "NaN"] + [50] * 40
    result = report("".join(line(UTIL, gpu(), value, START + 60 * i) for i, value in enumerate(values)))
    assert pick(result["summary"], "gpu_hours", "busy_pct") == (1, 50)
    assert pick(result["inputs"][0], "discarded", "damaged") == (6, 0)


# Each grows by its number in a minute. All serve 5 requests and fail 1, with 30 tokens out.
SERVERS = {
    "vLLM": [
        ("kserve_vllm:request_success_total", {"engine": 0, "finished_reason": "stop"}, 2),
        ("kserve_vllm:request_success_total", {"engine": 1, "finished_reason": "length"}, 3),
        ("kserve_vllm:request_success_total", {"engine": 0, "finished_reason": "abort"}, 1),
        ("kserve_vllm:request_success_created", {"engine": 0, "finished_reason": "stop"}, 99),
        ("kserve_vllm:generation_tokens_total", {"engine": 0}, 30),
    ],
    "TGI": [
        ("tgi_request_success", {}, 5),
        ("tgi_request_failure", {"err": "x"}, 1),
        ("tgi_request_generated_tokens_sum", {}, 30),
    ],
    "SGLang": [
        ("sglang_num_requests_total", {"is_streaming": "true"}, 4),
        ("sglang_num_requests_total", {"is_streaming": "false"}, 1),
        ("sglang:num_aborted_requests_total", {}, 1),
        ("sglang:generation_tokens_total", {"tp_rank": 0}, 30),
        ("sglang:generation_tokens_total", {"tp_rank": 1}, 30),
    ],
}


@pytest.mark.parametrize("kind", SERVERS)
def test_a_servers_parts_add_up_and_its_copies_do_not(report, kind):
    samples = Samples()
    for name, labels, growth in SERVERS[kind]:
        for i in range(11):
            for job in ("pods", "services"):
                samples.add(name, labels | {"instance": "a:1", "job": job}, START + 60 * i, 1000 + growth * i)
    [server] = report(samples.scrapes())["servers"]
    assert pick(server, "kind", "requests", "failures", "tokens_out") == (kind, 50, 10, 300)


def test_scrapes_of_two_replicas_are_not_one_history(report):
    def scrape(started, count):
        return f"process_start_time_seconds {started}\n" + line(
            "vllm:request_success_total", {"model_name": "m"}, count
        )

    servers = report(scrape(1, 100), scrape(2, 7), scrape(1, 103), scrape(2, 8))["servers"]
    assert {server["name"]: server["requests"] for server in servers} == {"m": 3, "m (2)": 1}


def test_the_corners_of_the_syntax(report):
    text = (
        f'{{"{UTIL}", "UUID"="a"}} 10 {START}\n'
        f'  {UTIL} {{ UUID = "a" , }}\t2.0e1\t{START + 60}.000\n'
        f'{UTIL}{{UUID="a"}} +30 {START + 120}000 # {{trace="x"}} 1 {START}\n'
    )
    result = report(text)
    assert (result["summary"]["busy_pct"], result["inputs"][0]["damaged"]) == (20, 0)


def test_damaged_lines_are_counted(report):
    lines = held((UTIL, gpu(), 50)).splitlines(True)
    lines[9:9] = [
        "curl: (7) Failed to connect\n",
        lines[0][:40] + lines[1],
        line(UTIL, gpu(), "x"),
        line(UTIL, gpu(), 0, 17),
    ]
    result = report("".join(lines) + lines[0][:50])
    assert pick(result["inputs"][0], "rows", "damaged", "first_damaged_line") == (60, 5, 10)
    assert pick(result["summary"], "gpu_hours", "busy_pct") == (1, 50)


def test_json_that_is_cut_anywhere_gives_what_is_there_or_a_reason(machine, files):
    text = cluster(40, 30)[0].matrix(indent=1)
    for size in random.Random(3).sample(range(len(text)), 25):
        result = machine.gpudoze("report", "--json", *files(text[:size]))
        assert result.returncode == 1 or "cut off" in json.loads(result.stdout)["inputs"][0]["note"]


def test_replies_that_hold_no_data_say_why(machine, files):
    error = {"status": "error", "errorType": "bad_data", "error": "exceeded maximum resolution of 11,000 points"}
    assert "11,000 points" in machine.refusal("report", *files(json.dumps(error)))
    assert "matched no series" in machine.refusal("report", *files(Samples().matrix()))


def test_series_without_a_name_are_named_by_the_user(machine, files):
    samples = Samples()
    samples.add(UTIL, gpu(), START, 25)
    [path] = files(samples.matrix().replace(f'"__name__": "{UTIL}", ', ""))
    assert f"--columns {UTIL}" in machine.refusal("report", path)
    assert machine.json("report", "--columns", UTIL, path)["summary"]["busy_pct"] == 25
    path.write_text(json.dumps([{"metric": {}, "value": [START, "25"]}]))
    assert "sum()" in machine.refusal("report", "--columns", UTIL, path)
