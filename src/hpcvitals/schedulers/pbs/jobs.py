"""`qstat -f`, with or without subjobs and finished jobs."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from hpcvitals.model import Job
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.pbs import job_states
from hpcvitals.schedulers.pbs.reading import Holding, PbsReading
from hpcvitals.schedulers.pbs.request import request
from hpcvitals.schedulers.pbs_family import usage, values
from hpcvitals.schedulers.pbs_family.alike import once_for_each
from hpcvitals.schedulers.pbs_family.records import Record, each

_DELETED = "91"
_NO_TIME = timedelta()
_WAITING = ("pending", "held")
_NEVER = re.compile(r"^Can Never Run:\s*", re.IGNORECASE)
_SPAN = re.compile(r"(\d+)(?:-(\d+)(?::(\d+))?)?")


def _waiting_tasks(said: dict[str, str]) -> int | None:
    if remaining := said.get("array_indices_remaining"):  # "5-6,10-20:2", or "-" for none.
        spans = _SPAN.findall(remaining)
        return sum(len(range(int(first), int(last or first) + 1, int(step or 1))) for first, last, step in spans)
    queued = re.search(r"Queued:(\d+)", said.get("array_state_count", ""))
    return int(queued[1]) if queued else None


@once_for_each(
    *("job_state", "queue", "Hold_Types", "run_count", *usage.MANNER_KEYS),
    *(f"Resource_List.{key}" for key in ("select", "place", "nodect", "ncpus", "mem", "ngpus", "walltime")),
)
def _kind(said: Mapping[str, str]) -> Job:
    """What a job has in common with all that ask for the same and are in the same state."""
    letter = said["job_state"].strip().upper()
    if letter not in job_states.STATES:
        raise ValueError(f"{letter} is not a job state")
    manner, runs = usage.manner(said), values.number(said.get("run_count"))
    job = Job(
        id="",
        state=job_states.STATES[letter],
        queues=(said["queue"],) if said.get("queue") else (),
        flags=(letter,),
        holds=values.holds(said.get("Hold_Types")),
        interactive=manner.interactive,
        preemptible=manner.preemptible,
        whole_nodes=manner.whole_nodes,
        time_limit=values.duration(said.get("Resource_List.walltime")),
        restarts=None if runs is None else max(runs - 1, 0),
    )
    return _with_request(job, said) if job.state in _WAITING else job


def _with_request(job: Job, said: Mapping[str, str]) -> Job:
    asked, queue = request(said.get("Resource_List.select")), said.get("queue", "")
    group = [part for part in said.get("Resource_List.place", "").split(":") if part.startswith("group=")]
    return replace(
        job,
        node_count=asked.chunks or values.number(said.get("Resource_List.nodect")),
        cpus=values.number(said.get("Resource_List.ncpus")),
        memory=values.size(said.get("Resource_List.mem")),
        gpus=values.number(said.get("Resource_List.ngpus")),
        cpus_per_node=asked.cpus,
        memory_per_node=asked.memory,
        gpus_per_node=asked.gpus,
        required_nodes=asked.nodes,
        other_needs=",".join((*asked.others, *group)) or None,
        reservation=queue if job_states.RESERVATION_QUEUE.fullmatch(queue) else None,
    )


def _waiting(job: Job, said: dict[str, str], clock: Clock) -> Job:
    letter, comment = job.flags[0], said.get("comment", "").strip()
    job = replace(
        job,
        reason=comment or None,
        tasks=_waiting_tasks(said) if job.id.endswith("[]") else 1,
        planned_nodes=tuple(values.exec_vnode(said.get("estimated.exec_vnode"))),
    )
    if letter == "H" and job_states.awaits_dependency(said):
        return replace(job, state="pending", wait="dependency", reason=said.get("depend"))
    if letter == "H":
        return replace(job, held_by=job_states.holder(said))
    if letter == "W":
        return replace(job, wait="begin_time", eligible=values.time(said.get("Execution_Time"), clock))
    wait = "other" if letter == "T" else job_states.wait_in(comment)
    if wait == "never":
        return replace(job, wait=wait, obstacle=_NEVER.sub("", comment))
    if job.reservation:
        wait = "reservation"
    elif wait == "turn" and letter == "B" and "max_run_subjobs" in said:
        wait = "limit"
    return replace(job, wait=wait)


def _begun(
    job: Job, said: dict[str, str], vnodes: dict[str, values.Held], changed: datetime | None, clock: Clock
) -> Job:
    hosts = values.exec_host(said.get("exec_host"))
    elapsed = values.duration(said.get("resources_used.walltime"))
    started = values.past(said.get("stime"), clock, elapsed)
    held = values.total(vnodes.values())
    used = usage.used(said, elapsed, held.cpus, hosts)
    over = job.state in ("exiting", "ended")
    # The used walltime stands still in suspension, and mtime is when it was last brought up to date.
    lost = changed - started - elapsed if changed and started and elapsed is not None else _NO_TIME
    return replace(
        job,
        nodes=tuple(vnodes or hosts),
        node_count=len(hosts or vnodes) or None,
        started=started,
        ended=values.past(said.get("obittime"), clock) or changed if over else None,
        elapsed=elapsed,
        time_suspended=None if over else max(lost, _NO_TIME),
        cpu_time=used.cpu_time,
        cpu_time_partial=used.cpu_time_partial,
        memory_used=used.memory,
        memory_used_total=used.memory_total,
        virtual_memory_used=used.virtual_memory,
        cpus=held.cpus or values.number(said.get("Resource_List.ncpus")),
        memory=held.memory or values.size(said.get("Resource_List.mem")),
        gpus=held.gpus or values.number(said.get("Resource_List.ngpus")),
    )


def _with_outcome(job: Job, said: dict[str, str]) -> Job:
    status = values.number(said.get("Exit_status"))
    ending = values.ending(
        status,
        job_states.EXIT_CODES,
        ran=bool(job.started or job.nodes) or (status is not None and said.get("substate") != _DELETED),
        deleted=said.get("substate") == _DELETED or (job.id.endswith("[]") and status == 2),
        overran=bool(job.time_limit and job.elapsed and job.elapsed >= job.time_limit),
    )
    return replace(job, **ending._asdict(), lost_on=values.lost_on(ending, job.nodes))


def _job(record: Record, clock: Clock, holdings: dict[str, Holding]) -> Job:
    said, name = record.attributes, values.job_id(record.name)
    project = said.get("project")
    job = replace(
        _kind(said),
        id=name,
        name=said.get("Job_Name"),
        user=said.get("euser") or values.owner(said.get("Job_Owner")),
        group=said.get("egroup") or values.owner(said.get("group_list", "").partition(",")[0]),
        account=said.get("Account_Name") or (None if project == "_pbs_project_default" else project),
        submit_host=(said.get("Submit_Host") or said.get("Job_Owner", "")).rpartition("@")[2] or None,
        array_id=values.array_id(name),
        submitted=values.past(said.get("ctime") or said.get("qtime"), clock),
        queued=values.past(said.get("qtime"), clock),
        eligible=values.past(said.get("etime"), clock),
    )
    changed = values.past(said.get("mtime"), clock)
    if job.state in _WAITING:
        return _waiting(job, said, clock)
    vnodes = values.exec_vnode(said.get("exec_vnode"))
    job = _begun(job, said, vnodes, changed, clock)
    if job.state == "ended":
        job = _with_outcome(job, said)
    if job.nodes:
        holdings[name] = Holding(vnodes, said.get("resources_released"))
    return job


def fold_arrays(jobs: list[Job]) -> list[Job]:
    """An array's waiting subjobs are one job, under its parent's id. The others are jobs of their own."""
    subjobs = [job for job in jobs if job.array_id and job.array_id != job.id]
    waiting = Counter(job.array_id for job in subjobs if job.state == "pending")
    expanded = {job.array_id for job in subjobs}
    parents = {job.id for job in jobs if job.id == job.array_id}
    folded = []
    for job in jobs:
        if job.id == job.array_id:
            tasks = waiting[job.id] if job.tasks is None and job.id in expanded else job.tasks
            if not (job.id in expanded if job.state == "ended" else tasks == 0 and job.state == "pending"):
                folded.append(replace(job, tasks=tasks or None))
        elif not job.array_id or job.state not in _WAITING:
            folded.append(job)
        elif job.state == "held":
            if job.array_id not in parents or job.held_by == "system":
                folded.append(job)
        elif job.array_id not in parents:
            parents.add(job.array_id)
            folded.append(replace(job, id=job.array_id, tasks=waiting[job.array_id]))
    return folded


def read_jobs(records: Iterable[Record], clock: Clock) -> list[PbsReading]:
    reading = PbsReading("jobs")
    here = (record for record in records if record.attributes.get("job_state") != "M")
    listed = each(here, lambda record: _job(record, clock, reading.holdings), reading.unreadable)
    expanded = {job.array_id for job in listed if job.array_id != job.id}
    if any(job.flags == ("B",) and job.id not in expanded for job in listed):
        reading.detail = "the running subjobs of arrays are left out; save `qstat -f -t` instead"
    jobs = fold_arrays(listed)
    reading.jobs = [job for job in jobs if job.flags != ("F",)]
    finished = [job for job in jobs if job.flags == ("F",)]
    return [reading, PbsReading("accounting", jobs=finished)] if finished else [reading]
