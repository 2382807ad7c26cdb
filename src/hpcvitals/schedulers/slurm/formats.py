"""Telling Slurm's outputs apart, and telling an answer from a failure."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from hpcvitals.capture.recording import Output
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Damaged, Match, Reading, failure_of
from hpcvitals.schedulers.slurm import (
    accounting,
    daemons_text,
    json_document,
    scontrol_jobs,
    scontrol_nodes,
    shares,
    sinfo_table,
    squeue,
    squeue_table,
)
from hpcvitals.schedulers.slurm.columns import Columns
from hpcvitals.schedulers.slurm.daemons_text import CONTROLLER, DATABASE
from hpcvitals.schedulers.slurm.ruled import Ruler, find_ruler
from hpcvitals.schedulers.slurm.scontrol_records import Layout
from hpcvitals.schedulers.slurm.tables import Header, find_header

_Reader = Callable[[str, Clock], Reading]
_Shape = Layout | Header | Ruler | Columns | None


def _line(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^[ \t]*+(?:{pattern})", re.MULTILINE)


def _nothing(source: str) -> _Reader:
    return lambda text, clock: Reading(source)


_RECORDS: dict[Layout, _Reader] = {
    scontrol_nodes.NODES: scontrol_nodes.read_nodes,
    scontrol_jobs.JOBS: scontrol_jobs.read_jobs,
    scontrol_nodes.PARTITIONS: scontrol_nodes.read_partitions,
    scontrol_nodes.RESERVATIONS: scontrol_nodes.read_reservations,
}
_TEXTS: dict[re.Pattern[str], _Reader] = {
    daemons_text.PING: daemons_text.read_ping,
    _line("Configuration data as of"): daemons_text.read_config,
    _line("sdiag output at"): daemons_text.read_sdiag,
    _line("No nodes in the system"): _nothing("nodes"),
    _line("No jobs in the system"): _nothing("jobs"),
    _line("No partitions in the system"): _nothing("queues"),
    _line("No reservations in the system"): _nothing("reservations"),
}
# Errors that an admin saved with 2>&1, and the source that each stood in for.
_ERRORS = {
    _line("slurm_load_node(?: error)?:|slurm_load_partitions:"): "nodes",  # The second is sinfo's.
    _line("slurm_load_jobs(?: error)?:"): "jobs",
    _line("slurm_load_partitions error:"): "queues",
    _line("slurm_load_reservations(?: error)?:"): "reservations",
    _line("slurm_load_ctl_conf error:"): "config",
    _line("slurm_get_statistics:"): "statistics",
    _line("Couldn't get shares from controller:"): "fairshare",
    _line("sacct: error:|Slurm accounting storage is disabled"): "accounting",
}
_TOO_LITTLE = {
    _line(r"JobID +JobName|JobID .*\n-{4}"): accounting.SACCT,
    _line(r"[^a-z\n]{0,1000}?\b(?:JOBID|STEPID)\b[^a-z=\n]+$"): "scontrol show job",
    # Without their headers.
    _line(r"\d+(?:_\S+)? +\S+ +\S.{0,40} (?:R|PD|CG|RUNNING|PENDING) +[\d:-]+ +\S+ +\S"): "scontrol show job",
    _line(r"\S+ +(?:up|down) +(?:infinite|[\d:-]+) +\d+ +\w+\W? +\S+$"): "scontrol show node",
    _line(r"\S.{0,30} +\S+ +\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d +[\w\[\],.-]+ *$"): "scontrol show node",
    _line(r"\S+ +\d+ +\S+ +[a-z_]+\W? +\d+ +\d+:\d+:\d+ +\d+ "): "scontrol show node",
    _line(r"\d+\S* +\S.* (?:COMPLETED|RUNNING|FAILED|TIMEOUT|PENDING|CANCELLED\+?) +\d+:\d+ *$"): accounting.SACCT,
    _line(r"PARTITION +AVAIL|REASON +USER|NODELIST[ |]"): "scontrol show node",
    _line(r"Account +User +"): shares.SSHARE,
    _line(r"\d+(?:_\d+)?\|.*\|(?:COMPLETED|RUNNING|FAILED|TIMEOUT|PENDING|CANCELLED)"): "sacct -a -P",
    _line(r"\w+\|\|\|[\d.]*\|\d+\|"): shares.SSHARE,
    _line(r"(?:NodeName|PartitionName)=\S+ .*(?:CPUs|Nodes|Sockets)=|SlurmctldHost="): "scontrol show node",
}
_ONCE = (
    rb" *(?-i:JobID)(?:Raw)?(?:[^\w\s]+\w| +\w+ .*\n-{4})",  # In capitals it is squeue's own header.
    rb" *Account(?:\||  +)User[| ]",
    rb'\{\n +"(?:meta|jobs|nodes|sinfo|slurm_conf|partitions|reservations|statistics|shares|pings)": [\[{]',
)
OPENINGS = (
    rb"NodeName=\S+ [^\n]*?(?:\n +)?CPUAlloc=",
    rb"JobId=\d+ [^\n]*?(?:\n +(?:HetJobIdSet=\S+\n +)?)?UserId=\S+ GroupId=",
    rb"PartitionName=\S+\s+AllowGroups=",
    rb"ReservationName=\S+ StartTime=",
    rb"Configuration data as of |Slurmctld\(primary\) at ",  # The first ends with the second.
    rb"\*+\nsdiag output at ",
    rb"PARTITION +AVAIL ",
    rb"REASON +USER +TIMESTAMP ",
    rb"(?:\w{3} \w{3} [ \d:]+\n)?NODELIST +NODES +PARTITION ",
    rb"(?:\w{3} \w{3} [ \d:]+\n)? *JOBID +PARTITION ",
    *_ONCE,
)
HEADINGS = (*_ONCE, rb"(?<=is UP\n| DOWN\n)(?:Configuration|Slurmctld)")
_CONTROLLER_SILENT = re.compile(
    "Unable to contact slurm controller|Socket timed out|Zero Bytes|Connection re|authentication e"
)
_DATABASE_SILENT = re.compile("Problem talking to the database|persistent connection|PersistInit|slurmdbd")
HIDDEN = "PrivateData hides it from this user"
_LACKING = {
    "accounting storage is disabled": "the cluster keeps no accounting",
    "not running a supported priority plugin": "the cluster does not use fairshare",
    "Access/permission denied": HIDDEN,
}


def _head(data: bytes) -> str:
    return data[:65536].decode(errors="replace")


class _Format(NamedTuple):
    position: int
    read: _Reader
    shape: _Shape = None


def _formats(head: str) -> Iterator[_Format]:
    for layout, reader in _RECORDS.items():
        if match := _line(layout.opening).search(head):
            yield _Format(match.start(), reader, layout)
    for pattern, reader in _TEXTS.items():
        if match := pattern.search(head):
            yield _Format(match.start(), reader)
    if header := find_header(head):
        table = accounting.read_sacct if {"jobid", "jobidraw"} & set(header.columns) else shares.read_sshare
        yield _Format(head.rfind("\n", 0, header.end - 1) + 1, lambda text, clock: table(text, header, clock), header)
    if ruler := find_ruler(head):
        ruled = shares.read_sshare if "rawusage" in ruler.columns else accounting.read_sacct
        yield _Format(ruler.start, lambda text, clock: ruled(text, ruler, clock), ruler)
    if nodes := sinfo_table.find_sinfo(head):
        yield _Format(nodes.start, lambda text, clock: sinfo_table.read_sinfo(text, nodes, clock), nodes)
    if jobs := squeue_table.find_squeue(head):
        yield _Format(jobs.start, lambda text, clock: squeue_table.read_squeue(text, jobs, clock), jobs)


def _format(head: str) -> _Format | None:
    """Whatever comes first decides, since a job's name further down can imitate any format."""
    first = min(_formats(head), key=lambda found: found.position, default=None)
    return None if not first or any(pattern.search(head, 0, first.position) for pattern in _TOO_LITTLE) else first


