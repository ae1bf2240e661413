"""Submits jobs on a machine, and reads what they have done from files that they write themselves."""

import contextlib
import json
import signal
from pathlib import Path

from machine import SANITIZER_REPORT
from processes import alive, send_signal, wait_for_entry, wait_until


def gate(name):
    """A line of shell that waits until the test opens that gate."""
    return f"until test -e {name}.gate; do sleep 0.02; done"


class Jobs:
    def __init__(self, machine):
        self.machine = machine

    def submit(self, name, script, *flags, **options):
        """The script first notes its start in the journal."""
        line = f"echo {name} >>journal; {script}"
        return self.command(name, ["sh", "-c", line], *flags, **options)

    def command(self, name, argv, *flags, **options):
        result = self.machine.gpudoze("submit", "--name", name, *flags, "--", *argv, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def journal(self):
        path = self.machine.folder / "journal"
        return path.read_text().split() if path.exists() else []

    def wait_for_starts(self, name, count=1):
        wait_until(lambda: self.journal().count(name) >= count, f"start {count} of {name}")

    def open_gate(self, name):
        (self.machine.folder / f"{name}.gate").touch()

    def all(self, **options):
        return {job["name"]: job for job in self.machine.json("ps", **options)["jobs"]}

    def wait_for(self, name, **wanted):
        return wait_for_entry(lambda: self.all().get(name), name, wanted)

    def wait(self, *arguments, **options):
        return self.machine.gpudoze("wait", *arguments, **options).returncode

    def log(self, name, **options):
        result = self.machine.gpudoze("logs", name, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def keepers(self):
        """From each job's name to its keeper, or to the watcher of its inputs."""
        found = {}
        for pid in self.machine.running():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                argv = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
                if argv[0].endswith(b"/gpudoze-keeper"):
                    found.setdefault(argv[1].decode(), pid)
        return found

    def close(self):
        """Jobs outlive the daemon, so it must go first for the machine to find them."""
        if self.machine.daemon:
            self.machine.stop_daemon()
        elif (ps := self.machine.gpudoze("ps", "--json")).returncode == 0 and (
            daemon := json.loads(ps.stdout)["daemon"]
        ):
            send_signal(daemon["pid"], signal.SIGTERM)
            wait_until(lambda: not alive(daemon["pid"]), "the daemon to stop")
        for log in self.machine.dir.glob("job-logs/*/*.log"):
            assert not SANITIZER_REPORT.search(text := log.read_text(errors="replace")), text
