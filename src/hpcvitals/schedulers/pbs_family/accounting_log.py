"""The server's accounting log: one event to a line."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from hpcvitals.model import Job, Outcome
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.pbs_family import values

_LINE = re.compile(r"(\d\d)/(\d\d)/(\d{4}) (\d\d:\d\d:\d\d)(?:\.\d+)?;([A-Za-z]);([^;]*);(.*)")
# Quotes inside a quoted value are not escaped, so only the next pair shows where it ends.
_PAIR = re.compile(r"""(?:^| )([A-Za-z_][\w.-]*)=(?:(["'])(.*?)\2(?= [A-Za-z_][\w.-]*=|\s*$)|(\S*))""")

_WALLTIME = re.compile(r"resources_used\.walltime=\d+:\d\d:\d\d")
_LAST_PAIR = re.compile(rf"(?:{_WALLTIME.pattern}|run_count=\d+)\s*$")


class Event(NamedTuple):
    line: int
    time: str  # ISO, in the server's zone.
    type: str  # Case matters: Q queued, S started, E ended, D deleted, A aborted, R rerun, and others.
    id: str  # With the server's suffix.
    message: str

    @property
    def attributes(self) -> dict[str, str]:
        return {key: quoted or bare for key, _, quoted, bare in _PAIR.findall(self.message)}


def is_log(data: bytes) -> bool:
    return bool(re.search(rb"^\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d+)?;[A-Za-z];[^;\n]*;", data[:16384], re.MULTILINE))


def events(text: str, unreadable: list[str]) -> list[Event]:
    found = []
    lines = text.split("\n")
    for at, line in enumerate(lines, 1):
        if match := _LINE.match(line):
            month, day, year, clock_time, kind, name, message = match.groups()
            cut = at == len(lines) and not (kind == "E" and _LAST_PAIR.search(message))
            if cut:
                unreadable.append(f"line {at}: the last record is cut off")
            if not cut or kind != "E" or _WALLTIME.search(message):
                found.append(Event(at, f"{year}-{month}-{day}T{clock_time}", kind, name, message))
        elif line.strip() and (found or line[0].isdigit()):
            unreadable.append(f"line {at}: not an accounting record")
    return found


def ended_jobs(log: list[Event], clock: Clock, table: Mapping[int, Outcome], unreadable: list[str]) -> list[Job]:
    """The final attempt of each job that has ended. `table` has the scheduler's negative exit codes."""
    by_job: dict[str, list[Event]] = {}
    for event in log:
        if event.type in "QSEDAR":
            by_job.setdefault(event.id, []).append(event)
    jobs = {}
    for name, own in by_job.items():
        try:
            if job := _final_attempt(own, clock, table):
                jobs[name] = job
        except (ValueError, OverflowError) as error:
            unreadable.append(f"line {own[-1].line}: {name}: {error}")
    # Two servers can give out one number, and then only the suffix tells the jobs apart.
    uses = Counter(job.id for job in jobs.values())
    return [job if uses[job.id] == 1 else replace(job, id=name) for name, job in jobs.items()]


def _final_attempt(own: list[Event], clock: Clock, table: Mapping[int, Outcome]) -> Job | None:
    begun = max((at for at, event in enumerate(own) if event.type in "SR"), default=0)
    last = {event.type: event for event in own[begun:]}
    removal = last.get("D") or last.get("A")
    if end := last.get("E"):
        if "[]" in end.id and "D" not in last:  # An array's summary. Its subjobs have their own records.
            return None
        return _job(end, end.attributes, clock, table, deleted="D" in last)
    if not removal:
        return None
    known = {key: value for event in own if event.type in "QS" for key, value in event.attributes.items()}
    return _job(removal, known, clock, table, deleted=True)


def _job(event: Event, said: dict[str, str], clock: Clock, table: Mapping[int, Outcome], deleted: bool) -> Job:
    started = values.past(said.get("start"), clock)
    ended = values.past(said["end"], clock) if said.get("end") else clock.time(event.time)
    limit = values.duration(said.get("Resource_List.walltime"))
    elapsed = values.duration(said.get("resources_used.walltime"))
    if elapsed is None and started and ended and ended >= started:
        elapsed = ended - started
    vnodes = values.exec_vnode(said.get("exec_vnode"))
    hosts = values.exec_host(said.get("exec_host"))
    # With start=0 and no host, it never reached a node, even if the D record is in another file.
    unplaced = "start" in said and not (started or hosts or vnodes)
    ending = values.ending(
        values.number(said.get("Exit_status")),
        table,
        ran=started is not None if "start" in said else bool(hosts or vnodes or elapsed),
        deleted=deleted or unplaced,
        overran=bool(limit and elapsed and elapsed >= limit),
    )
    cpus = sum(held.cpus for held in vnodes.values()) if vnodes else sum(hosts.values())
    cpus = cpus or values.number(said.get("Resource_List.ncpus")) or 0
    per_process = values.size(said.get("Resource_List.pmem")) or 0
    gpus = values.number(said.get("Resource_List.ngpus"))
    project = said.get("project")
    name = values.job_id(event.id)
    return Job(
        id=name,
        state="ended",
        name=said.get("jobname"),
        user=said.get("user") or values.owner(said.get("owner")),
        group=said.get("group"),
        account=said.get("account") or (None if project == "_pbs_project_default" else project),
        queues=(said["queue"],) if said.get("queue") else (),
        array_id=values.array_id(name),
        cpus=cpus or None,
        memory=values.size(said.get("Resource_List.mem")) or per_process * cpus or None,
        gpus=sum(values.exec_host(said["exec_gpus"]).values()) if said.get("exec_gpus") else gpus,
        node_count=len(hosts) or None,
        nodes=tuple(vnodes or hosts),
        submitted=values.past(said.get("ctime"), clock),
        eligible=values.time(said.get("etime"), clock),
        started=started,
        ended=ended,
        time_limit=limit,
        elapsed=elapsed,
        restarts=runs - 1 if (runs := values.number(said.get("run_count"))) else None,
        outcome=ending.outcome,
        exit_code=ending.exit_code,
        signal=ending.signal,
        cpu_time=values.duration(said.get("resources_used.cput")),
        memory_used=values.size(said.get("resources_used.mem")),
        virtual_memory_used=values.size(said.get("resources_used.vmem")),
    )
