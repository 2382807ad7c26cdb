"""`sacct --json`."""

from datetime import timedelta

from msgspec import Raw, Struct, field

from hpcvitals.model import Job
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.slurm import values
from hpcvitals.schedulers.slurm.accounting import recorded_hold, recorded_meaning
from hpcvitals.schedulers.slurm.attempts import Accounting
from hpcvitals.schedulers.slurm.jobs import make_job, make_kind
from hpcvitals.schedulers.slurm.json_jobs import Exit, exit_status, identity, minutes
from hpcvitals.schedulers.slurm.json_values import Number, Words, each, joined, whole
from hpcvitals.schedulers.slurm.usage import Step, with_usage
from hpcvitals.schedulers.slurm.values import names


class _Count(Struct, gc=False):
    type: str
    name: str | None = None
    count: int | None = None


class _Peaks(Struct, gc=False):
    max: list[_Count] = []
    total: list[_Count] = []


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


class _StepId(Struct, gc=False):
    step_id: int | str | None = None


class _StepName(Struct, gc=False):
    id: int | str | _StepId | None = None  # "7.batch", or before 23.11 the part after the dot.


class _Step(Struct, gc=False):
    step: _StepName = field(default_factory=_StepName)
    time: _Times = field(default_factory=_Times)
    tres: _Tres = field(default_factory=_Tres)


class _Details(Struct, gc=False):
    """The union of the small objects inside an accounting record."""

    current: Words = None
    reason: str | None = None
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
    failed_node: str | None = None
    exclusive: Words = None
    exit_code: Exit | None = None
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
    status = exit_status(job.exit_code)
    return status if any(status) or "FAILED" not in joined(job.state.current).upper() else (None, None)


def _figure(counts: list[_Count], kind: str) -> int:
    """Zero where it was not gathered, or is the 64-bit mark for that."""
    return next((c.count for c in counts if c.type == kind and c.count and 0 < c.count < 1 << 62), 0)


def _step(step: _Step, clock: Clock) -> Step:
    name = step.step.id.step_id if isinstance(step.step.id, _StepId) else step.step.id
    used = step.tres.requested if isinstance(step.tres.requested, _Peaks) else _Peaks()
    largest, total = _figure(used.max, "mem"), _figure(used.total, "mem")
    return Step(
        name=str(name).rpartition(".")[2],
        started=clock.time(whole(step.time.start)),
        ended=clock.time(whole(step.time.end)),
        largest_task=largest or None,
        all_tasks=max(total, largest) if total else None,
        virtual_memory=_figure(used.max, "vmem") or None,
        sampled_cpu_time=timedelta(milliseconds=min(_figure(used.total, "cpu"), 10**15)),
    )


def _record(job: _Record, clock: Clock) -> Job:
    counts = job.tres.allocated or (job.tres.requested if isinstance(job.tres.requested, list) else [])
    tres = ",".join(f"{c.type}{'/' + c.name if c.name else ''}={c.count}" for c in counts if (c.count or 0) > 0)
    cpu_seconds = sum(step.time.cpu_seconds() for step in job.steps) or job.time.cpu_seconds()
    nodes, elapsed = values.node_list(job.nodes), whole(job.time.elapsed)
    array = (job.array.job_id, job.array.task_id, _task_list(job.array.task))
    kind = make_kind(
        recorded_meaning(joined(job.state.current), bool(whole(job.time.end)), bool(nodes)),
        queues=names(job.partition),
        time_limit=minutes(job.time.limit),
        restarts=whole(job.restart_cnt),
        holds=recorded_hold(job.state.reason),
        whole_nodes=job.exclusive == "NODE",
        failed_node=job.failed_node,
        node_count=whole(job.allocation_nodes),
        cpus=None,
        tres=values.tres(tres),
        exit_status=_recorded_exit(job),
    )
    found = make_job(
        kind,
        clock,
        identity(job.job_id, *array, job.het.job_id, job.het.job_offset),
        name=job.name,
        user=job.user or None,
        group=job.group or None,
        account=job.account or None,
        nodes=nodes,
        submitted=whole(job.time.submission),
        eligible=whole(job.time.eligible),
        started=whole(job.time.start),
        ended=whole(job.time.end),
        elapsed=None if elapsed is None else timedelta(seconds=elapsed),
        cpu_time=timedelta(seconds=cpu_seconds) or None,
    )
    return with_usage(found, [_step(step, clock) for step in job.steps])


def read_accounting(records: list[Raw], clock: Clock) -> Reading:
    reading = Accounting("accounting", trust=3)
    reading.take(each(records, _Record, reading, lambda job: _record(job, clock)))
    return reading
