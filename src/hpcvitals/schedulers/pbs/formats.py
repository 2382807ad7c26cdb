"""Which of PBS's outputs this is, by its content, and the parser for it."""

import re
from collections.abc import Iterable, Sequence

from hpcvitals.capture.recording import Output
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Damaged, Match, Reading
from hpcvitals.schedulers.pbs import failures, json_document, node_table, server, tables
from hpcvitals.schedulers.pbs.job_states import EXIT_CODES
from hpcvitals.schedulers.pbs.jobs import read_jobs
from hpcvitals.schedulers.pbs.nodes import read_nodes
from hpcvitals.schedulers.pbs.reading import PbsReading
from hpcvitals.schedulers.pbs_family import accounting_log, outages
from hpcvitals.schedulers.pbs_family import scrub as environments
from hpcvitals.schedulers.pbs_family.cuts import doubt
from hpcvitals.schedulers.pbs_family.dialect import dialect
from hpcvitals.schedulers.pbs_family.margins import without_margin
from hpcvitals.schedulers.pbs_family.records import Record, node_records, qstat_records

_HEAD = 16384
_TO_RECOGNISE = 16 * _HEAD
_SIGNS = {
    "json": rb'\{\s*(?:"timestamp":\s*\d+,\s*)?"pbs_(?:version|server)"\s*:|\A\s*\{\s*"Jobs"\s*:\s*\{',
    "jobs": rb"^ *Job Id: *\d\S*\s*\n\s+\S+ = ",
    "queues": rb"^ *Queue: *\S+\s*\n\s+queue_type = ",
    "services": rb"^ *Server: *\S+\s*\n\s+server_state = ",
    "reservations": rb"^ *Resv ID: *\S+\s*\n\s*\S+ = ",
    "nodes": rb"^[^\s=]+[ \t]*\n[ \t]+(?:Mom|Host|state|ntype) = ",
    "fairshare": rb"^Fairshare usage units are in|^TREEROOT *: Grp: ",
}
_FORMS = {form: re.compile(sign, re.MULTILINE) for form, sign in _SIGNS.items()}
_FORMS |= {"table": tables.SIGN, "node table": node_table.SIGN}
_ONLY_PBS = ("json", "reservations", "fairshare", "table", "node table")
_HEADINGS = {"jobs": "Job Id", "queues": "Queue", "services": "Server", "reservations": "Resv ID"}
_SECTIONS = {"Jobs": "jobs", "nodes": "nodes", "Queue": "queues", "Server": "services"}
_MAY_BE_EMPTY = ("jobs", "reservations", "accounting", "queues")


def form_of(data: bytes) -> str | None:
    head = data[:_HEAD]
    found = {form: match.start() for form, sign in _FORMS.items() if (match := sign.search(head))}
    if "table" in found and re.search(rb'^\{\s*"timestamp"', data, re.MULTILINE):  # qstat -u prints both.
        return "json"
    if found:
        return min(found, key=found.__getitem__)
    return "accounting" if accounting_log.is_log(data) else "outages" if outages.is_list(data) else None


def recognises(data: bytes) -> Match:
    head = without_margin(data[:_TO_RECOGNISE])
    form, message = form_of(head), failures.message_in(head)
    if form == "node table" and node_table.cuts_names(without_margin(data)):
        return Match.NO
    if form in _ONLY_PBS or (message and message[1] in (b"pbs_rstat", b"pbsfs")):
        return Match.SURE
    if not form and not message:
        return Match.NO
    return {"pbs": Match.SURE, "torque": Match.NO, None: Match.MAYBE}[dialect(head)]


def better_command(data: bytes) -> str | None:
    head = without_margin(data[:_HEAD])
    if re.search(rb"^vnode +state +(?:njobs|OS) |^\S+ +\S+(?: +\d+){3} +\S+/\S+b +-?\d+/\d+ ", head, re.MULTILINE):
        return "pbsnodes -av"
    if re.search(rb"^Queue +(?:Max +Tot|Memory +CPU Time) ", head, re.MULTILINE):
        return "qstat -Q -f"
    if re.search(rb"^Server +Max +Tot ", head, re.MULTILINE):
        return "qstat -B -f"
    if re.search(rb"^Resv ID +Queue +User", head, re.MULTILINE):
        return "pbs_rstat -f"
    return "qstat -f -t" if re.match(rb"-{20,}\njobid:\t", head) else None


