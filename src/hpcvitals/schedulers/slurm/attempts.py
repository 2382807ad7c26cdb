"""A requeued job has an accounting record for each attempt, and is still one job."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta

from msgspec.structs import replace

from hpcvitals.model import Job, Node
from hpcvitals.schedulers.interface import Draft, Reading

_NOTICED_WITHIN = timedelta(minutes=1)


@dataclass
class Accounting(Reading):
    earlier: dict[str, list[Job]] = field(default_factory=dict)  # Each job's attempts before its last.

    def take(self, attempts: Iterable[Job]) -> None:
        """`attempts` come oldest first."""
        last: dict[str, Job] = {}
        for job in attempts:
            before = last.get(job.id)
            if before and before.user != job.user:  # The job numbers have wrapped around.
                self.earlier.pop(job.id, None)
            elif before and before != job and "RESIZING" not in before.flags:
                self.earlier.setdefault(job.id, []).append(before)
            last[job.id] = job
        self.jobs = list(last.values())


def _failed_during(node: Node, attempt: Job) -> bool:
    if not attempt.started or not attempt.ended:
        return False
    marked = node.state != "up" and node.since and abs(node.since - attempt.ended) <= _NOTICED_WITHIN
    return bool(marked or (node.booted and attempt.started < node.booted <= attempt.ended + _NOTICED_WITHIN))


def _lost_on(attempt: Job, nodes: dict[str, Node]) -> tuple[str, ...]:
    """Before 23.02 Slurm does not say which of a job's nodes failed, so the nodes' own times must tell."""
    if attempt.lost_on or attempt.outcome != "node_failed":
        return attempt.lost_on
    if len(attempt.nodes) == 1:
        return attempt.nodes
    return tuple(name for name in attempt.nodes if name in nodes and _failed_during(nodes[name], attempt))


def _with_past(job: Job, earlier: list[Job], nodes: dict[str, Node]) -> Job:
    attempts = [*earlier, job]
    return replace(
        job,
        restarts=max(job.restarts or 0, len(earlier)) if earlier else job.restarts,
        submitted=attempts[0].submitted or job.submitted,  # A requeue resets it.
        preemptible=any(attempt.preemptible for attempt in attempts),
        lost_on=tuple(dict.fromkeys(name for attempt in attempts for name in _lost_on(attempt, nodes))),
    )


def _same_attempt(listed: Job, record: Job) -> bool:
    """Start times are not compared: one of them may have been read in the wrong zone."""
    over = record.state == "ended" or "REQUEUED" in record.flags
    return not over or (listed.state in ("ended", "exiting") and record.flags[0] in listed.flags) or not listed.restarts


def complete_attempts(draft: Draft) -> None:
    records: dict[str, tuple[Job, list[Job]]] = {}
    for reading in reversed(draft.readings):
        if isinstance(reading, Accounting):
            records |= {job.id: (job, reading.earlier.get(job.id, [])) for job in reading.jobs}
    nodes = {node.name: node for node in draft.nodes}
    for position, job in enumerate(draft.jobs):
        if job.id not in records and job.outcome != "node_failed":
            continue
        record, earlier = records.get(job.id, (job, []))
        retried = record is not job and not _same_attempt(job, record)
        if retried:
            earlier = [*earlier, record]
        elif record is not job:
            holds, lost_on = job.holds or record.holds, job.lost_on or record.lost_on
            job = replace(job, cpu_time_partial=record.cpu_time_partial, holds=holds, lost_on=lost_on)
        if retried or job.state != "ended":  # The figures are of another attempt, or only of the steps that are over.
            job = replace(job, cpu_time=None, memory_used=None, memory_used_total=None, virtual_memory_used=None)
        draft.jobs[position] = _with_past(job, earlier, nodes) if earlier or job.outcome == "node_failed" else job
