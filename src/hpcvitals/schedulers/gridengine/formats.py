"""Telling Grid Engine's outputs apart, and telling an answer from a failure."""

import re
from collections.abc import Callable
from html import unescape

from hpcvitals.capture.recording import Output
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.gridengine import accounting, details, qhost, qhost_table, qstat, qstat_table
from hpcvitals.schedulers.gridengine.questions import HOLDS
from hpcvitals.schedulers.gridengine.records import Listing
from hpcvitals.schedulers.interface import Damaged, Match, Reading, failure_of

QMASTER = "sge_qmaster"
_NO_CLIENTS = b"no event clients registered"
_Reader = Callable[[bytes, Clock], list[Reading]]


def _line(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"^[ \t]*(?:" + pattern + rb")", re.MULTILINE)


def _root(names: bytes) -> re.Pattern[bytes]:
    return _line(rb"(?:<\?xml[^>]*>)?<(?:" + names + rb")[\s>]")


def _read_event_clients(data: bytes, clock: Clock) -> list[Reading]:
    registered = re.search(rb"(?m)^ *\d+ +scheduler\b", data)
    return [Reading("config", facts={"scheduler": "registered" if registered else "missing"})]


_FORMATS: dict[re.Pattern[bytes], _Reader] = {
    _root(b"qhost"): qhost.read_xml,
    _root(b"job_info"): qstat.read_xml,
    _root(b"detailed_job_info|unknown_jobs"): details.read_xml,
    qhost_table.HEADER: qhost_table.read_table,
    qstat_table.HEADER: qstat_table.read_table,
    accounting.COLONS: accounting.read_colons,
    accounting.JSON_LINES: accounting.read_json_lines,
    accounting.QACCT: accounting.read_qacct,
    _line(rb"ID NAME +HOST\s+-{20}|" + _NO_CLIENTS): _read_event_clients,
}
# qstat -j says this with exit code 0.
_XML_ERROR = _root(b"comm?unication_error")
_ERROR = _line(rb"(?:error: )*(?:commlib error|unable to (?:send message to|contact) qmaster|failed receiving gdi).*")
_NO_ACCOUNTING = _line(rb"no jobs running since startup|\S*/common/accounting: No such file")
_SILENT = re.compile(r"unable to (send message to|contact) qmaster|failed receiving gdi|got (select|read|send) ")
_SUMMARY = _line(rb"<cluster_queue_summary>")
_HEAD = 32768  # Room for a banner.
_TOO_LITTLE = {
    _line(rb"(?i:HOSTNAME +ARCH +NCPU )|\S+ +lx\d*-\w+ +\d+ "): "qhost -xml -j -q -F",
    _line(rb"(?i:job-ID +prior |queuename +qtype |CLUSTER QUEUE +CQLOAD)"): qstat_table.WHOLE_LISTING,
    _line(rb"\d+ +\d\.\d{5} +\S+ +\S+ +[A-Za-z]+ +\d\d/\d\d/\d{4} "): qstat_table.WHOLE_LISTING,
    _line(rb"\S+@\S+ +[BIPC]+ +\d+/\d+/\d+ "): qstat_table.WHOLE_LISTING,
    _SUMMARY: qstat_table.WHOLE_LISTING,
    _line(rb"={20,}\s+job_number: "): "qstat -xml -j '*'",
    _line(rb"Total System Usage"): "qacct -j",
}


def reader_of(data: bytes) -> _Reader | None:
    """Whatever comes first decides, since a job's name further down can imitate any format."""
    head = data[:_HEAD]
    found = [(match.start(), reader) for pattern, reader in _FORMATS.items() if (match := pattern.search(head))]
    return min(found, key=lambda entry: entry[0])[1] if found and not _SUMMARY.search(head) else None


def recognises(data: bytes) -> Match:
    head = data[:_HEAD]
    if reader_of(head) or _XML_ERROR.search(head):
        return Match.SURE
    return Match.MAYBE if _ERROR.search(head) or _NO_ACCOUNTING.search(head) else Match.NO


def lists_details(output: Output) -> bool:
    return reader_of(output.stdout[:_HEAD]) is details.read_xml


def better_command(data: bytes) -> str | None:
    return next((command for pattern, command in _TOO_LITTLE.items() if pattern.search(data[:_HEAD])), None)


