"""The controller's jobs in JSON."""

from datetime import timedelta
from functools import lru_cache
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import astuple

from hpcvitals.model import Job
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.slurm import values
from hpcvitals.schedulers.slurm.job_states import Identity, identify, meaning
from hpcvitals.schedulers.slurm.jobs import make_job, make_kind
from hpcvitals.schedulers.slurm.json_values import Number, Words, each, joined, mebibytes, whole
from hpcvitals.schedulers.slurm.values import hosts, names


class _Signal(Struct, gc=False, frozen=True):
    id: Number = None
    signal_id: Number = None


class Exit(Struct, gc=False, frozen=True):
    """A wrapped wait status, or a code and a signal."""

    number: int | None = None
    return_code: Number = None
    signal: _Signal | None = None


def exit_status(status: int | Exit | None) -> tuple[int | None, int | None]:
    if isinstance(status, Exit):
        if status.number is None:
            signal = whole(status.signal.id or status.signal.signal_id) if status.signal else None
            return whole(status.return_code) or 0, signal or None
        status = status.number
    return values.exit_status(None if status is None or status < 0 else str(status))


def identity(
    job_id: int, array: Number, task: Number, tasks: str | None, het: Number, offset: Number, sluid: str | None = None
) -> Identity:
    array_id, het_id = array and whole(array), het and whole(het)
    if not array_id and not het_id:
        return Identity(str(job_id), 1, None, False, (sluid,) if sluid else ())
    task_id = whole(task)
    tasks = tasks or (None if task_id is None else str(task_id))
    return identify(str(job_id), str(array_id or ""), tasks, str(het_id or ""), str(whole(offset) or 0), sluid)


def minutes(value: Number) -> timedelta | None:
    return timedelta(0, 60 * count) if (count := whole(value)) else None


class _Kind(Struct, gc=False, frozen=True):
    job_state: Words
    batch_flag: bool = True
    excluded_nodes: Words = None
    exit_code: int | Exit | None = None
    failed_node: str | None = None
    features: str | None = None
    licenses: str | None = None
    cpus: Number = None
    node_count: Number = None
    partition: str | None = None
    memory_per_node: Number = None
    memory_per_cpu: Number = None
    minimum_cpus_per_node: Number = None
    required_nodes: Words = None
    restart_cnt: Number = None
    resv_name: str | None = None
    scheduled_nodes: str | None = None
    shared: Words = None
    state_description: str | None = None
    state_reason: str | None = None
    time_limit: Number = None
    tres_per_job: str | None = None
    tres_per_node: str | None = None
    tres_req_str: str | None = None
    tres_alloc_str: str | None = None


class _StepId(Struct, gc=False):
    sluid: str | None = None


class _Job(_Kind, gc=False, frozen=True, kw_only=True):
    account: str | None = None
    array_job_id: Number = None
    array_task_id: Number = None
    array_task_string: str | None = None
    eligible_time: Number = None
    end_time: Number = None
    group_name: str | None = None
    het_job_id: Number = None
    het_job_offset: Number = None
    job_id: int
    last_sched_evaluation: Number = None
    name: str | None = None
    nodes: str | None = None
    preemptable_time: Number = None
    pre_sus_time: Number = None
    priority: Number = None
    step_id: _StepId | str | None = None
    start_time: Number = None
    submit_time: Number = None
    suspend_time: Number = None
    user_id: Number = None
    user_name: str | None = None


_KIND_FIELDS = len(_Kind.__struct_fields__)
_NEVER_SUSPENDED = timedelta()


@lru_cache(maxsize=values.CACHED)
def _kind(fields: tuple[Any, ...], no_priority: bool, has_nodes: bool, preemptible: bool) -> Job:
    job = _Kind(*fields)
    return make_kind(
        meaning(joined(job.job_state), job.state_description or job.state_reason or "", no_priority, has_nodes),
        queues=names(job.partition),
        time_limit=minutes(job.time_limit),
        restarts=whole(job.restart_cnt),
        interactive=not job.batch_flag,
        preemptible=preemptible,
        whole_nodes=joined(job.shared) == "none",
        failed_node=job.failed_node,
        node_count=whole(job.node_count),
        cpus=whole(job.cpus),
        tres=values.tres(job.tres_alloc_str or job.tres_req_str),
        cpus_per_node=whole(job.minimum_cpus_per_node),
        memory_per_node=mebibytes(job.memory_per_node) or mebibytes(job.memory_per_cpu),
        gres_per_node=job.tres_per_node,
        gres_per_job=job.tres_per_job,
        licences=job.licenses,
        features=job.features or None,
        reservation=job.resv_name or None,
        required_nodes=hosts(joined(job.required_nodes)),
        excluded_nodes=hosts(joined(job.excluded_nodes)),
        planned_nodes=hosts(job.scheduled_nodes),
        exit_status=exit_status(job.exit_code),
    )


def _job(job: _Job, clock: Clock) -> Job:
    preemptible = bool(job.preemptable_time and whole(job.preemptable_time))
    kind = _kind(astuple(job)[:_KIND_FIELDS], whole(job.priority) == 0, bool(job.nodes), preemptible)
    start, suspended, elapsed = whole(job.start_time), _NEVER_SUSPENDED, None
    end = whole(job.end_time) if kind.state in ("ended", "exiting") else None
    if start and job.suspend_time and (resumed := whole(job.suspend_time)):
        clock.past(resumed)
        suspended = timedelta(seconds=max(0, resumed - start - (whole(job.pre_sus_time) or 0)))
    if kind.state == "suspended":
        elapsed = timedelta(seconds=whole(job.pre_sus_time) or 0)
    elif kind.state == "ended" and start and end:
        elapsed = max(timedelta(), timedelta(seconds=end - start) - suspended)
    sluid = job.step_id.sluid if type(job.step_id) is _StepId else None
    return make_job(
        kind,
        clock,
        identity(
            job.job_id,
            job.array_job_id,
            job.array_task_id,
            job.array_task_string,
            job.het_job_id,
            job.het_job_offset,
            sluid,
        ),
        name=job.name,
        user=job.user_name or (None if job.user_id is None else str(whole(job.user_id))),
        group=job.group_name or None,
        account=job.account or None,
        nodes=job.nodes,
        submitted=whole(job.submit_time),
        eligible=whole(job.eligible_time),
        started=start,
        ended=end,
        elapsed=elapsed,
        time_suspended=suspended,
    )


def read_jobs(records: list[Raw], clock: Clock) -> Reading:
    reading, looks = Reading("jobs", trust=3), set()

    def read(job: _Job) -> Job:
        looks.add(whole(job.last_sched_evaluation) or 0)
        return _job(job, clock)

    reading.jobs += each(records, _Job, reading, read)
    clock.past(max(looks, default=None))
    return reading
