import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("jobs", "machine", "program", "serving", "stage")

from jobs import Jobs  # noqa: E402
from machine import Machine  # noqa: E402
from processes import adopt_orphans  # noqa: E402
from serving import Gateway  # noqa: E402
from stage import Stage  # noqa: E402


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


@pytest.fixture
def jobs(machine):
    jobs = Jobs(machine)
    yield jobs
    jobs.close()


@pytest.fixture
def gateway(machine):
    """Its `start` runs a daemon with services on the machine."""
    gateway = Gateway(machine)
    yield gateway
    gateway.close()


@pytest.fixture
def stage(gateway):
    """A gateway whose clients and servers are played by the test."""
    stage = Stage(gateway)
    yield stage
    stage.close()


@pytest.fixture(scope="session")
def plain_build_only(sanitized):
    if sanitized:
        pytest.skip("concerns the build that is shipped, not the sanitized one")


@pytest.fixture
def telemetry(source_tree):
    """The folder of real logs."""
    folder = source_tree.parent / "shared/data/telemetry"
    if not folder.is_dir():
        pytest.skip("../shared/data/telemetry is absent")
    return folder