def _failures(output: Output, detail: str) -> list[Reading]:
    said = (output.stderr[:4096] + output.stdout[:4096]).decode(errors="replace")
    answered = output.started and output.timeout is None
    if output.source == "accounting":
        if answered and output.exit_code not in (126, 127) and "No such file" in said:
            return [Reading("accounting", "absent", "there is no accounting file on this host")]
        if answered and re.search("accounting.*Permission denied", said):
            return [Reading("accounting", "absent", "this user may not read the accounting file")]
        return [Reading("accounting", "failed", detail)]
    if output.source == "config" and answered and "denied: " in said:
        return [Reading("config", "absent", "qconf is not allowed for this user or on this host")]
    # A qmaster that refuses this host is not down.
    silent = output.started and (not answered or (_SILENT.search(said) and "denied" not in said))
    if output.source is None:  # A saved message does not say which command it came from.
        sources = ["nodes", "jobs", "queues"]
    else:
        sources = ["jobs", "queues"] if output.source == "jobs" and output.name not in HOLDS else [output.source]
    return [Reading(source, "failed", detail, QMASTER if silent else None) for source in sources]


def _holds(name: str, jobs: Reading) -> Reading:
    """The answer is no job list, and must not pass for one where the real list failed."""
    rows = jobs.rows if isinstance(jobs, Listing) else []
    held = {row.number for row in rows if "h" in row.state}
    return Listing("jobs", "absent", "only held jobs were listed", trust=0, held=held, facts={"holds": name})


def _complaint(output: Output) -> str | None:
    errors = _ERROR.findall(output.stdout[:8192] + b"\n" + output.stderr[:4096])
    return f"{output.label}: {errors[-1].decode(errors='replace').strip()[:300]}" if errors else None


def _lists_nothing(readings: list[Reading]) -> bool:
    return all(isinstance(r, Listing) and not (r.hosts or r.rows or r.details or r.unreadable) for r in readings)


def read(output: Output, clock: Clock) -> list[Reading]:
    head = output.stdout[:_HEAD]
    reader = reader_of(head)
    if output.source == "config" and _NO_CLIENTS in output.stderr + head:
        return _read_event_clients(b"", clock)
    if output.source and (detail := failure_of(output)):
        return _failures(output, detail)
    if reader is None:
        if _XML_ERROR.search(head):
            said = re.search(rb"<AN_text>([^<]*)", head)
            return _failures(
                output, f"{output.label}: {unescape(said[1].decode(errors='replace')) if said else 'failed'}"
            )
        if complaint := _complaint(output):
            return _failures(output, complaint)
        if _NO_ACCOUNTING.search(head):
            return [Reading("accounting", "absent", "no job has ended yet")]
        if output.source == "accounting" and not head.strip():
            return [Reading("accounting")]
        raise Damaged("is not in a format that hpcvitals knows" if head.strip() else "is empty")
    readings = reader(output.stdout, clock)
    if _lists_nothing(readings) and (complaint := _complaint(output)):  # As from a wrapper that loses the exit code.
        return _failures(output, complaint)
    if output.source and readings[0].source != output.source:
        raise Damaged("is not what was asked for")
    return [_holds(output.name, readings[0])] if output.name and output.name in HOLDS else readings


HEADINGS = (
    rb"HOSTNAME +ARCH +NCPU ",
    rb"job-ID(?!.* queue {1,9}master ) +prior ",  # Not the one inside qhost -j.
    rb"queuename +qtype ",
    *(rb"<\?xml [^\n]*\n<%s " % root for root in (b"qhost", b"job_info", b"detailed_job_info")),
)
OPENINGS = (*HEADINGS, rb"={20,}\nqname ", rb"# Version: .*\n# *\n# DO NOT MODIFY")
# 1g is less than 1G, and a queue in state e is not one in state E.
RECASED = (
    rb"<jb_job_number>|>(?:master|slave)</jobvalue>|name=.(?:mem_used|swap_total).>[\d.]+[kmgt]<",
    rb"(?m)^GLOBAL +- |^<(?:QHOST|JOB_INFO|COMUNICATION_ERROR)\b|^\{.JOB_NUMBER\b",
    rb"[: ]-L \w+=|:none:[\d.]+:\d+:\d+\b",
)