def shape_of(head: str) -> _Shape:
    return found.shape if (found := _format(head)) else None


def json_source(data: bytes) -> str | None:
    """What the output holds if it is JSON, and not text with JSON in a job's name or comment."""
    source, head = json_document.source_of(data), _head(data)
    return source if source and (head.lstrip().startswith("{") or not _format(head)) else None


def _saved_error(head: str) -> str | None:
    return next((source for pattern, source in _ERRORS.items() if pattern.search(head)), None)


def recognises(data: bytes) -> Match:
    """Never sure: we look for one line or key, which another scheduler's free text could hold."""
    head = _head(data)
    return Match.MAYBE if json_document.source_of(data) or _format(head) or _saved_error(head) else Match.NO


def better_command(data: bytes) -> str | None:
    head = _head(data[:4096])
    return next((command for pattern, command in _TOO_LITTLE.items() if pattern.search(head)), None)


def _failure(source: str, detail: str, said: str, timed_out: bool) -> Reading:
    for phrase, lack in _LACKING.items():
        if phrase in said:
            return Reading(source, "absent", lack)
    if source == "accounting":
        silent = DATABASE if timed_out or _DATABASE_SILENT.search(said) else None
    else:
        silent = CONTROLLER if timed_out or _CONTROLLER_SILENT.search(said) else None
    return Reading(source, "failed", detail, silent)


def _option(output: Output, name: str) -> str | None:
    return next((word.removeprefix(name) for word in output.argv if word.startswith(name)), None)


def read(output: Output, clock: Clock) -> Reading:
    head = _head(output.stdout)
    if output.source and (detail := failure_of(output)):
        if not output.started:
            return Reading(output.source, "failed", detail)
        # With a controller down, ping exits 1 and is still an answer.
        if not (output.source == "services" and output.timeout is None and daemons_text.PING.search(head)):
            return _failure(output.source, detail, _head(output.stderr) + head[:500], output.timeout is not None)
    if not output.stdout or output.stdout.isspace():
        raise Damaged("is empty")
    text = partial(output.stdout.decode, errors="replace")
    if output.source == "jobs" and (spec := _option(output, "--Format=")):
        return squeue.read_jobs(text(), spec, clock)
    if output.source == "exclusions":
        return squeue.read_exclusions(text(), _option(output, "--format=") or "")

    if source := json_source(output.stdout):
        reading = json_document.read_json(output.stdout, source, output.label, clock)
    elif found := _format(head):
        reading = found.read(text(), clock)
    elif source := _saved_error(head):
        reading = _failure(source, head.strip().splitlines()[-1][:300], head, timed_out=False)
    else:
        raise Damaged("is not in a format that hpcvitals knows")
    if output.source and reading.source != output.source:
        raise Damaged("is not what was asked for")
    return reading
