"""`simulate --nodes --pods`, on small clusters whose outcome is known and on a sample of the FGD paper's lists."""

import re

import pytest

NODES = "sn,cpu_milli,memory_mib,gpu,model\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
TEN_GPUS = NODES + "a,32000,65536,8,T4\nb,8000,65536,2,V100\n"


@pytest.fixture
def files(tmp_path):
    def write(nodes, pods, encoding="utf-8"):
        (tmp_path / "nodes.csv").write_text(nodes, encoding)
        (tmp_path / "pods.csv").write_text(pods, encoding)
        return "simulate", "--nodes", tmp_path / "nodes.csv", "--pods", tmp_path / "pods.csv"

    return write


@pytest.fixture
def published(machine, source_tree):
    data = source_tree / "../shared/data/traces/fgd-openb-2023"
    if not data.is_dir():
        pytest.skip(f"{data} is absent")
    nodes = data / "openb_node_list_gpu_node.csv"
    return lambda name, *flags: machine.json(
        "simulate", "--nodes", nodes, "--pods", data / f"openb_pod_list_{name}.csv", *flags
    )


@pytest.mark.parametrize(
    ("pod", "offered", "placed", "allocated", "whole"),
    [
        ("1000,1,1,1000,", 13, 10, 100, 0),
        ("1000,1,1,400,", 32, 20, 80, 0),
        ("1000,1,4,1000,", 3, 2, 80, 2),
        ("8000,1,1,1000,", 13, 5, 50, 5),
        ("1000,32768,1,1000,", 13, 4, 40, 6),
        ("1000,1,1,1000,A10|v100", 13, 2, 20, 8),
        ("1000,1,1,1000,A10", 13, 0, 0, 10),
        ("1000,1,16,1000,", 0, 0, 0, 10),
    ],
)
def test_each_limit_of_a_node_holds(machine, files, pod, offered, placed, allocated, whole):
    report = machine.json(*files(TEN_GPUS, f"{PODS}p,{pod}\n"))
    assert (report["simulated"], report["gpus"], report["pods_offered"]) == (True, 10, offered)
    assert report["listed_pods_unfit"] == (placed == 0)
    for run in report, report["best_fit"]:
        assert (run["pods_placed"], run["allocated_pct"], run["gpus_left_whole"]) == (placed, allocated, whole)
        assert run["gpus_left_in_pieces"] == 10 - whole - allocated / 10


def test_the_text_says_that_it_is_simulated_and_names_pods_that_never_fit(machine, files):
    text = machine.gpudoze(*files(TEN_GPUS, PODS + "p,1,1,1,100,\nq,99000,1,0,0,\n")).stdout
    assert text.startswith("Simulated")
    assert re.search(r"^gpudoze +100\.00% +10\.0 ", text, re.MULTILINE)
    assert "1 of the 2 listed pods would not fit even an empty node" in text


def test_a_spreadsheet_or_standard_input_gives_the_same_result(machine, files):
    pods = PODS + "p,1500,1,1,300,\nq,2000,1,2,1000,T4\n"
    command = files(TEN_GPUS, pods)
    clean = machine.json(*command)
    with command[-1].open() as piped:
        assert machine.json(*command[:-1], "-", stdin=piped) == clean
    assert machine.json(*files(TEN_GPUS + "Total,40000,131072,10,\n", pods)) == clean
    saved = ["Cluster 1\r\n\r\n" + text.upper().replace(",", ";").replace("_", " ") for text in (TEN_GPUS, pods)]
    assert machine.json(*files(*saved, encoding="utf-16")) == clean


@pytest.mark.parametrize(
    ("nodes", "pods", "cause"),
    [
        (PODS + "p,1,1,1,1000,\n", TEN_GPUS, "nodes.csv, line 1: the header has no column 'gpu'"),
        (NODES + "a,1,1,0,\n", PODS, "nodes.csv has a GPU"),
        (NODES + "a,1,1,65,T4\n", PODS, "line 2: gpu is '65', but must be a whole number from 0 to 64"),
        (NODES + "".join(f"a,1,1,1,M{i}\n" for i in range(65)), PODS, "line 66: the limit is"),
        (NODES + "a,1,1,1,T4\n" * 20001, PODS, "line 20002: the limit is 20000 nodes"),
        (TEN_GPUS, PODS + "p,1,1,0,0,\n", "pods.csv has a GPU"),
        (TEN_GPUS, PODS + "p,1,1,1,0.5,\n", "gpu_milli is '0.5', but must be a whole number from 0 to 1000"),
        (TEN_GPUS, PODS + "p,1,1,0,500,\n", "line 2: num_gpu and gpu_milli must both be 0, or neither"),
        (NODES + "a,1,1,8,T4\n" * 1000, PODS + "p,0,0,1,1,\n", "over 2000000 of these pods"),
    ],
    ids=lambda text: "" if "\n" in text else text,
)
def test_a_mistake_is_named(machine, files, nodes, pods, cause):
    assert cause in machine.refusal(*files(nodes, pods))


def test_both_files_are_needed(machine):
    assert "--pods" in machine.refusal("simulate", "--nodes", "nodes.csv", status=2)


@pytest.mark.parametrize(
    ("name", "fgd", "best_fit"),
    [
        ("default", 95.39, 93.08),
        ("gpushare100", 86.90, 85.01),
        ("gpuspec33", 94.55, 93.09),
        ("multigpu50", 97.18, 95.74),
    ],
)
def test_it_packs_tighter_than_fgd_where_best_fit_is_as_published(published, name, fgd, best_fit):
    report = published(name)
    assert report["allocated_pct"] > fgd
    assert report["best_fit"]["allocated_pct"] == pytest.approx(best_fit, abs=0.6)


def test_a_seed_decides_the_run(published):
    runs = [published("default", "--moves", "--seed", seed) for seed in ("7", "7", "8")]
    assert runs[0] == runs[1]
    assert runs[0]["pods_placed"] != runs[2]["pods_placed"]
    assert runs[0]["allocated_pct"] >= 96


def test_moves_recover_gpus_where_cpu_is_short(published):
    plain, moving = published("cpu250"), published("cpu250", "--moves")
    assert (plain["moves"], moving["moves"] > 0) == (0, True)
    assert moving["allocated_pct"] > plain["allocated_pct"]


@pytest.mark.parametrize(("gpus", "share", "placed"), [(64, 1000, 1), (64, 500, 2), (1, 1000, 64)])
def test_the_largest_node_is_filled(machine, files, gpus, share, placed):
    report = machine.json(*files(NODES + "a,64,64,64,T4\n", f"{PODS}p,1,1,{gpus},{share},\n"), "--moves")
    assert (report["pods_placed"], report["allocated_pct"]) == (placed, 100)
