"""A job, from its attributes in `qstat -f`, `qstat -x` or the job log."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Literal

from msgspec.structs import replace

from hpcvitals.model import Job, JobState, Wait
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.pbs_family import usage, values
from hpcvitals.schedulers.pbs_family.alike import once_for_each
from hpcvitals.schedulers.pbs_family.node_request import REQUEST_KEYS, request_of
from hpcvitals.schedulers.pbs_family.records import Record
from hpcvitals.schedulers.torque.exit_codes import OUTCOMES

_Holder = Literal["owner", "admin", "system"]

_STATES: dict[str, JobState] = {
    "Q": "pending",
    "W": "pending",
    "T": "pending",
    "H": "held",
    "R": "running",
    "S": "suspended",
    "E": "exiting",
    "C": "ended",
}
WAITS: dict[str, Wait] = {"Q": "turn", "W": "begin_time", "T": "other"}


def state_of(letter: str) -> JobState:
    if letter not in _STATES:
        raise ValueError(f"{letter} is not a job state")
    return _STATES[letter]


def _hold(said: Mapping[str, str]) -> tuple[JobState, Wait | None, _Holder | None]:
    """Torque also uses holds to keep a job behind its dependencies or its array's slot limit."""
    holds = said.get("Hold_Types", "")
    if "o" in holds:
        return "held", None, "admin"
    if "s" in holds and "after" not in said.get("depend", "") and "on:" not in said.get("depend", ""):
        return "held", None, "system"
    if "u" in holds:
        return "held", None, "owner"
    if "s" in holds or "a" in holds:
        return "pending", "dependency", None
    return ("pending", "limit", None) if "l" in holds else ("held", None, None)


def _tasks(name: str, said: dict[str, str]) -> int | None:
    if not name.endswith("[]"):
        return 1
    ranges = said.get("job_array_request", "").partition("%")[0]
    return values.slots(ranges) if ranges else None


@once_for_each(
    *("job_state", "queue", "queue_type", "Hold_Types", "submit_host", "start_count"),
    *("Resource_List.mem", "Resource_List.pmem", "Resource_List.walltime", *REQUEST_KEYS, *usage.MANNER_KEYS),
)
def _kind(said: Mapping[str, str]) -> Job:
    """What a job has in common with all that ask for the same and are in the same state."""
    letter = said["job_state"].strip().upper()
    state, request, manner = state_of(letter), request_of(said), usage.manner(said)
    per_node = values.size(said.get("Resource_List.mem")) if request.node_count == 1 else None
    per_process = values.size(said.get("Resource_List.pmem"))
    starts = values.number(said.get("start_count"))
    return Job(
        id="",
        state=state,
        submit_host=said.get("submit_host"),
        queues=(said["queue"],) if said.get("queue") else (),
        flags=(letter,),
        wait="other" if letter == "Q" and said.get("queue_type") == "R" else WAITS.get(letter),
        holds=values.holds(said.get("Hold_Types")),
        interactive=manner.interactive,
        preemptible=manner.preemptible,
        whole_nodes=manner.whole_nodes,
        cpus=request.cpus,
        memory=_memory(said, request.cpus),
        gpus=request.gpus,
        node_count=request.node_count,
        cpus_per_node=request.cpus_per_node,
        memory_per_node=per_node or (per_process or 0) * (request.cpus_per_node or 1) or None,
        gpus_per_node=request.gpus_per_node,
        features=request.features,
        other_needs=request.other_needs,
        reservation=said.get("Resource_List.advres"),
        time_limit=values.duration(said.get("Resource_List.walltime")),
        time_suspended=timedelta() if state == "running" else None,
        restarts=None if starts is None else max(0, starts - 1),
    )


def _memory(said: Mapping[str, str], cpus: int | None) -> int | None:
    whole = values.size(said.get("Resource_List.mem"))
    return whole or (values.size(said.get("Resource_List.pmem")) or 0) * (cpus or 0) or None


def _waiting(job: Job, said: dict[str, str]) -> Job:
    """A requeued job keeps the hosts and usage of its last attempt, so those are not read."""
    state, wait, held_by = _hold(said) if job.state == "held" else (job.state, job.wait, None)
    reason = " ".join(said.get("comment", "").split()) or None
    return replace(job, state=state, wait=wait, held_by=held_by, reason=reason)


def _begun(job: Job, said: dict[str, str], clock: Clock) -> Job:
    hosts = values.exec_host(said.get("exec_host"))
    cpus = max(sum(hosts.values()), values.number(said.get("Resource_List.ncpus")) or 0) if hosts else job.cpus
    elapsed = values.duration(said.get("resources_used.walltime"))
    used = usage.used(said, elapsed, cpus, hosts)
    return replace(
        job,
        cpus=cpus,
        memory=job.memory if cpus == job.cpus else _memory(said, cpus),
        gpus=sum(values.exec_host(said["exec_gpus"]).values()) if said.get("exec_gpus") else job.gpus,
        node_count=len(hosts) or job.node_count,
        nodes=tuple(hosts),
        started=values.past(said.get("start_time"), clock, elapsed if job.state == "running" else None),
        elapsed=elapsed,
        cpu_time=used.cpu_time,
        cpu_time_partial=used.cpu_time_partial,
        memory_used=used.memory,
        memory_used_total=used.memory_total,
        virtual_memory_used=used.virtual_memory,
    )


def _with_outcome(job: Job, said: dict[str, str]) -> Job:
    ran = bool(job.nodes or values.number(said.get("start_count")) or job.elapsed or said.get("start_time", "0") != "0")
    overran = bool(job.time_limit and job.elapsed and job.elapsed >= job.time_limit)
    ending = values.ending(values.number(said.get("exit_status")), OUTCOMES, ran=ran, deleted=not ran, overran=overran)
    return replace(job, **ending._asdict(), lost_on=values.lost_on(ending, job.nodes))


def job_of(record: Record, clock: Clock) -> Job:
    said, name = record.attributes, values.job_id(record.name)
    kind = _kind(said)
    changed = values.past(said.get("mtime"), clock)
    job = replace(
        kind,
        id=name,
        name=said.get("Job_Name"),
        user=said.get("euser") or values.owner(said.get("Job_Owner")),
        group=said.get("egroup"),
        account=said.get("Account_Name"),
        tasks=_tasks(name, said),
        array_id=values.array_id(name),
        submitted=values.past(said.get("ctime"), clock),
        queued=values.past(said.get("qtime"), clock),
        eligible=values.time(said.get("etime"), clock),
        ended=values.past(said.get("comp_time"), clock) or changed if kind.state in ("exiting", "ended") else None,
    )
    if job.state in ("pending", "held"):
        return _waiting(job, said)
    job = _begun(job, said, clock)
    return _with_outcome(job, said) if job.state == "ended" else job
