"""Jobs that have not ended, from their rows in the listings and their details."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal

from hpcvitals.model import Job, JobState
from hpcvitals.schedulers.gridengine.nodes import is_suspended
from hpcvitals.schedulers.gridengine.records import Details, Host, Request, Row, Task
from hpcvitals.schedulers.gridengine.requests import INTERACTIVE_NAMES, amounts, may_span_hosts
from hpcvitals.schedulers.gridengine.values import task_count

Holder = Literal["owner", "admin", "system"]

_NO_DETAILS, _NO_TASK, _NO_REQUEST = Details(), Task(), Request()
_HOLD_NAMES: dict[Holder | None, str] = {"admin": "operator", "system": "system"}
_ZERO = timedelta()
_STARTED = 64 | 128  # JAT_status: transferring or running.


def rows_from(details: dict[str, Details]) -> Iterator[Row]:
    """For qstat -j with no other list. Only the scheduler's messages, if it gives any, show holds and errors."""
    for number, job in details.items():
        started = [task for task, found in job.tasks.items() if found.status & _STARTED]
        for task in started:
            yield Row(number, task if job.array else None, "r", slots=job.slots or 1)
        if not started:
            held = job.request.waits_for or "Job is in hold state" in job.messages
            state = "Eqw" if "Job is in error state" in job.messages else "hqw" if held else "qw"
            yield Row(number, None, state, slots=job.slots or 1)


def _state(row: Row, request: Request, holder: Holder | None) -> JobState:
    if "E" in row.state:
        return "error"
    if "d" in row.state or "x" in row.state:
        return "exiting"
    if is_suspended(row):
        return "suspended"
    if not row.waiting:
        return "running"
    return "held" if "h" in row.state and (holder in ("admin", "system") or not request.waits_for) else "pending"


def _task(row: Row, details: Details) -> Task:
    if row.tasks and not row.tasks.isdecimal() and "E" in row.state:
        first = row.tasks.partition(",")[0].partition("-")[0]
        return details.tasks.get(first, _NO_TASK)
    if row.tasks:
        return details.tasks.get(row.tasks, _NO_TASK)
    return next(iter(details.tasks.values()), _NO_TASK)


def _queue_limit(row: Row, hosts: dict[str, Host]) -> timedelta | None:
    for queue, host in row.places:
        instance = hosts[host].instances.get(queue) if host in hosts else None
        return instance.max_time if instance else None
    return None


def _holds(row: Row, request: Request, holder: Holder | None) -> str | None:
    if "h" not in row.state:
        return None
    if request.waits_for and holder not in _HOLD_NAMES:
        return f"for job {', '.join(request.waits_for)}"
    return _HOLD_NAMES.get(holder) or ("user" if holder else "held")


def build_job(
    row: Row,
    details: Details | None,
    holder: Holder | None,
    hosts: dict[str, Host],
    restarts: int | None,
    now: datetime,
) -> Job:
    request = details.request if details else row.request or _NO_REQUEST
    details, asked = details or _NO_DETAILS, amounts(request, row.slots)
    state, task, waiting = _state(row, request, holder), _task(row, details), row.waiting
    started = None if waiting else task.started or row.started
    queues: tuple[str, ...]
    nodes: tuple[str, ...]
    if len(row.places) == 1:
        [(queue, host)] = row.places
        queues, nodes = (queue,) if queue else (), (host,) if host else ()
    else:
        queues, nodes = (tuple(dict.fromkeys(place[part] for place in row.places if place[part])) for part in (0, 1))
    reason = task.message if state == "error" else None
    if state == "held" and holder in _HOLD_NAMES:
        reason = f"qhold -h {_HOLD_NAMES[holder][0]}"
    name, submitted, queue_limit = (
        details.name or row.name,
        details.submitted or row.submitted,
        _queue_limit(row, hosts),
    )
    spread = may_span_hosts(request, row.slots) if row.master_only or not nodes else len(nodes) > 1
    partial = spread and not task.has_parts and not waiting
    cpu, resident, virtual = task.usage.get("cpu"), task.usage.get("maxrss"), task.usage.get("maxvmem")
    # Until its execd has measured a job, every figure is zero.
    cpu_time = timedelta(seconds=min(abs(cpu), 1e11)) if cpu is not None and (cpu or virtual) else row.cpu_time
    return Job(
        id=row.id,
        state=state,
        name=name,
        user=row.user or details.user,
        group=details.group,
        account=row.project or details.project,
        queues=queues,
        tasks=task_count(row.tasks) if row.tasks and waiting else 1,
        array_id=row.number if row.tasks else None,
        interactive=details.interactive or name in INTERACTIVE_NAMES,
        whole_nodes=asked.exclusive,
        flags=(row.state,),
        reason=reason,
        held_by=holder if state == "held" else None,
        holds=_holds(row, request, holder),
        cpus=row.slots,
        memory=asked.memory,
        gpus=asked.gpus,
        nodes=nodes,
        node_count=1 if row.slots == 1 else None if row.master_only else len(nodes) or None,
        cpus_per_node=1 if waiting else None,
        reservation=details.reservation,
        submitted=submitted,
        queued=submitted,
        started=started,
        time_limit=asked.time or queue_limit,
        default_limit=queue_limit is not None and asked.time in (None, queue_limit),
        # h_rt runs on while a job is suspended, and no output says for how long it was.
        elapsed=max(now - started, _ZERO) if started else None,
        time_suspended=_ZERO if started else None,
        restarts=restarts or 1 if "R" in row.state else restarts,
        cpu_time=cpu_time,
        cpu_time_partial=partial,
        memory_used=int(resident) if resident else None,
        memory_used_total=None if partial else int(resident or virtual or 0) or None,
        virtual_memory_used=int(virtual) if virtual else None,
    )
