"""What Slurm's node states mean."""

import re
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from hpcvitals.model import Node, NodeState, Transition

# Up to 20.11, most flags are a mark after the state.
_MARKS = {
    "*": "NOT_RESPONDING",
    "~": "POWERED_DOWN",
    "#": "POWERING_UP",
    "%": "POWERING_DOWN",
    "!": "POWER_DOWN",
    "$": "MAINTENANCE",
    "@": "REBOOT_REQUESTED",
    "^": "REBOOT_ISSUED",
    "-": "PLANNED",
}
# Every node has one of these. Up to 20.11, those after FUTURE can stand alone.
KNOWN_STATES = frozenset(
    {"IDLE", "ALLOCATED", "MIXED", "DOWN", "UNKNOWN", "ERROR", "FUTURE"}
    | {"MAINTENANCE", "RESERVED", "REBOOT", "COMPLETING", "DRAIN", "FAIL", "FAILING", "POWERED_DOWN", "INVALID_REG"}
    | {"PLANNED", "PERFCTRS", "POWER_DOWN", "POWER_UP", "POWERING_UP", "REBOOT_ISSUED", "CLOUD"}
)
REBOOTED = "Node unexpectedly re"  # As far as sinfo shows it.
_NOT_ANSWERING = frozenset(
    {"NOT_RESPONDING", "POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "REBOOT_ISSUED", "INVALID_REG", "FAIL"}
)
_OLD_NAMES = {"POWER": "POWERED_DOWN", "MAINT": "MAINTENANCE", "DRAINED": "DRAIN", "DRAINING": "DRAIN"}


class _Meaning(NamedTuple):
    flags: tuple[str, ...]
    state: NodeState
    transition: Transition | None


def _transition(flags: set[str]) -> Transition | None:
    if flags & {"REBOOT_ISSUED", "REBOOT"}:
        return "rebooting"
    if flags & {"POWERING_UP"} and "DOWN" not in flags:
        return "powering up"
    if "POWERING_DOWN" in flags:
        return "powering down"
    return "completing" if "COMPLETING" in flags else None


@cache
def _meaning(text: str, has_jobs: bool) -> _Meaning:
    words = re.findall(r"[A-Z_0-9]+|[*~#%!$@^-]", text.upper())
    if not words:
        raise ValueError("it has no state")
    if re.search(r"\x1b|\[[\d;]*m", text):  # The code's last letter would become part of a word.
        raise ValueError("its state has a colour code in it")
    ordered = tuple(dict.fromkeys(_MARKS.get(word) or _OLD_NAMES.get(word, word) for word in words))
    flags = set(ordered)
    transition = _transition(flags)
    asleep = bool(flags & {"POWERED_DOWN", "POWERING_DOWN", "FUTURE"}) and transition != "powering up"
    # A node that is off or booting is silent, and Slurm flags that too.
    silent = bool(flags & {"NOT_RESPONDING", "UNKNOWN"}) and not asleep and transition != "powering up"
    state: NodeState = "up"
    if "DOWN" in flags or silent:
        state = "down"
    elif flags & {"FAIL", "FAILING", "INVALID_REG", "INVAL", "ERROR"}:
        state = "error"
    elif "DRAIN" in flags:
        state = "draining" if has_jobs or flags & {"ALLOCATED", "MIXED", "COMPLETING"} else "drained"
    elif "MAINTENANCE" in flags:
        state = "maintenance"
    elif asleep:
        state = "off"
    return _Meaning(ordered, state, transition)


def _only_rebooted(flags: tuple[str, ...], fields: dict[str, Any]) -> bool:
    """A drained node is marked down too, but keeps its drain's reason, so there only the times tell."""
    if "DOWN" not in flags or _NOT_ANSWERING.intersection(flags):
        return False
    booted, since = fields.get("booted"), fields.get("since")
    rebooted_since_drain = "DRAIN" in flags and booted and since and booted >= since
    return bool(rebooted_since_drain) or REBOOTED in (fields.get("reason") or "")


def make_node(*, state: str, load: float | None, system: str | None, last_busy: datetime | None, **fields: Any) -> Node:
    flags, meaning, transition = _meaning(state, bool(fields.get("cpus_used")))
    # A dead node keeps its last load, or from 23.11 shows 0.
    current = meaning not in ("down", "off") and "POWERED_DOWN" not in flags
    # LastBusyTime is set as the last job begins to leave.
    emptied = transition == "completing" and "IDLE" in flags
    release = (system or "").split()[1:2]
    return Node(
        state=meaning,
        flags=flags,
        transition=transition,
        transition_since=last_busy if emptied else None,
        powered_down="POWERED_DOWN" in flags and transition != "powering up",
        reboot_pending="REBOOT_REQUESTED" in flags,
        in_maintenance="MAINTENANCE" in flags,
        unexpected_reboot=_only_rebooted(flags, fields),
        reserved="RESERVED" in flags or "PLANNED" in flags,
        load=load if current else None,
        kernel=release[0] if release else None,
        last_busy=last_busy,
        **fields,
    )
