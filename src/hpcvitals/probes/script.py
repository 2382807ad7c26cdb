"""The script that one host is sent."""

import re
import shlex
from functools import cache
from importlib.resources import files

from hpcvitals.inventory.probing import Request
from hpcvitals.probes import placement

INTERVAL = 1  # Seconds between the two samples of CPU time.


@cache
def build_script(request: Request, timeout: float) -> str:
    """Sections get half of the deadline, which leaves the rest for a slow login."""
    calls = [
        "section placement placement",
        *(f"ask mount{number} wanted_mount {shlex.quote(path)}" for number, path in enumerate(request.mounts)),
        *(f"ask unit{number} unit {shlex.quote(unit)}" for number, unit in enumerate(request.units)),
    ]
    for number, (name, command) in enumerate(request.commands):  # The command may hold a secret, and is not echoed.
        calls += [
            f"echo 'site{number}.asked|'{shlex.quote(name)}",
            f"section site{number} site_probe {shlex.quote(command)}",
        ]
    common = re.sub(r"(?m)^ *(#.*\n)?", "", files(__package__).joinpath("probe.sh").read_text())
    return "\n".join(
        (
            f"export INTERVAL={INTERVAL}",
            f"PATIENCE={max(INTERVAL + 1, int(timeout / 2))}",
            f"placement() {{\n{placement.script()}\nprintf '\\n%s\\n' \"$(date +%s.%N)\"\n}}",
            "sections() {",
            *calls,
            "}",
            common,
        )
    )
