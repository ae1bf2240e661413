"""A real container engine with storage of its own, and an image that borrows this machine's /usr."""

import json
import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from processes import PATIENCE

IMAGE = "localhost/borrowed"
IMAGE_PRELOAD = "libresolv.so.2"


class Podman:
    def __init__(self, folder):
        """Skips the test where containers cannot run."""
        if os.geteuid() != 0:
            pytest.skip("containers that share the machine's users need root")
        if not shutil.which("podman") or not shutil.which("runc"):
            pytest.skip("containers need podman and runc, which 'scripts/deps ci' installs")
        self.engine = ["podman", "--root", folder / "root", "--runroot", folder / "run", "--tmpdir", folder / "tmp"]
        # These ask the least of the machine: no systemd, no overlay, and either version of cgroups.
        self.engine += ["--storage-driver=vfs", "--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none"]
        try:
            self._make_image(folder / "image")
            self._do(*self._run_options(), "--rm", IMAGE, "true")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"containers cannot run here: {error.stderr.strip()}")

    def _do(self, *arguments):
        argv = [*self.engine, *arguments]
        return subprocess.run(argv, check=True, capture_output=True, text=True, timeout=PATIENCE).stdout

    def _make_image(self, tree):
        (tree / "etc").mkdir(parents=True)
        for path in Path("/").iterdir():
            if path.is_symlink() and path.resolve().is_relative_to("/usr"):
                (tree / path.name).symlink_to(path.resolve())
        archive = shutil.make_archive(tree, "tar", tree)
        self._do("import", "--change", f"ENV LD_PRELOAD={IMAGE_PRELOAD}", archive, IMAGE)

    @staticmethod
    def _run_options():
        # Podman's own limits may be more than this machine grants.
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return ["run", "--network=host", f"--ulimit=nofile={files}", "--ulimit=nproc=4096", "-v", "/usr:/usr:ro"]

    def command(self, options, argv):
        """The words of a `podman run`."""
        return list(map(str, [*self.engine, *self._run_options(), *options, IMAGE, *argv]))

    def containers(self):
        """Running or not."""
        return json.loads(self._do("ps", "--all", "--format=json"))

    def execute(self, name, *argv):
        return self._do("exec", name, *argv)

    def stop(self, name):
        self._do("stop", "--time=0", name)

    def remove_all(self):
        self._do("rm", "--all", "--force", "--time=0")
