"""`simulate` on traces of requests. tests/unit/analysis checks the model's arithmetic."""

import pytest

# Two services that are never busy together, and a third request while the first service is still awake.
LOG = "time,service,duration\n0,a,1\n100,b,1.5\n200,a,1\n203,a,1\n3599,b,1\n"
ROWS = [(0, "a", 1000), (100, "b", 1500), (200, "a", 1000), (203, "a", 1000), (3599, "b", 1000)]
EPOCH = 1735689600  # 2025-01-01


@pytest.fixture
def log(tmp_path):
    def write(text=LOG, name="log.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return tmp_path / name

    return write


@pytest.fixture
def traces(source_tree):
    data = source_tree / "../shared/data/traces"
    if not data.is_dir():
        pytest.skip(f"{data} is absent")
    return data


def table(header, row):
    return header + "\n" + "".join(row(at, f"{at // 60:02}:{at % 60:02}", name, ms) + "\n" for at, name, ms in ROWS)


def test_a_log_is_compared_three_ways(machine, log):
    report = machine.json("simulate", log(), "--rate", "2.50")
    ours, dedicated, timer = report["gpudoze"], report["dedicated"], report["keep_warm"]
    assert report["simulated"]
    assert report["trace"] == {"services": 2, "requests": 5, "seconds": 3600, "drawn": False, "has_durations": True}
    assert (ours["gpus"], ours["gpu_hours"], ours["cost"], ours["times_fewer"]) == (1, 1, 2.5, 2)
    assert (ours["wakes"], ours["meets_slo"], ours["wait_seconds"]["max"]) == (4, True, 0.55)
    assert (dedicated["gpus"], dedicated["cost"], dedicated["wait_seconds"]["max"]) == (2, 5, 0)
    assert (timer["gpus"], timer["wakes"], timer["wake_seconds"]["p50"]) == (2, 3, 30)


def test_the_text_says_what_it_assumes_and_that_the_price_is_unknown(machine, log):
    said = machine.gpudoze("simulate", log(), "--wake", "0.7s").stdout
    assert said.startswith("Simulated: 5 requests to 2 services")
    assert "unknown" in said
    assert "A wake takes 700 ms" in said
    assert machine.json("simulate", log())["gpudoze"]["cost"] is None


def test_options_change_the_answer(machine, log):
    both = log("time,model\n" + "".join(f"{at},{name}\n" for at in range(0, 600, 3) for name in "ab"))
    assert machine.json("simulate", both)["gpudoze"]["gpus"] == 2
    assert machine.json("simulate", both, "--memory", "30G")["gpudoze"]["gpus"] == 1
    assert machine.json("simulate", both, "--slo", "p99=6s")["gpudoze"]["gpus"] == 1
    assert not machine.json("simulate", both, "--gpus", "1")["gpudoze"]["meets_slo"]
    timer = machine.json("simulate", log(), "--keep-warm", "10s", "--cold-start", "5s")["keep_warm"]
    assert (timer["gpus"], timer["wait_seconds"]["max"]) == (1, 5)


@pytest.mark.parametrize(
    "text",
    [
        table("Timestamp,Model,latency_ms", lambda at, clock, name, ms: f"2025-01-01T00:{clock}.000Z,{name},{ms}"),
        table("ts,model,latency", lambda at, clock, name, ms: f"{(EPOCH + at) * 1000},{name},{ms}ms"),
        table("time_ms,service,duration_ms", lambda at, clock, name, ms: f"{at * 1000},{name},{ms}"),
        table("date,time,service,duration_ms", lambda at, clock, name, ms: f"31.01.2025,07:{clock},{name},{ms}"),
        table("time,service,duration_ms", lambda at, clock, name, ms: f"01/Jan/2025:00:{clock} +0000,{name},{ms}"),
        table(
            "time,service,duration_ms",
            lambda at, clock, name, ms: f"2025-01-01 0{at % 2}:{clock}+0{at % 2}:00,{name},{ms}",
        ),
        table("Time,Endpoint,Response time (ms)", lambda at, clock, name, ms: f"1/31/2025 6:{clock} PM,{name},{ms}"),
        "Requests\r\n\r\n" + LOG.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        "\n".join([LOG.split()[0], *reversed(LOG.split()[1:])]),
    ],
)
def test_other_spellings_give_the_same_result(machine, log, text):
    assert machine.json("simulate", log(text, "other.csv", "utf-16")) == machine.json("simulate", log())


def test_files_share_services_by_name_and_are_otherwise_one_each(machine, log, tmp_path):
    log(LOG, "monday.csv")
    log("time,service\n4000,a\n", "tuesday.CSV")
    log("time\n5\n", "third.csv")
    log("not a table", "notes.txt")
    assert machine.json("simulate", tmp_path)["trace"]["services"] == 3
    assert "is one service" in machine.gpudoze("simulate", tmp_path).stdout
    assert "is one service" not in machine.gpudoze("simulate", tmp_path / "monday.csv").stdout


def test_a_column_of_models_counts_for_more_than_one_of_endpoints(machine, log):
    text = "time,endpoint,model\n0,/v1/chat,a\n9,/v1/chat,b\n"
    assert machine.json("simulate", log(text))["trace"]["services"] == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("when,model\n1,a\n", "needs a column called time or timestamp"),
        ("time\n1\n01/02/2025 10:00:00\n", "line 3: '01/02/2025 10:00:00' has a date whose day and month"),
        ("time\nnoon\n", "line 2: 'noon' is not a time"),
        ("time,duration\n1,-2\n", "line 2: a request cannot last '-2'"),
        ("time,model\n1,a\n2,\n", "line 3: the request names no service"),
        ("time\n", "has no requests"),
        (f"time\n0\n{EPOCH}\n", "the limit is 400"),
        ("0,1,1,Gamma,1,1\n300,1,1,Gamma,1,1\n", "line 2: windows must start in order"),
        ("0,1,1,Gamma,1,1\n600,1,1,Pareto,1,1\n", "must be Gamma or Weibull"),
        ("0,1,1,Weibull,0,1\n", "a shape of 0"),
        ("0,1e9,1,Gamma,1,1\n", "the rate must be from 0"),
        pytest.param("time,model\n" + "".join(f"{i},m{i}\n" for i in range(1025)), "more than 1024", id="services"),
        pytest.param("time,model\n" + "".join(f"0,m{i}\n" for i in range(100)), "about 100 GPUs", id="gpus"),
        pytest.param("time,model\n" + "".join(f"0,m{i}\n" for i in range(66)), "64 GPUs, the most", id="just over"),
    ],
)
def test_bad_traces_are_refused_with_the_cause(machine, log, text, cause):
    assert cause in machine.refusal("simulate", log(text))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--gpus 65", "from 1 to 64"),
        ("--wake 2s", "no number of GPUs"),
        ("--memory 80G", "leave room for contexts"),
        ("--request 0s", "--request must be from 1 ms"),
        ("--rate cheap", "the price of a GPU"),
        ("--slo fast", "--slo: 'fast' is not an objective"),
        ("--nodes nodes.csv", "either a trace of requests"),
    ],
)
def test_bad_options_are_refused_with_the_cause(machine, log, flags, cause):
    assert cause in machine.refusal("simulate", log(), *flags.split(), status=2)


def test_a_curve_is_drawn_by_the_seed(machine, log):
    curve = log("0,0.05,1,Gamma,0.5,40\n600,0,0,,0,0\n1200,0.1,1,Weibull,0.7,8\n")
    first, again, other = (machine.json("simulate", curve, "--seed", seed)["trace"] for seed in "112")
    assert first == again != other
    assert first["requests"] == other["requests"] == 90


def test_azure(machine, traces):
    report = machine.json("simulate", traces / "azure-llm-2023")
    assert (report["trace"]["services"], report["trace"]["requests"]) == (2, 8819 + 19366)
    assert report["gpudoze"]["gpus"] == 2


@pytest.mark.parametrize(("name", "gpus"), [("mm-image", "15"), ("deepseek-r1", "20")])
def test_servegen_fits_on_its_target(machine, traces, plain_build_only, name, gpus):
    assert machine.json("simulate", traces / "servegen" / name, "--gpus", gpus)["gpudoze"]["meets_slo"]
