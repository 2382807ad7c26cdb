"""Jobs that have not ended, from their rows in the listings and their details."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal

from hpcvitals.model import Job, JobState
from hpcvitals.schedulers.gridengine.nodes import is_suspended
from hpcvitals.schedulers.gridengine.records import Details, Host, Request, Row, Task
from hpcvitals.schedulers.gridengine.requests import gpus_of, memory_of, time_limit_of
from hpcvitals.schedulers.gridengine.values import task_count

Holder = Literal["owner", "admin", "system"]

_NO_DETAILS, _NO_TASK, _NO_REQUEST = Details(), Task(), Request()
_STARTED = 64 | 128  # JAT_status: transferring or running.


def rows_from(details: dict[str, Details]) -> Iterator[Row]:
    """For qstat -j with no other list. Only the scheduler's messages, if it gives any, show holds and errors."""
    for number, job in details.items():
        array = job.fields.get("last_task", "1") != "1"
        started = [task for task, found in job.tasks.items() if found.status & _STARTED]
        for task in started:
            yield Row(number, task if array else None, "r", slots=job.slots or 1)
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
    if "q" not in row.state and "w" not in row.state:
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


def build_job(
    row: Row,
    details: Details | None,
    holder: Holder | None,
    hosts: dict[str, Host],
    restarts: int | None,
    now: datetime,
) -> Job:
    request = details.request if details else row.request or _NO_REQUEST
    details = details or _NO_DETAILS
    state, task, fields = _state(row, request, holder), _task(row, details), details.fields
    waiting = "q" in row.state or "w" in row.state
    started = None if waiting else task.started or row.started
    nodes = tuple(dict.fromkeys(host for _, host in row.places))
    reason = None
    if state == "error":
        reason = task.message
    elif state == "held" and holder in ("admin", "system"):
        reason = f"qhold -h {'s' if holder == 'system' else 'o'}"
    cpu = task.usage.get("cpu")
    return Job(
        id=row.id,
        state=state,
        name=row.name or fields.get("JB_job_name"),
        user=row.user or fields.get("JB_owner"),
        group=fields.get("JB_group"),
        account=row.project or fields.get("JB_project") or None,
        queues=tuple(dict.fromkeys(queue for queue, _ in row.places)),
        tasks=task_count(row.tasks) if row.tasks and waiting else 1,
        array_id=row.number if row.tasks else None,
        flags=(row.state,),
        reason=reason,
        held_by=holder if state == "held" else None,
        cpus=row.slots,
        memory=memory_of(request, row.slots, details.consumable),
        gpus=gpus_of(request, row.slots, details.consumable),
        nodes=nodes,
        node_count=1 if row.slots == 1 else None if row.master_only else len(nodes) or None,
        cpus_per_node=1 if waiting else None,
        reservation=fields["JB_ar"] if fields.get("JB_ar", "0") != "0" else None,
        submitted=details.submitted or row.submitted,
        started=started,
        time_limit=time_limit_of(request) or _queue_limit(row, hosts),
        # h_rt runs on while a job is suspended, and no output says for how long it was.
        elapsed=max(now - started, timedelta()) if started else None,
        time_suspended=timedelta() if started else None,
        restarts=restarts,
        cpu_time=timedelta(seconds=min(abs(cpu), 1e11)) if cpu is not None else row.cpu_time,
        memory_used=int(task.usage.get("maxrss", 0)) or None,
        virtual_memory_used=int(task.usage.get("maxvmem", 0)) or None,
    )
