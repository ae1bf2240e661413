"""NVIDIA's own libraries find the driver through the gate. The simulator lacks the driver's private tables, so this
covers their start-up, which is when they look everything up."""

import re
import subprocess

import pytest

TOUCHES_THE_GPU = re.compile(r"cu(Launch|Mem|Stream|Event|Graph|Ctx)")


@pytest.mark.parametrize("library", ["cudart", "cudart_static", "cublasLt"])
def test_the_library_keeps_no_pointer_that_bypasses_the_gate(machine, library):
    client = machine.tool(f"client-{library}")
    if not client.exists():
        pytest.skip(f"the CUDA toolkit's {library} is not installed")
    symbols = subprocess.check_output(["nm", "--defined-only", machine.build / "sim/libcuda.so.1"], text=True)
    names = {int(line.split()[0], 16): line.split()[2].removeprefix("private_") for line in symbols.splitlines()}

    def read(result):
        assert result.returncode == 0, result.stderr
        status, *pointers = map(str.split, result.stdout.splitlines())
        direct = [names[int(offset, 16)] for file, offset in pointers if file.startswith("libcuda")]
        return status, direct, len(pointers)

    # These libraries keep what they allocate to the end.
    leaky = {"LSAN_OPTIONS": "detect_leaks=0"}
    status, direct, count = read(machine.execute([client], env=machine.without_gpudoze() | leaky))
    assert {"cuLaunchKernel", "cuMemAlloc_v2", "cuMemcpyDtoH_v2", "cuLaunchKernel_ptsz"} <= set(direct)

    gated_status, still_direct, gated_count = read(machine.gpudoze("run", client, env=leaky))
    assert gated_status == status
    assert list(filter(TOUCHES_THE_GPU.match, still_direct)) == []
    assert gated_count >= count
