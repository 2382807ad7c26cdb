"""PBS's letters, comments and exit codes in the model's words."""

import re
from functools import lru_cache
from typing import Literal

from hpcvitals.model import JobState, Outcome, Wait

STATES: dict[str, JobState] = {
    "Q": "pending",
    "W": "pending",
    "T": "pending",
    "B": "pending",  # An array that has begun stands for the subjobs that have not.
    "H": "held",
    "R": "running",
    "S": "suspended",
    "U": "suspended",
    "E": "exiting",
    "F": "ended",
    "X": "ended",
    "M": "ended",  # Moved to another server.
}

# From JOB_EXEC_* in job.h. Any other negative code is a plain failure.
_CODES: dict[Outcome, tuple[int, ...]] = {
    "start_failed": (-1, -2, -3, -7, -10, -13, -15, -16, -17, -21, -22, -23, -30),
    "node_failed": (-4, -5, -6, -14, -20),
    "cancelled": (-11, -12, -18, -19),
    "out_of_memory": (-26, -27),
    "timeout": (-28, -29),
}
EXIT_CODES = {code: outcome for outcome, codes in _CODES.items() for code in codes}

RESERVATION_QUEUE = re.compile(r"[RSM]\d+")

_DEPENDENCY_SUBSTATE = "22"
_COMMENTS: tuple[tuple[str, Wait], ...] = (
    (r"^can never run", "never"),
    (r"queue not started|not an execution queue", "queue_closed"),
    (r"amount of server resource|licen[sc]e", "licence"),
    (r"limit|amount of queue resource|max_run", "limit"),
    (r"reservation|dedicated time|prime ?time", "reservation"),
    (r"offline|ineligible state|is down", "nodes_unavailable"),
    (r"insufficient amount|not enough|no available|strict|top job|starving|^job array began|^job run at", "turn"),
)


@lru_cache(maxsize=4096)
def wait_in(comment: str) -> Wait:
    if not comment:
        return "turn"
    return next((wait for pattern, wait in _COMMENTS if re.search(pattern, comment, re.IGNORECASE)), "other")


def awaits_dependency(said: dict[str, str]) -> bool:
    """PBS makes a job wait for another with a system hold."""
    if said.get("Hold_Types") != "s":
        return False
    if "substate" in said:
        return said["substate"] == _DEPENDENCY_SUBSTATE
    return "after" in said.get("depend", "")


def holder(said: dict[str, str]) -> Literal["owner", "admin", "system"] | None:
    holds = set(said.get("Hold_Types", ""))
    if said.get("substate") == _DEPENDENCY_SUBSTATE or ("u" in holds and "after" in said.get("depend", "")):
        holds.discard("s")
    if "o" in holds or ("s" in holds and said.get("comment", "").startswith("Job held by")):
        return "admin"
    if holds & {"s", "p"}:
        return "system"
    return "owner" if "u" in holds else None
