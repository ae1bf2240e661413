"""Every real log of ../shared/data/telemetry is read, and agrees with the figures that were worked out beside it."""

import csv

import pytest

FORMATS = ("nvidia-smi-*", "dcgmi-dmon", "dcgm-exporter", "prometheus-json", "triton", "vllm")
WITHOUT_USAGE = ("dlws-matrix-ecc.json", "victoriametrics-vector.json")


def test_every_file_is_read_without_damage(machine, telemetry):
    files = [file for pattern in FORMATS for file in sorted(telemetry.glob(f"{pattern}/*"))]
    assert len(files) > 50
    for file in files:
        if file.name in WITHOUT_USAGE:
            assert "no GPU utilisation" in machine.refusal("report", file)
            continue
        result = machine.json("report", file)
        [read] = result["inputs"]
        assert (read["rows"] > 0, read["damaged"], read["discarded"]) == (True, 0, 0), file
        assert result["gpus"] or result["servers"], file


def test_means_are_the_plain_ones_but_where_the_manual_says_why(machine, telemetry, source_tree):
    manual = (source_tree / "docs/sources.md").read_text()
    known = list(csv.DictReader((telemetry / "expected.tsv").read_text().splitlines(), delimiter="\t"))
    assert known
    for row in known:
        file = telemetry / row["file"]
        result = machine.json("report", file)
        assert (len(result["gpus"]), result["inputs"][0]["rows"]) == (int(row["gpus"]), int(row["rows"])), file
        busy = result["summary"]["busy_pct"]
        if row["mean_util_pct"] == "NA":
            assert busy is None, file
        elif f"{busy:.2f}" != row["mean_util_pct"]:
            assert busy == pytest.approx(float(row["mean_util_pct"]), abs=0.1), file
            assert f"| `{file.name}` | {row['mean_util_pct']} | {busy:.2f} |" in manual

        # The last reading stands for one period more, and a gap is unobserved.
        observed, unobserved = (3600 * result["summary"][key] for key in ("gpu_hours", "unobserved_gpu_hours"))
        if row["median_interval_s"] != "NA":
            period, longest = float(row["median_interval_s"]), float(row["max_gap_s"])
            assert observed + unobserved == pytest.approx(float(row["duration_s"]) + period, abs=period / 10), file
            assert unobserved >= longest - 1.1 * period if longest > 2.5 * period else unobserved == 0, file
        elif row["duration_from"] != "timestamps" and busy is not None:
            assert observed == pytest.approx(int(row["rows"]), rel=1e-4), file
