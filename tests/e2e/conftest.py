import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("machine", "program")

from machine import Machine  # noqa: E402
from processes import adopt_orphans  # noqa: E402


@pytest.fixture
def machine(build, clean_environment):
    """A simulated machine with an installation of its own. A sanitizer's report from any process fails the test."""
    adopt_orphans()
    # Not under pytest's own folder, which other users cannot enter.
    folder = Path(tempfile.mkdtemp(prefix="gpudoze-test-"))
    machine = Machine(build, folder, clean_environment)
    yield machine
    try:
        machine.close()
    finally:
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def plain_build_only(sanitized):
    if sanitized:
        pytest.skip("concerns the build that is shipped, not the sanitized one")
