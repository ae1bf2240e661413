"""Runs the C test programs. They are listed by source file, so one that the build forgot fails."""

import re
import subprocess
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
PROGRAMS = sorted(
    f"{folder}/{source.stem}" for folder in ("unit", "sim") for source in (TESTS / folder).rglob("test_*.c")
)


@pytest.mark.parametrize("program", PROGRAMS)
def test_program(program, build, clean_environment, tmp_path):
    result = subprocess.run(
        [build / "tests" / program],
        cwd=tmp_path,
        env=clean_environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=300,
    )
    assert result.returncode == 0, result.stdout
    assert re.search(r"\[  PASSED  \] [1-9]", result.stdout), result.stdout
