"""What we ask a live pool: one run of `survey`, on this machine."""

import json
import sys
import time

from hpcvitals.capture.live import Questions
from hpcvitals.capture.recording import Command
from hpcvitals.inventory import Head
from hpcvitals.inventory.variables import Readers, assignments, names
from hpcvitals.schedulers.htcondor.document import SOURCES

VARIABLES: Readers = {"collectors": names, "exclude_schedds": names, "condor_params": assignments}


def questions(head: Head) -> Questions:
    wanted = [source for source in SOURCES if source not in head.skip_sources]
    if not wanted:
        return Questions([])
    request = {
        "collectors": head.options.get("collectors") or ([head.address] if head.address else []),
        "excluded": head.options.get("exclude_schedds", ()),
        "params": head.options.get("condor_params", {}),
        "sources": wanted,
        "window": head.window.total_seconds(),
        # A moment and not a span, so that a slow start still leaves time to print what did answer.
        "deadline": time.time() + head.timeout - min(max(head.timeout * 0.15, 1.5), head.timeout / 2),
    }
    argv = (sys.executable, "-P", "-m", "hpcvitals.schedulers.htcondor.survey", json.dumps(request))
    return Questions([Command(wanted[0], argv, name="pool", label="the HTCondor query", here=True, private=True)])
