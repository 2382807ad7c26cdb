"""Jobs in JSON, from the controller and from accounting."""

from datetime import timedelta

from msgspec import Raw, Struct, field

from hpcvitals.model import Job
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.slurm import values
from hpcvitals.schedulers.slurm.accounting import last_attempts, recorded_meaning
from hpcvitals.schedulers.slurm.job_states import Identity, identify, meaning
from hpcvitals.schedulers.slurm.jobs import make_job
from hpcvitals.schedulers.slurm.json_values import Number, Words, each, joined, mebibytes, whole
from hpcvitals.schedulers.slurm.values import given, hosts, names


class _Signal(Struct, gc=False):
    id: Number = None
    signal_id: Number = None


class _Exit(Struct, gc=False):
    """A wrapped wait status, or a code and a signal."""

    number: int | None = None
    return_code: Number = None
    signal: _Signal | None = None


def _exit_status(status: int | _Exit | None) -> tuple[int | None, int | None]:
    if isinstance(status, _Exit):
        if status.number is None:
            signal = whole(status.signal.id or status.signal.signal_id) if status.signal else None
            return whole(status.return_code) or 0, signal or None
        status = status.number
    return values.exit_status(None if status is None or status < 0 else str(status))


def _identity(job_id: int, array: Number, task: Number, tasks: str | None, het: Number, offset: Number) -> Identity:
    array_id, het_id = whole(array), whole(het)
    if not array_id and not het_id:
        return Identity(str(job_id))
    task_id = whole(task)
    tasks = tasks or (None if task_id is None else str(task_id))
    return identify(str(job_id), str(array_id or ""), tasks, str(het_id or ""), str(whole(offset) or 0))


def _minutes(value: Number) -> timedelta | None:
    return timedelta(0, 60 * minutes) if (minutes := whole(value)) else None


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
    exit_code: int | _Exit | None = None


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
        _identity(job.job_id, *array, job.het_job_id, job.het_job_offset),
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
        time_limit=_minutes(job.time_limit),
        restarts=whole(job.restart_cnt),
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
        exit_status=_exit_status(job.exit_code),
    )


def read_jobs(records: list[Raw], clock: Clock) -> Reading:
    reading = Reading("jobs", trust=3)
    reading.jobs += each(records, _Job, reading, lambda job: _job(job, clock))
    return reading


class _Count(Struct, gc=False):
    type: str
    name: str | None = None
    count: int | None = None


class _Peaks(Struct, gc=False):
    max: list[_Count] = []


class _Tres(Struct, gc=False):
    allocated: list[_Count] = []
    requested: list[_Count] | _Peaks = []  # In a step, "requested" is what it consumed.


class _Span(Struct, gc=False):
    seconds: Number = None
    microseconds: Number = None


class _Times(Struct, gc=False):
    submission: Number = None
    eligible: Number = None
    start: Number = None
    end: Number = None
    elapsed: Number = None
    limit: Number = None
    total: _Span = field(default_factory=_Span)

    def cpu_seconds(self) -> float:
        return (whole(self.total.seconds) or 0) + (whole(self.total.microseconds) or 0) / 1e6


class _Step(Struct, gc=False):
    time: _Times = field(default_factory=_Times)
    tres: _Tres = field(default_factory=_Tres)


class _Details(Struct, gc=False):
    """The union of the small objects inside an accounting record."""

    current: Words = None
    job_id: Number = None
    task_id: Number = None
    task: str | None = None
    job_offset: Number = None


class _Record(Struct, gc=False):
    job_id: int
    state: _Details
    name: str | None = None
    user: str | None = None
    group: str | None = None
    account: str | None = None
    partition: str | None = None
    nodes: str | None = None
    allocation_nodes: Number = None
    restart_cnt: Number = None
    exit_code: _Exit | None = None
    array: _Details = field(default_factory=_Details)
    het: _Details = field(default_factory=_Details)
    time: _Times = field(default_factory=_Times)
    tres: _Tres = field(default_factory=_Tres)
    steps: list[_Step] = []


def _task_list(text: str | None) -> str | None:
    """Some releases leave the waiting tasks as the database's hexadecimal bit map."""
    if not text or not text.startswith("0x"):
        return text
    bits = f"{int(text, 16):b}"[::-1]
    return ",".join(str(task) for task, bit in enumerate(bits) if bit == "1")


def _recorded_exit(job: _Record) -> tuple[int | None, int | None]:
    """22.05 gives a job that failed the exit code 0, which is no exit code at all."""
    status = _exit_status(job.exit_code)
    return status if any(status) or "FAILED" not in joined(job.state.current) else (None, None)


def _record(job: _Record, clock: Clock) -> Job:
    counts = job.tres.allocated or (job.tres.requested if isinstance(job.tres.requested, list) else [])
    tres = ",".join(f"{c.type}{'/' + c.name if c.name else ''}={c.count}" for c in counts if (c.count or 0) > 0)
    peaks = [
        count.count or 0
        for step in job.steps
        if isinstance(step.tres.requested, _Peaks)
        for count in step.tres.requested.max
        if count.type == "mem"
    ]
    cpu_seconds = sum(step.time.cpu_seconds() for step in job.steps) or job.time.cpu_seconds()
    nodes, elapsed = given(job.nodes), whole(job.time.elapsed)
    array = (job.array.job_id, job.array.task_id, _task_list(job.array.task))
    return make_job(
        clock,
        _identity(job.job_id, *array, job.het.job_id, job.het.job_offset),
        recorded_meaning(joined(job.state.current), bool(whole(job.time.end)), nodes is not None),
        name=job.name,
        user=job.user or None,
        group=job.group or None,
        account=job.account or None,
        queues=names(job.partition),
        submitted=whole(job.time.submission),
        eligible=whole(job.time.eligible),
        started=whole(job.time.start),
        ended=whole(job.time.end),
        elapsed=None if elapsed is None else timedelta(seconds=elapsed),
        time_limit=_minutes(job.time.limit),
        restarts=whole(job.restart_cnt),
        cpu_time=timedelta(seconds=cpu_seconds) or None,
        memory_used=max(peaks, default=0) or None,
        node_count=whole(job.allocation_nodes),
        nodes=nodes,
        cpus=None,
        tres=values.tres(tres),
        exit_status=_recorded_exit(job),
    )


def read_accounting(records: list[Raw], clock: Clock) -> Reading:
    reading = Reading("accounting", trust=3)
    reading.jobs = last_attempts(each(records, _Record, reading, lambda job: _record(job, clock)))
    return reading
