"""The hand-over benchmark runs to its end. Its times mean nothing on the simulator, but its byte counts do."""

import json

from machine import SMALL


def test_the_hand_over_benchmark(machine):
    options = "--json --sizes 16M --cycles 2 --parts cycles --kinds weights --contenders parked-now,driver,copier"
    result = machine.execute([machine.build / "bench/handover/handover", *options.split()])
    assert result.returncode == 0, result.stdout + result.stderr
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert all(record["simulated"] for record in records)
    assert records[-1]["type"] == "summary" and records[-1]["failed"] == records[-1]["missed"] == 0

    repeats = {each["contender"]: each for each in records if each["type"] == "cycle" and each["cycle"] == "repeat"}
    ours = repeats.pop("parked-now")
    assert 0 < ours["bytes_out"] <= 0.1 * SMALL and SMALL / 2 < ours["bytes_in"] <= 0.75 * SMALL
    assert {name: each["bytes_in"] for name, each in repeats.items()} == {"driver": SMALL, "copier": SMALL}
