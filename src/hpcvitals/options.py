"""The options that the command line and plain pytest share."""

import shlex
from pathlib import Path
from typing import Any

SOURCE: dict[str, dict[str, Any]] = {
    "--inventory": {"type": Path, "metavar": "FILE", "help": "an Ansible inventory"},
    "--snapshot": {
        "type": Path,
        "metavar": "PATH",
        "action": "append",
        "help": "a recorded zip, saved scheduler output, or a folder of it; may be repeated (default: go live)",
    },
    "--at": {"metavar": "ISO-TIME", "help": "the time to take as now"},
    "--timezone": {"metavar": "ZONE", "help": "the zone of times that carry none, such as Europe/Oslo"},
}
SELECTION: dict[str, dict[str, Any]] = {
    "--limit": {"metavar": "NODESET", "help": "only these nodes, their jobs, and the services"},
    "--subject": {"metavar": "NAME", "help": "only the node, job, user, queue or service of this exact name"},
    "--set": {
        "metavar": "CHECK.SETTING=VALUE",
        "action": "append",
        "help": "override a setting for every subject; may be repeated",
    },
}


def scope(selection: dict[str, str | None]) -> str | None:
    """The options that narrowed a run, as one would type them."""
    return " ".join(f"{flag} {shlex.quote(value)}" for flag, value in selection.items() if value) or None
