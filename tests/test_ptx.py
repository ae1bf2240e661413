"""NVIDIA's assembler must take the mover's kernels, and keep all their data in registers."""

import os
import re
import subprocess
from pathlib import Path

import pytest

PTXAS = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda") / "bin" / "ptxas"

USAGE = re.compile(
    r"Function properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads"
)


@pytest.mark.skipif(not PTXAS.exists(), reason=f"the CUDA toolkit is not installed: there is no {PTXAS}")
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_100"])
def test_the_kernels_assemble_with_no_spills_and_no_stack(architecture, build, tmp_path):
    if architecture not in subprocess.run([PTXAS, "--help"], capture_output=True, text=True).stdout:
        pytest.skip(f"{PTXAS} does not know {architecture}")
    result = subprocess.run(
        [PTXAS, "-v", f"-arch={architecture}", build / "src" / "mover_kernels.ptx", "-o", tmp_path / "kernels.cubin"],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    usage = {name: sum(map(int, sizes)) for name, *sizes in USAGE.findall(result.stderr)}
    assert usage == {"scan": 0, "pack": 0, "unpack": 0}, result.stderr