def scrub(data: bytes) -> bytes:
    return environments.scrub(without_margin(data))


def _from_records(source: str, records: Iterable[Record], clock: Clock, exact: bool) -> list[PbsReading]:
    if source == "jobs":
        readings = read_jobs(records, clock)
    elif source == "nodes":
        readings = [read_nodes(list(records), clock)]
    elif source == "queues":
        readings = [server.read_queues(list(records))]
    elif source == "services":
        readings = server.read_server(list(records))
    else:
        readings = [server.read_reservations(list(records), clock)]
    for reading in readings:
        # A whole list before a partial one, and then JSON, which has some times as epochs.
        reading.trust = (2 if reading.detail else 4) + exact
    return readings


def _read_json(text: str, output: Output, clock: Clock) -> list[PbsReading]:
    if not output.source and re.search(r'\n\}\s*\{\s*"timestamp"', text):
        raise Damaged("holds two lists of one kind: save each in a file of its own", "jobs")
    named = re.search(r'"(Jobs|nodes|Queue|Server)"\s*:', text)
    unreadable: list[str] = []
    streamed = json_document.streamed(text, unreadable)
    document, records = streamed or (
        json_document.load(text, unreadable, _SECTIONS[named[1]] if named else "jobs"),
        None,
    )
    if re.fullmatch(r"[0-9]{1,10}", timestamp := str(document.get("timestamp"))):
        clock.past(timestamp)
    if section := next((section for section in _SECTIONS if section in document), None):
        readings = _from_records(
            _SECTIONS[section], records or json_document.records(text, document[section]), clock, True
        )
    elif output.source in (None, *_MAY_BE_EMPTY):
        readings = [PbsReading(output.source or "jobs", doubtful=output.source is None, trust=-1)]
    else:
        raise Damaged("holds no data")
    readings[0].unreadable += unreadable
    for key in ("pbs_server", "pbs_version"):
        if isinstance(document.get(key), str):
            readings[0].facts.setdefault(key, document[key])
    return readings


def _read(form: str, text: str, output: Output, clock: Clock) -> Sequence[Reading]:
    if form == "json":
        return _read_json(text, output, clock)
    if form == "table":
        return [tables.read_table(text)]
    if form == "node table":
        return [node_table.read_node_table(text)]
    if form == "outages":
        return [outages.read_outages(text)]
    if form == "fairshare":
        return [server.read_shares(text)]
    if form == "accounting":
        return [accounting_log.read_log(text, clock, EXIT_CODES)]
    records = node_records(text, form) if form == "nodes" else qstat_records(text, _HEADINGS[form], form)
    readings = _from_records(form, records, clock, False)
    readings[0].detail = readings[0].detail or doubt(text)
    return readings


def read(output: Output, clock: Clock) -> list[Reading]:
    if failed := failures.failed(output):
        return failed
    empty = not output.stdout or output.stdout.isspace()
    if empty and output.source in _MAY_BE_EMPTY:
        return [Reading(output.source)]
    if not (form := form_of(output.stdout)):
        raise Damaged("is empty" if empty else "is not PBS output that hpcvitals recognises")
    readings: list[Reading] = [*_read(form, output.stdout.decode(errors="replace"), output, clock)]
    if output.source == "accounting" and readings[0].source == "jobs":  # A wrapper round qstat -x.
        ended = [job for reading in readings for job in reading.jobs if job.state == "ended"]
        return [Reading("accounting", jobs=ended, unreadable=readings[0].unreadable)]
    if output.source and output.source != readings[0].source:
        raise Damaged(f"holds {readings[0].source}, not {output.source}")
    return readings
