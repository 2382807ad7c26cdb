"""The controller's jobs in JSON."""

from datetime import timedelta

from msgspec import Raw, Struct

from hpcvitals.model import Job
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.slurm import values
from hpcvitals.schedulers.slurm.job_states import Identity, identify, meaning
from hpcvitals.schedulers.slurm.jobs import make_job
from hpcvitals.schedulers.slurm.json_values import Number, Words, each, joined, mebibytes, whole
from hpcvitals.schedulers.slurm.values import hosts, names


class _Signal(Struct, gc=False):
    id: Number = None
    signal_id: Number = None


class Exit(Struct, gc=False):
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


def identity(job_id: int, array: Number, task: Number, tasks: str | None, het: Number, offset: Number) -> Identity:
    array_id, het_id = whole(array), whole(het)
    if not array_id and not het_id:
        return Identity(str(job_id))
    task_id = whole(task)
    tasks = tasks or (None if task_id is None else str(task_id))
    return identify(str(job_id), str(array_id or ""), tasks, str(het_id or ""), str(whole(offset) or 0))


def minutes(value: Number) -> timedelta | None:
    return timedelta(0, 60 * count) if (count := whole(value)) else None


class _Job(Struct, gc=False):
    job_id: int
    job_state: Words
    name: str | None = None
    user_name: str | None = None
    user_id: Number = None
    group_name: str | None = None
    account: str | None = None
    partition: str | None = None
    state_reason: str | None = None
    state_description: str | None = None
    priority: Number = None
    array_job_id: Number = None
    array_task_id: Number = None
    array_task_string: str | None = None
    het_job_id: Number = None
    het_job_offset: Number = None
    submit_time: Number = None
    eligible_time: Number = None
    start_time: Number = None
    end_time: Number = None
    suspend_time: Number = None
    pre_sus_time: Number = None
    last_sched_evaluation: Number = None
    time_limit: Number = None
    restart_cnt: Number = None
    cpus: Number = None
    node_count: Number = None
    nodes: str | None = None
    minimum_cpus_per_node: Number = None
    memory_per_node: Number = None
    memory_per_cpu: Number = None
    tres_alloc_str: str | None = None
    tres_req_str: str | None = None
    tres_per_node: str | None = None
    tres_per_job: str | None = None
    licenses: str | None = None
    features: str | None = None
    resv_name: str | None = None
    required_nodes: Words = None
    excluded_nodes: Words = None
    scheduled_nodes: str | None = None
    exit_code: int | Exit | None = None
    batch_flag: bool = True
    shared: Words = None
    preemptable_time: Number = None
    failed_node: str | None = None


def _job(job: _Job, clock: Clock) -> Job:
    clock.past(whole(job.last_sched_evaluation))
    reason = job.state_description or job.state_reason or ""
    found = meaning(joined(job.job_state), reason, whole(job.priority) == 0, bool(job.nodes))
    start, end, resumed = whole(job.start_time), whole(job.end_time), whole(job.suspend_time)
    suspended, elapsed = 0, None
    if start and resumed:
        clock.past(resumed)
        suspended = max(0, resumed - start - (whole(job.pre_sus_time) or 0))
    if found.state == "suspended":
        elapsed = timedelta(seconds=whole(job.pre_sus_time) or 0)
    elif found.state == "ended" and start and end:
        elapsed = timedelta(seconds=max(0, end - start - suspended))
    array = (job.array_job_id, job.array_task_id, job.array_task_string)
    return make_job(
        clock,
        identity(job.job_id, *array, job.het_job_id, job.het_job_offset),
        found,
        name=job.name,
        user=job.user_name or (None if job.user_id is None else str(whole(job.user_id))),
        group=job.group_name or None,
        account=job.account or None,
        queues=names(job.partition),
        submitted=whole(job.submit_time),
        eligible=whole(job.eligible_time),
        started=start,
        ended=end,
        elapsed=elapsed,
        time_suspended=timedelta(0, suspended),
        time_limit=minutes(job.time_limit),
        restarts=whole(job.restart_cnt),
        interactive=not job.batch_flag,
        preemptible=bool(whole(job.preemptable_time)),
        whole_nodes=job.shared in ("none", ["none"]),
        failed_node=job.failed_node,
        node_count=whole(job.node_count),
        nodes=job.nodes,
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


def read_jobs(records: list[Raw], clock: Clock) -> Reading:
    reading = Reading("jobs", trust=3)
    reading.jobs += each(records, _Job, reading, lambda job: _job(job, clock))
    return reading
