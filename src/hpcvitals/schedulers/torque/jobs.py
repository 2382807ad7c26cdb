"""A job, from its attributes in `qstat -f`, `qstat -x` or the job log."""

from datetime import timedelta
from typing import Literal

from hpcvitals.model import Job, JobState, Wait
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.pbs_family import usage, values
from hpcvitals.schedulers.pbs_family.node_request import request_of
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


def _hold(said: dict[str, str]) -> tuple[JobState, Wait | None, _Holder | None]:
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


def job_of(record: Record, clock: Clock) -> Job:
    said, name = record.attributes, values.job_id(record.name)
    letter = said["job_state"].strip().upper()
    state, wait, held_by = _hold(said) if letter == "H" else (state_of(letter), WAITS.get(letter), None)
    if wait == "turn" and said.get("queue_type") == "R":
        wait = "other"
    # A requeued job keeps the hosts and usage of its last attempt.
    waiting = state in ("pending", "held")
    attempt = {} if waiting else said
    hosts, request = values.exec_host(attempt.get("exec_host")), request_of(said)
    cpus = max(sum(hosts.values()), values.number(said.get("Resource_List.ncpus")) or 0) if hosts else request.cpus
    memory, per_process = values.size(said.get("Resource_List.mem")), values.size(said.get("Resource_List.pmem"))
    per_node = memory if request.node_count == 1 else None
    limit = values.duration(said.get("Resource_List.walltime"))
    elapsed = values.duration(attempt.get("resources_used.walltime"))
    changed = values.past(said.get("mtime"), clock)
    starts = values.number(said.get("start_count"))
    ending = None
    if state == "ended":
        ran = bool(hosts or starts or elapsed or said.get("start_time", "0") != "0")
        overran = bool(limit and elapsed and elapsed >= limit)
        status = values.number(said.get("exit_status"))
        ending = values.ending(status, OUTCOMES, ran=ran, deleted=not ran, overran=overran)
    manner, used = usage.manner(said), usage.used(attempt, elapsed, cpus, hosts)
    return Job(
        id=name,
        state=state,
        name=said.get("Job_Name"),
        user=said.get("euser") or values.owner(said.get("Job_Owner")),
        group=said.get("egroup"),
        account=said.get("Account_Name"),
        submit_host=said.get("submit_host"),
        queues=(said["queue"],) if said.get("queue") else (),
        tasks=_tasks(name, said),
        array_id=values.array_id(name),
        flags=(letter,),
        reason=" ".join(said.get("comment", "").split()) or None if waiting else None,
        wait=wait,
        held_by=held_by,
        holds=values.holds(said.get("Hold_Types")),
        interactive=manner.interactive,
        preemptible=manner.preemptible,
        whole_nodes=manner.whole_nodes,
        cpus=cpus,
        memory=memory or (per_process or 0) * (cpus or 0) or None,
        gpus=sum(values.exec_host(attempt["exec_gpus"]).values()) if attempt.get("exec_gpus") else request.gpus,
        node_count=len(hosts) or request.node_count,
        nodes=tuple(hosts),
        cpus_per_node=request.cpus_per_node,
        memory_per_node=per_node or (per_process or 0) * (request.cpus_per_node or 1) or None,
        gpus_per_node=request.gpus_per_node,
        features=request.features,
        other_needs=request.other_needs,
        reservation=said.get("Resource_List.advres"),
        submitted=values.past(said.get("ctime"), clock),
        queued=values.past(said.get("qtime"), clock),
        eligible=values.time(said.get("etime"), clock),
        started=values.past(attempt.get("start_time"), clock, elapsed if state == "running" else None),
        ended=values.past(said.get("comp_time"), clock) or changed if state in ("exiting", "ended") else None,
        time_limit=limit,
        elapsed=elapsed,
        time_suspended=timedelta() if state == "running" else None,
        restarts=None if starts is None else max(0, starts - 1),
        outcome=ending.outcome if ending else None,
        exit_code=ending.exit_code if ending else None,
        signal=ending.signal if ending else None,
        lost_on=values.lost_on(ending, tuple(hosts)) if ending else (),
        cpu_time=used.cpu_time,
        cpu_time_partial=used.cpu_time_partial,
        memory_used=used.memory,
        memory_used_total=used.memory_total,
        virtual_memory_used=used.virtual_memory,
    )
