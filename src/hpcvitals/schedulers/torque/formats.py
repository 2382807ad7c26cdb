"""Telling Torque's, Maui's and Moab's formats apart by their content, and reading each."""

import re
from collections.abc import Callable, Iterable

from hpcvitals.capture.recording import Output
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Damaged, Match, Reading
from hpcvitals.schedulers.pbs_family import accounting_log, outages
from hpcvitals.schedulers.pbs_family import scrub as environments
from hpcvitals.schedulers.pbs_family.cuts import doubt
from hpcvitals.schedulers.pbs_family.dialect import dialect
from hpcvitals.schedulers.pbs_family.margins import without_margin
from hpcvitals.schedulers.pbs_family.records import Record, each, node_records, qstat_records
from hpcvitals.schedulers.torque import failures, job_log, job_tables, maui, server
from hpcvitals.schedulers.torque.exit_codes import OUTCOMES
from hpcvitals.schedulers.torque.jobs import job_of
from hpcvitals.schedulers.torque.nodes import node_of
from hpcvitals.schedulers.torque.questions import MAUI_CONFIG
from hpcvitals.schedulers.torque.xml_records import xml_records

_Reader = Callable[[bytes, Clock], Reading]

_SAMPLE = 65536
_TO_RECOGNISE = 4 * _SAMPLE
_NO_RECORDS = re.compile(rb"\s*(?:<\?xml[^>]*>\s*)?(?:<Data>\s*</Data>|<Data ?/>)\s*")


def _text(data: bytes) -> str:
    text = data.decode(errors="replace")
    return text.replace("\r\n", "\n") if "\r" in text else text


def _nodes(records: Iterable[Record], clock: Clock, reading: Reading) -> Reading:
    reading.nodes = each(records, lambda record: node_of(record, clock), reading.unreadable)
    return reading


def _jobs(records: Iterable[Record], clock: Clock, reading: Reading) -> Reading:
    reading.jobs = each(records, lambda record: job_of(record, clock), reading.unreadable)
    return reading


def _xml_nodes(data: bytes, clock: Clock) -> Reading:
    reading = Reading("nodes", trust=2)
    return _nodes(xml_records(data, "Node", "name", "nodes", reading.unreadable), clock, reading)


def _xml_jobs(data: bytes, clock: Clock) -> Reading:
    reading = Reading("jobs", trust=3)
    return _jobs(xml_records(data, "Job", "Job_Id", "jobs", reading.unreadable), clock, reading)


def _text_nodes(data: bytes, clock: Clock) -> Reading:
    return _nodes(node_records(text := _text(data), "nodes"), clock, Reading("nodes", detail=doubt(text)))


def _text_jobs(data: bytes, clock: Clock) -> Reading:
    return _jobs(
        qstat_records(text := _text(data), "Job Id", "jobs"), clock, Reading("jobs", trust=2, detail=doubt(text))
    )


def _accounting(data: bytes, clock: Clock) -> Reading:
    return accounting_log.read_log(_text(data), clock, OUTCOMES)


def _timeless(read_text: Callable[[str], Reading]) -> _Reader:
    return lambda data, clock: read_text(_text(data))


def _mark(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(pattern, re.MULTILINE)


# Each form's mark, and whether PBS prints it too.
_MARKS = (
    ("job log", job_log.MARK, False),
    ("xml nodes", _mark(rb"<Data>\s*<Node>"), False),
    ("xml jobs", _mark(rb"<Data>\s*<Job>"), False),
    ("text jobs", _mark(rb"^ *Job Id: *\d\S*\s*\n[ \t]+\w+ = "), True),
    ("queues", _mark(rb"^ *Queue: \S+\s*\n[ \t]+\w+ = "), True),
    ("server", _mark(rb"^ *Server: \S+\s*\n[ \t]+server_state = "), True),
    ("text nodes", _mark(rb"^\w\S*[ \t\r]*\n(?:[ \t]+\w+ = .*\n){0,8}[ \t]+(?:np = |ntype = cluster)"), False),
    ("text nodes", _mark(rb"^\w\S*[ \t\r]*\n[ \t]+state = "), True),
    ("accounting", _mark(rb"^\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d+)?;[A-Za-z];[^;\n]*;"), True),
    ("fairshare", maui.FAIRSHARE, False),
    ("showq", maui.SHOWQ, False),
    ("config", maui.CONFIG, False),
)
_READERS: dict[str, _Reader] = {
    "job log": lambda data, clock: job_log.read_job_log(_text(data), clock),
    "xml nodes": _xml_nodes,
    "xml jobs": _xml_jobs,
    "text jobs": _text_jobs,
    "queues": _timeless(server.read_queues),
    "server": _timeless(server.read_server),
    "text nodes": _text_nodes,
    "accounting": _accounting,
    "fairshare": _timeless(maui.read_fairshare),
    "showq": _timeless(maui.read_blocked),
    "config": _timeless(maui.read_config),
    "table": _timeless(job_tables.read_table),
    "outages": _timeless(outages.read_outages),
}


def _marked(data: bytes) -> tuple[str, bool] | None:
    """The mark that comes first decides, since a job's variables can hold the text of any other format."""
    found = [(m.start(), form, shared) for form, mark, shared in _MARKS if (m := mark.search(data, 0, _SAMPLE))]
    return min(found, key=lambda entry: entry[0])[1:] if found else None


def form_of(data: bytes) -> str | None:
    if marked := _marked(data):
        return marked[0]
    return "table" if job_tables.match(data) else "outages" if outages.is_list(data) else None


def recognises(data: bytes) -> Match:
    data = without_margin(data[:_TO_RECOGNISE])
    if found := _marked(data):
        return {"torque": Match.SURE, "pbs": Match.NO, None: Match.MAYBE}[dialect(data)] if found[1] else Match.SURE
    if _NO_RECORDS.fullmatch(data):
        return Match.SURE
    return Match.MAYBE if outages.is_list(data) else job_tables.match(data) or failures.match_saved_error(data)


def better_command(data: bytes) -> str | None:
    """For rows of qstat's tables that were picked out from under their heading. PBS has the same command."""
    row = rb"^\d+(?:\[\d*\])?\.\S+ +\S+ +\S+ .* [QRHWCESTBFX] +\S+"
    return "qstat -f" if re.search(row, without_margin(data[:4096]), re.MULTILINE) else None


def scrub(data: bytes) -> bytes:
    data = without_margin(data)
    return environments.scrub(job_log.without_scripts(data) if job_log.MARK.search(data, 0, _SAMPLE) else data)


def _read(output: Output, clock: Clock) -> Reading:
    data, source = output.stdout, output.source
    if source and (failure := failures.live_failure(output, source)):
        return failure
    if output.name == MAUI_CONFIG:
        return maui.read_config(_text(data))
    if form := form_of(data):
        return _READERS[form](data, clock)
    # Before 6.0.2, qstat prints nothing when there are no jobs.
    if source in (None, "jobs", "queues", "accounting") and (not data.strip() or _NO_RECORDS.fullmatch(data)):
        return Reading(source or "jobs", trust=0)
    if source is None and failures.match_saved_error(data):
        return failures.saved_failure(output)
    raise Damaged("is in no format that hpcvitals knows" if data.strip() else "is empty")


def read(output: Output, clock: Clock) -> list[Reading]:
    reading = _read(output, clock)
    if output.source not in (None, reading.source):
        raise Damaged(f"holds {reading.source}, not {output.source}")
    if output.name == MAUI_CONFIG:
        return [] if reading.status == "absent" else [reading]  # Its absence says nothing of the server's settings.
    return [reading]
