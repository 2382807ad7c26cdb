"""`qstat -f`, with or without subjobs and finished jobs."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from hpcvitals.model import Job
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.pbs import job_states
from hpcvitals.schedulers.pbs.reading import PbsReading
from hpcvitals.schedulers.pbs.request import request
from hpcvitals.schedulers.pbs_family import usage, values
from hpcvitals.schedulers.pbs_family.records import Record, each

_DELETED = "91"
_FOR_PLACEMENT = ("exec_vnode", "resources_released")
_NEVER = re.compile(r"^Can Never Run:\s*", re.IGNORECASE)
_SPAN = re.compile(r"(\d+)(?:-(\d+)(?::(\d+))?)?")


def _waiting_tasks(said: dict[str, str]) -> int | None:
    if remaining := said.get("array_indices_remaining"):  # "5-6,10-20:2", or "-" for none.
        spans = _SPAN.findall(remaining)
        return sum(len(range(int(first), int(last or first) + 1, int(step or 1))) for first, last, step in spans)
    queued = re.search(r"Queued:(\d+)", said.get("array_state_count", ""))
    return int(queued[1]) if queued else None


def _waiting(name: str, said: dict[str, str], clock: Clock) -> dict[str, Any]:
    letter, comment, queue = said["job_state"], said.get("comment", "").strip(), said.get("queue", "")
    asked = request(said.get("Resource_List.select"))
    reservation = queue if job_states.RESERVATION_QUEUE.fullmatch(queue) else None
    group = [part for part in said.get("Resource_List.place", "").split(":") if part.startswith("group=")]
    fields: dict[str, Any] = {
        "reason": comment or None,
        "tasks": _waiting_tasks(said) if name.endswith("[]") else 1,
        "node_count": asked.chunks or values.number(said.get("Resource_List.nodect")),
        "cpus": values.number(said.get("Resource_List.ncpus")),
        "memory": values.size(said.get("Resource_List.mem")),
        "gpus": values.number(said.get("Resource_List.ngpus")),
        "cpus_per_node": asked.cpus,
        "memory_per_node": asked.memory,
        "gpus_per_node": asked.gpus,
        "required_nodes": asked.nodes,
        "other_needs": ",".join((*asked.others, *group)) or None,
        "reservation": reservation,
        "planned_nodes": tuple(values.exec_vnode(said.get("estimated.exec_vnode"))),
    }
    if letter == "H" and job_states.awaits_dependency(said):
        return fields | {"state": "pending", "wait": "dependency", "reason": said.get("depend")}
    if letter == "H":
        return fields | {"held_by": job_states.holder(said)}
    if letter == "W":
        return fields | {"wait": "begin_time", "eligible": values.time(said.get("Execution_Time"), clock)}
    wait = "other" if letter == "T" else job_states.wait_in(comment)
    if wait == "never":
        fields["obstacle"] = _NEVER.sub("", comment)
    elif reservation:
        wait = "reservation"
    elif wait == "turn" and letter == "B" and "max_run_subjobs" in said:
        wait = "limit"
    return fields | {"wait": wait}


def _begun(name: str, said: dict[str, str], clock: Clock) -> dict[str, Any]:
    letter = said["job_state"]
    vnodes = values.exec_vnode(said.get("exec_vnode"))
    hosts = values.exec_host(said.get("exec_host"))
    elapsed = values.duration(said.get("resources_used.walltime"))
    started = values.past(said.get("stime"), clock, plus=elapsed)
    changed = values.past(said.get("mtime"), clock)
    held = values.total(vnodes.values())
    used = usage.used(said, elapsed, held.cpus, hosts)
    fields: dict[str, Any] = {
        "nodes": tuple(vnodes or hosts),
        "node_count": len(hosts or vnodes) or None,
        "started": started,
        "elapsed": elapsed,
        "cpu_time": used.cpu_time,
        "cpu_time_partial": used.cpu_time_partial,
        "memory_used": used.memory,
        "memory_used_total": used.memory_total,
        "virtual_memory_used": used.virtual_memory,
        "cpus": held.cpus or values.number(said.get("Resource_List.ncpus")),
        "memory": held.memory or values.size(said.get("Resource_List.mem")),
        "gpus": held.gpus or values.number(said.get("Resource_List.ngpus")),
    }
    if letter in "RSU":
        # The used walltime stands still in suspension, and mtime is when it was last brought up to date.
        lost = changed - started - elapsed if changed and started and elapsed is not None else timedelta()
        fields["time_suspended"] = max(lost, timedelta())
        return fields
    fields["ended"] = values.past(said.get("obittime"), clock) or changed
    if letter == "E":
        return fields
    status = values.number(said.get("Exit_status"))
    limit = values.duration(said.get("Resource_List.walltime"))
    ending = values.ending(
        status,
        job_states.EXIT_CODES,
        ran=bool(started or vnodes or hosts) or (status is not None and said.get("substate") != _DELETED),
        deleted=said.get("substate") == _DELETED or (name.endswith("[]") and status == 2),
        overran=bool(limit and elapsed and elapsed >= limit),
    )
    return fields | ending._asdict() | {"lost_on": values.lost_on(ending, fields["nodes"])}


def _job(record: Record, clock: Clock) -> Job:
    said, name = record.attributes, values.job_id(record.name)
    letter = said["job_state"] = said["job_state"].strip().upper()
    if letter not in job_states.STATES:
        raise ValueError(f"{letter} is not a job state")
    state = job_states.STATES[letter]
    manner = usage.manner(said)
    project, runs = said.get("project"), values.number(said.get("run_count"))
    fields: dict[str, Any] = {
        "id": name,
        "state": state,
        "name": said.get("Job_Name"),
        "user": said.get("euser") or values.owner(said.get("Job_Owner")),
        "group": said.get("egroup") or values.owner(said.get("group_list", "").partition(",")[0]),
        "account": said.get("Account_Name") or (None if project == "_pbs_project_default" else project),
        "submit_host": (said.get("Submit_Host") or said.get("Job_Owner", "")).rpartition("@")[2] or None,
        "queues": (said["queue"],) if said.get("queue") else (),
        "array_id": values.array_id(name),
        "flags": (letter,),
        "holds": values.holds(said.get("Hold_Types")),
        "interactive": manner.interactive,
        "preemptible": manner.preemptible,
        "whole_nodes": manner.whole_nodes,
        "submitted": values.past(said.get("ctime") or said.get("qtime"), clock),
        "queued": values.past(said.get("qtime"), clock),
        "eligible": values.past(said.get("etime"), clock),
        "time_limit": values.duration(said.get("Resource_List.walltime")),
        "restarts": None if runs is None else max(runs - 1, 0),
    }
    values.past(said.get("mtime"), clock)
    fields |= (_waiting if state in ("pending", "held") else _begun)(name, said, clock)
    return Job(**fields)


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
        elif not job.array_id or job.state not in ("pending", "held"):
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

    def build(record: Record) -> Job:
        job, said = _job(record, clock), record.attributes
        if job.nodes:
            reading.attributes[job.id] = {key: said[key] for key in _FOR_PLACEMENT if key in said}
        return job

    listed = each((r for r in records if r.attributes.get("job_state") != "M"), build, reading.unreadable)
    expanded = {job.array_id for job in listed if job.array_id != job.id}
    if any(job.flags == ("B",) and job.id not in expanded for job in listed):
        reading.detail = "the running subjobs of arrays are left out; save `qstat -f -t` instead"
    jobs = fold_arrays(listed)
    reading.jobs = [job for job in jobs if job.flags != ("F",)]
    finished = [job for job in jobs if job.flags == ("F",)]
    return [reading, PbsReading("accounting", jobs=finished)] if finished else [reading]
