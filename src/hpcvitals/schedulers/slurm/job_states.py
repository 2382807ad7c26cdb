"""What Slurm's job ids, states and reasons mean."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from hpcvitals.model import JobState, Outcome, Wait
from hpcvitals.schedulers.slurm import values

OUTCOMES: dict[str, Outcome] = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "SPECIAL_EXIT": "failed",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "OUT_OF_MEMORY": "out_of_memory",
    "NODE_FAIL": "node_failed",
    "CANCELLED": "cancelled",
    "PREEMPTED": "cancelled",
    "REVOKED": "cancelled",
    "BOOT_FAIL": "start_failed",
    "LAUNCH_FAILED": "start_failed",
}
# First match wins, since JSON gives a state with its flags: ["CANCELLED", "COMPLETING"].
_STATES: dict[str, JobState] = {
    "COMPLETING": "exiting",
    "STAGE_OUT": "exiting",
    "SPECIAL_EXIT": "held",
    "REQUEUE_HOLD": "held",
    "RESV_DEL_HOLD": "held",
    "PENDING": "pending",
    "REQUEUED": "pending",
    "REQUEUE_FED": "pending",
    "EXPEDITING": "pending",
    "SUSPENDED": "suspended",
    "STOPPED": "suspended",
    "RUNNING": "running",
    "CONFIGURING": "running",
    "RESIZING": "running",
    "SIGNALING": "running",
}
# Reasons that no amount of waiting cures.
_OBSTACLES = {
    "DependencyNeverSatisfied": "a job that it depends on did not end as it needs",
    "PartitionTimeLimit": "it asks for more time than the partition allows",
    "PartitionNodeLimit": "it asks for a number of nodes that the partition does not allow",
    "PartitionConfig": "it asks for more than the partition has",
    "MaxMemPerLimit": "it asks for more memory than the partition allows",
    "BadConstraints": "no node meets its constraints",
    "InvalidAccount|AccountNotAllowed|Job's account not permitted.*": "its account is not valid there",
    "InvalidQOS|QOSNotAllowed|Job's QOS not permitted.*": "its QOS is not valid there",
    ".* not in group permitted.*": "its owner may not use the partition",
    r"(QOS|Assoc)Max\w*Per(Job|Node)\w*": "it asks for more than its QOS or account allows one job",
    r"QOSMin\w*": "it asks for less than its QOS requires",
}
_WAITS: dict[str, Wait] = {
    "None|Priority|Resources": "turn",
    "Dependency": "dependency",
    "BeginTime": "begin_time",
    r"Licenses\w*": "licence",
    r"Reservation\w*|ReqNodeNotAvail.*[Rr]eserv.*": "reservation",
    "PartitionDown|PartitionInactive": "queue_closed",
    "ReqNodeNotAvail.*|NodeDown|Nodes.required.for.job.*": "nodes_unavailable",
    r"(QOS|Assoc|Max)\w*|JobArrayTaskLimit|AccountingPolicy": "limit",
}

_Holder = Literal["owner", "admin", "system"]


class Meaning(NamedTuple):
    state: JobState
    flags: tuple[str, ...]
    outcome: Outcome | None = None
    reason: str | None = None
    wait: Wait | None = None
    obstacle: str | None = None
    held_by: _Holder | None = None


def _holder(reason: str, flags: tuple[str, ...], no_priority: bool) -> _Holder | None:
    reason = reason.lower()
    # The owner asks for these with `scontrol requeuehold`, or with an exit code in RequeueExitHold.
    if reason == "jobhelduser" or reason.startswith("job requeued in") or "SPECIAL_EXIT" in flags:
        return "owner"
    if reason == "jobheldadmin":
        return "admin"
    if reason in ("jobholdmaxrequeue", "reservationdeleted") or "RESV_DEL_HOLD" in flags:
        return "system"
    if re.search(r"\bheld\b", reason) or (no_priority and reason != "none" and _wait(reason) == "other"):
        return "system"
    return "owner" if "REQUEUE_HOLD" in flags else None


def _wait(reason: str) -> Wait:
    return next((wait for pattern, wait in _WAITS.items() if re.fullmatch(pattern, reason, re.IGNORECASE)), "other")


@lru_cache(maxsize=65536)
def meaning(state: str, reason: str | None, no_priority: bool = False, has_nodes: bool = False) -> Meaning:
    """`reason` is None where it cannot be trusted. A state that we do not know is kept in the flags."""
    flags = tuple(re.findall(r"[A-Z][A-Z_]+", state.partition(" by ")[0].upper()))
    if not flags:
        raise ValueError("it has no state")
    found = next((ours for name, ours in _STATES.items() if name in flags), None)
    if found is None and (outcome := next((OUTCOMES[f] for f in flags if f in OUTCOMES), None)):
        return Meaning("ended", flags, outcome)
    found = found or ("running" if has_nodes else "pending")
    if found not in ("pending", "held") or reason is None:
        return Meaning(found, flags)
    reason = reason or "None"
    if not re.search(r"\s", reason):
        reason = reason.replace("_", " ")  # scontrol prints blanks as underscores.
    # squeue merges an array's waiting tasks into one row, and joins their reasons: "Priority,JobHeldAdmin".
    first, *others = re.split(r",(?=[A-Z][A-Za-z]+(?:,[A-Z][A-Za-z]+)*$)", reason)
    meanings = [_waiting(first, flags, no_priority), *(_waiting(other, flags, False) for other in others)]
    fault = next((m for m in meanings if m.wait == "never" or m.held_by in ("admin", "system")), None)
    if fault and others:
        some = " for some of its tasks"
        return fault._replace(reason=f"{fault.reason}{some}", obstacle=fault.obstacle and fault.obstacle + some)
    return meanings[0]


def _waiting(reason: str, flags: tuple[str, ...], no_priority: bool) -> Meaning:
    for pattern, obstacle in _OBSTACLES.items():
        if re.fullmatch(pattern, reason, re.IGNORECASE):
            return Meaning("pending", flags, reason=reason, wait="never", obstacle=f"{obstacle} ({reason})")
    if holder := _holder(reason, flags, no_priority):
        return Meaning("held", flags, reason=reason, held_by=holder)
    return Meaning("pending", flags, reason=values.given(reason), wait=_wait(reason))


class Identity(NamedTuple):
    id: str
    tasks: int | None = 1
    array_id: str | None = None
    coupled: bool = False
    aliases: tuple[str, ...] = ()


def shown_identity(text: str) -> Identity:
    """From the id as squeue and sacct show it."""
    array, underscore, tasks = text.partition("_")
    if underscore:
        whole = tasks.isdigit() or tasks.endswith("]")
        return Identity(text, values.task_count(tasks.strip("[]")) if whole else None, array)
    return Identity(text, coupled="+" in text)


def identify(
    job_id: str, array: str | None, tasks: str | None, het: str | None, offset: str | None, sluid: str | None = None
) -> Identity:
    """The id that squeue shows: 11_1, 11_[3-10%2] or 12+1. A cgroup has the raw number, or from 26.05 the SLUID."""
    if not job_id.isalnum():
        raise ValueError(f"{job_id} is not a job id")
    aliases = (sluid,) if sluid else ()
    if array and tasks:
        if tasks.isdigit():
            return Identity(f"{array}_{tasks}", 1, array, False, (job_id, *aliases))
        return Identity(f"{array}_[{tasks}]", values.task_count(tasks), array, False, (job_id, *aliases))
    if het:
        return Identity(f"{het}+{offset or 0}", 1, None, True, (job_id, *aliases))
    return Identity(job_id, 1, None, False, aliases)
