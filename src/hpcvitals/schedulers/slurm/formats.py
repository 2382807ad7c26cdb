"""Telling Slurm's outputs apart, and telling an answer from a failure."""

import re
from collections.abc import Callable
from functools import partial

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
    squeue,
)
from hpcvitals.schedulers.slurm.daemons_text import CONTROLLER, DATABASE
from hpcvitals.schedulers.slurm.tables import find_header

_Reader = Callable[[str, Clock], Reading]


def _line(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^[ \t]*(?:{pattern})", re.MULTILINE)


def _nothing(source: str) -> _Reader:
    return lambda text, clock: Reading(source)


_TEXTS: dict[re.Pattern[str], _Reader] = {
    _line(scontrol_nodes.NODES.opening): scontrol_nodes.read_nodes,
    _line(scontrol_jobs.JOBS.opening): scontrol_jobs.read_jobs,
    _line(scontrol_nodes.PARTITIONS.opening): scontrol_nodes.read_partitions,
    _line(scontrol_nodes.RESERVATIONS.opening): scontrol_nodes.read_reservations,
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
    _line("slurm_load_node error:"): "nodes",
    _line("slurm_load_jobs error:"): "jobs",
    _line("slurm_load_partitions error:"): "queues",
    _line("slurm_load_reservations error:"): "reservations",
    _line("slurm_load_ctl_conf error:"): "config",
    _line("slurm_get_statistics:"): "statistics",
    _line("Couldn't get shares from controller:"): "fairshare",
    _line("sacct: error:|Slurm accounting storage is disabled"): "accounting",
}
_TOO_LITTLE = {
    _line(r"JobID +JobName|JobID .*\n-{4}"): "sacct -a -P -o JobID,User,State,ExitCode,Start,End,NodeList,JobName",
    _line(r"(?:\w+\W+)*?JOBID\b(?!=)"): "scontrol show job",
    _line(r"PARTITION +AVAIL|REASON +USER|NODELIST[ |]"): "scontrol show node",
    _line(r"Account +User +"): "sshare -a -l -P",
    _line(r"\d+(?:_\d+)?\|.*\|(?:COMPLETED|RUNNING|FAILED|TIMEOUT|PENDING|CANCELLED)"): "sacct -a -P",
    _line(r"\w+\|\|\|[\d.]*\|\d+\|"): "sshare -a -l -P",
    _line(r"(?:NodeName|PartitionName)=\S+ .*(?:CPUs|Nodes|Sockets)=|SlurmctldHost="): "scontrol show node",
}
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


def _reader(head: str) -> _Reader | None:
    """Whatever comes first decides, since a job's name further down can imitate any format."""
    found: list[tuple[int, _Reader]] = [
        (match.start(), reader) for pattern, reader in _TEXTS.items() if (match := pattern.search(head))
    ]
    # squeue's own tables have a JOBID column too, in capitals.
    if (header := find_header(head)) and "JOBID" not in head[: header.end].rstrip().rpartition("\n")[2]:
        table = accounting.read_sacct if {"jobid", "jobidraw"} & set(header.columns) else shares.read_sshare
        found.append((header.end - 1, lambda text, clock: table(text, header, clock)))
    if not found:
        return None
    position, reader = min(found, key=lambda entry: entry[0])
    return None if any(pattern.search(head, 0, position) for pattern in _TOO_LITTLE) else reader


def _saved_error(head: str) -> str | None:
    return next((source for pattern, source in _ERRORS.items() if pattern.search(head)), None)


def recognises(data: bytes) -> Match:
    """Never sure: we look for one line or key, which another scheduler's free text could hold."""
    head = _head(data)
    return Match.MAYBE if json_document.source_of(data) or _reader(head) or _saved_error(head) else Match.NO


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

    reader, source = _reader(head), json_document.source_of(output.stdout)
    if source and (not reader or head.lstrip().startswith("{")):
        reading = json_document.read_json(output.stdout, source, output.label, clock)
    elif reader:
        reading = reader(text(), clock)
    elif source := _saved_error(head):
        reading = _failure(source, head.strip().splitlines()[-1][:300], head, timed_out=False)
    else:
        raise Damaged("is not in a format that hpcvitals knows")
    if output.source and reading.source != output.source:
        raise Damaged("is not what was asked for")
    return reading
