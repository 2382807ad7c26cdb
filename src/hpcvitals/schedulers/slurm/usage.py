"""What a job used, from its steps: accounting has no figure for the memory of a whole job."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from hpcvitals.model import Job

# These last as long as the job, and run no tasks of their own on its other nodes.
_WRAPPERS = ("batch", "extern", "interactive")


class Step(NamedTuple):
    name: str  # What follows the dot in its id.
    started: datetime | None
    ended: datetime | None
    largest_task: int | None
    all_tasks: int | None  # The sum of their peaks.
    virtual_memory: int | None
    sampled_cpu_time: timedelta | None


def _most_at_once(steps: Sequence[Step]) -> int:
    """Steps that overlap add up. Those that follow each other do not."""
    total = sum(step.all_tasks or 0 for step in steps)
    if len(steps) < 2:
        return total
    changes = []
    for step in steps:
        if not step.started or not step.ended:
            return total
        # Times are whole seconds, and one step starts in the second that the last one ends.
        end = max(step.ended, step.started + timedelta(microseconds=1))
        changes += [(step.started, step.all_tasks or 0), (end, -(step.all_tasks or 0))]
    most = level = 0
    for _, change in sorted(changes):
        level += change
        most = max(most, level)
    return most


def _cpu_time(job: Job, steps: Sequence[Step]) -> timedelta | None:
    """The exact figure leaves out the children of a step that was killed. The sampled one has them."""
    if job.outcome in ("completed", "failed") or not job.elapsed or not job.cpus:
        return job.cpu_time
    sampled = sum((step.sampled_cpu_time for step in steps if step.sampled_cpu_time), timedelta())
    plausible = sampled.total_seconds() <= 2 * job.cpus * job.elapsed.total_seconds()
    return (max(sampled, job.cpu_time or sampled) or None) if plausible else job.cpu_time


def with_usage(job: Job, steps: Sequence[Step]) -> Job:
    if not steps:
        return job
    launched = [step for step in steps if step.name not in _WRAPPERS]
    # An MPI that starts its ranks over ssh leaves no step, so only the first node was measured.
    partial = not launched and (job.node_count or len(job.nodes)) > 1
    known = not partial and all(step.all_tasks or not step.largest_task for step in steps)
    total = sum(step.all_tasks or 0 for step in steps if step.name in _WRAPPERS) + _most_at_once(launched)
    return replace(
        job,
        interactive=not job.coupled and all(step.name != "batch" for step in steps),
        cpu_time=_cpu_time(job, steps),
        cpu_time_partial=partial,
        memory_used=max(step.largest_task or 0 for step in steps) or None,
        memory_used_total=total if known and total else None,
        virtual_memory_used=max(step.virtual_memory or 0 for step in steps) or None,
    )
