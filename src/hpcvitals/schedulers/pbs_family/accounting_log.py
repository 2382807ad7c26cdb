"""The server's accounting log: one event to a line."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from hpcvitals.model import Job, Outcome
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.pbs_family import cuts, usage, values
from hpcvitals.schedulers.pbs_family.node_request import request_of

_LINE = re.compile(r"(\d\d)/(\d\d)/(\d{4}) (\d\d:\d\d:\d\d)(?:\.\d+)?;([A-Za-z]);([^;]*);(.*)")
# Quotes inside a quoted value are not escaped, so only the next pair shows where it ends.
_PAIR = re.compile(r"""(?:^| )([A-Za-z_][\w.-]*)=(?:(["'])(.*?)\2(?= [A-Za-z_][\w.-]*=|\s*$)|(\S*))""")

_WALLTIME = re.compile(r"resources_used\.walltime=\d+:\d\d:\d\d")
_DATE = re.compile(r"\d\d/\d\d/\d{4} [\d:.]*(?:;|$)")
_COMPARED = 1000


class Event(NamedTuple):
    line: int
    time: str  # ISO, in the server's zone.
    type: str  # Case matters: Q queued, S started, E ended, D deleted, A aborted, R rerun, and others.
    id: str  # With the server's suffix.
    message: str

    @property
    def attributes(self) -> dict[str, str]:
        if '"' not in self.message and "'" not in self.message:
            return {key: value for key, _, value in [pair.partition("=") for pair in self.message.split()]}
        return {key: quoted or bare for key, _, quoted, bare in _PAIR.findall(self.message)}


@dataclass(kw_only=True)
class LogReading(Reading):
    clock: Clock
    table: Mapping[int, Outcome]
    loose: dict[str, list[Event]] = field(default_factory=dict)  # Of jobs that begin or end in another file.


def is_log(data: bytes) -> bool:
    return bool(re.search(rb"^\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d+)?;[A-Za-z];[^;\n]*;", data[:16384], re.MULTILINE))


def _is_whole(last: Event, earlier: list[Event], line_ended: bool) -> bool:
    if last.type not in "QSEDR" and "=" not in last.message:
        return line_ended or bool(last.message)
    said, others = last.attributes, [event.attributes for event in earlier if event.type == last.type]
    if line_ended:
        last_word = last.message.rstrip().rpartition(" ")[2]
        one_job = "[]" not in last.id  # An array's own records say less.
        if one_job and last.type in "SR" and "user" in said and cuts.start_stops_short(said, others):
            return False
        ends_a_job = one_job and last.type == "E"
        return last.type not in "QSE" or not cuts.event_stops_short(last_word, said, others, ends_a_job)
    return (last.type != "E" or "Exit_status" in said) and cuts.ends_whole(said, others, False)


def events(text: str, unreadable: list[str]) -> list[Event]:
    found: list[Event] = []
    lines = text.split("\n")
    last = next((at for at in range(len(lines), 0, -1) if lines[at - 1].strip()), 0)
    for at, line in enumerate(lines, 1):
        if match := _LINE.match(line):
            month, day, year, clock_time, kind, name, message = match.groups()
            event = Event(at, f"{year}-{month}-{day}T{clock_time}", kind, name, message)
            cut = at == last and not _is_whole(event, found[-_COMPARED:], at < len(lines))
            if cut:
                unreadable.append(f"line {at}: the last record is cut off")
            if not cut or kind != "E" or _WALLTIME.search(message):
                found.append(event)
        elif line.strip() and (found or _DATE.match(line)):
            unreadable.append(f"line {at}: not an accounting record")
    return found


def _by_job(log: Iterable[Event]) -> dict[str, list[Event]]:
    by_job: dict[str, list[Event]] = {}
    for event in log:
        if event.type in "QSEDAR":
            by_job.setdefault(event.id, []).append(event)
    return by_job


def read_log(text: str, clock: Clock, table: Mapping[int, Outcome]) -> LogReading:
    reading = LogReading("accounting", trust=2, clock=clock, table=table)  # It alone tells which jobs were deleted.
    log = events(text, reading.unreadable)
    reading.jobs = ended_jobs(log, clock, table, reading.unreadable)
    whole = {event.id for event in log if event.type == "Q"} & {event.id for event in log if event.type == "E"}
    reading.loose = _by_job(event for event in log if event.id not in whole)
    return reading


def across_files(readings: list[Reading]) -> list[Job]:
    """The jobs whose records lie in several days' files, each from all its records."""
    logs = [reading for reading in readings if isinstance(reading, LogReading)]
    files = Counter(name for log in logs for name in log.loose)
    spread = (event for log in logs for name, own in log.loose.items() if files[name] > 1 for event in own)
    once = {event[1:]: event for event in spread}.values()
    return ended_jobs(sorted(once, key=lambda event: event.time), logs[0].clock, logs[0].table, []) if once else []


def ended_jobs(log: list[Event], clock: Clock, table: Mapping[int, Outcome], unreadable: list[str]) -> list[Job]:
    """The final attempt of each job that has ended. `table` has the scheduler's negative exit codes."""
    jobs = {}
    for name, own in _by_job(log).items():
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
        job = _job(end, end.attributes, clock, table, deleted="D" in last and last["D"].time <= end.time)
    elif removal:
        known = {key: value for event in own if event.type in "QS" for key, value in event.attributes.items()}
        if "R" in last:  # It was waiting to run again.
            known |= last["R"].attributes
            known = {key: value for key, value in known.items() if key not in ("end", "Exit_status")}
        job = _job(removal, known, clock, table, deleted=True)
    else:
        return None
    return _with_earlier_attempts(job, own[: begun + 1], table)


def _with_earlier_attempts(job: Job, earlier: list[Event], table: Mapping[int, Outcome]) -> Job:
    starts = sum(event.type == "S" for event in earlier)
    ends = [event.attributes for event in earlier if event.type in "RE"]
    lost: list[str] = []
    for said in ends:
        nodes = values.exec_vnode(said.get("exec_vnode")) or values.exec_host(said.get("exec_host"))
        lost += values.lost_on(values.ending(values.number(said.get("Exit_status")), table), tuple(nodes))
    # Torque logs no run_count, and writes S for each attempt.
    restarts = starts - 1 if job.restarts is None and starts else job.restarts
    if not lost and restarts == job.restarts:
        return job
    return replace(job, restarts=restarts, lost_on=tuple(dict.fromkeys((*lost, *job.lost_on))))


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
    asked = None if vnodes or "Resource_List.select" in said else request_of(said)
    # One deleted before it started, in another day's file, has no request at all.
    if asked and any(f"Resource_List.{key}" in said for key in ("nodes", "procs")):
        cpus = max(cpus or asked.cpus or 0, values.number(said.get("Resource_List.ncpus")) or 0)
    cpus = cpus or values.number(said.get("Resource_List.ncpus")) or 0
    per_process = values.size(said.get("Resource_List.pmem")) or 0
    gpus = sum(values.exec_host(said.get("exec_gpus")).values()) or sum(held.gpus for held in vnodes.values())
    nodes = tuple(vnodes or hosts)
    project = said.get("project")
    name = values.job_id(event.id)
    manner, used = usage.manner(said), usage.used(said, elapsed, cpus, hosts)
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
        gpus=gpus or (asked and asked.gpus) or values.number(said.get("Resource_List.ngpus")),
        node_count=len(hosts) or None,
        nodes=nodes,
        interactive=manner.interactive,
        preemptible=manner.preemptible,
        whole_nodes=manner.whole_nodes,
        submitted=values.past(said.get("ctime"), clock),
        queued=values.time(said.get("qtime"), clock),
        eligible=values.time(said.get("etime"), clock),
        started=started,
        ended=ended,
        time_limit=limit,
        elapsed=elapsed,
        restarts=runs - 1 if (runs := values.number(said.get("run_count"))) else None,
        outcome=ending.outcome,
        exit_code=ending.exit_code,
        signal=ending.signal,
        lost_on=values.lost_on(ending, nodes),
        cpu_time=used.cpu_time,
        cpu_time_partial=used.cpu_time_partial,
        memory_used=used.memory,
        memory_used_total=used.memory_total,
        virtual_memory_used=used.virtual_memory,
    )
