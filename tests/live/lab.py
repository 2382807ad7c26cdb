"""Driving a lab: a script with `up DIR`, `run DIR CMD...` and `down DIR`."""

import os
import subprocess
from contextlib import contextmanager

from tests.support import HPCVITALS, LOAD_CHECKS, Done

# A lab's nodes all report the one machine's load.
NO_LOAD_VARIABLES = "[all:vars]\n" + "".join(f"hpcvitals_{check}_enabled=false\n" for check in LOAD_CHECKS)


class Lab:
    script = None
    head = None  # Its line in an inventory.
    variables = NO_LOAD_VARIABLES
    settled = "true"  # A shell line that succeeds once the daemons answer.

    def __init__(self, folder):
        self.folder, self.state = folder, folder / "cluster"
        self.inside = [self.script, "run", self.state]

    @classmethod
    @contextmanager
    def started(cls, folder, **settings):
        lab = cls(folder)
        try:
            # On a busy machine a daemon can give up registering. A lab that never starts is a failure.
            up = [cls.script, "up", lab.state]
            assert any(subprocess.run(up, env=os.environ | settings, timeout=400).returncode == 0 for _ in range(3))
            yield lab
        finally:
            subprocess.run([cls.script, "down", lab.state], check=True, timeout=120)

    def shell(self, line):
        done = subprocess.run([*self.inside, "bash", "-ec", line], cwd=self.folder, capture_output=True, timeout=400)
        assert done.returncode == 0, f"{line}: {done.stderr}"
        return done.stdout.decode(errors="replace").strip()

    def wait_for(self, line):
        self.shell(f"until {line}; do ((SECONDS < 90)); sleep 0.3; done")

    def hpcvitals(self, *arguments, head=None, env=None):
        (self.folder / "hosts").write_text(f"{head or self.head}\n{self.variables}")
        return Done([*self.inside, *HPCVITALS, *arguments, "-i", "hosts"], self.folder, env)

    @contextmanager
    def broken(self, by, mend):
        try:
            self.shell(by)
            yield
        finally:
            self.shell(mend)
            self.wait_for(self.settled)
