"""The server's job log: `<Jobinfo>` records, with no root element, that are only nearly XML."""

import re
from collections.abc import Iterator

from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Damaged, Reading
from hpcvitals.schedulers.pbs_family.layouts import Layouts
from hpcvitals.schedulers.pbs_family.records import Record, each
from hpcvitals.schedulers.torque.jobs import job_of
from hpcvitals.schedulers.torque.xml_records import attributes_in

MARK = re.compile(rb"^[ \t]*<Jobinfo>\s*<Job_Id>", re.MULTILINE)

_OPEN, _CLOSE, _SCRIPT = "<Jobinfo>", "</Jobinfo>", b"<job_script>"
_SCRIPT_END = re.compile(rb"</job_script>\s*</Jobinfo>\s*(?:<Jobinfo>|\Z|<[Jobinf]*\Z)")
_MISMATCHED_ID = re.compile(r"(<Job_Id>[^<]*)</JobId>")


def without_scripts(data: bytes) -> bytes:
    """Scripts are logged unescaped, and hold secrets as environments do. Line numbers stay as they were."""
    pieces: list[bytes] = []
    at = 0
    while (start := data.find(_SCRIPT, at)) >= 0:
        start += len(_SCRIPT)
        end = match.start() if (match := _SCRIPT_END.search(data, start)) else len(data)
        # A record that was cut off in its script must not take the next one with it.
        if (another := data.find(b"\n\t" + _SCRIPT, start, end)) >= 0:
            end = following if (following := data.rfind(_OPEN.encode(), start, another)) >= 0 else end
        pieces += (data[at:start], b"\n" * data.count(b"\n", start, end))
        at = end
    return b"".join((*pieces, data[at:]))


def _record(body: str, line: int, layouts: Layouts) -> Record:
    if "</JobId>" in body:
        body = _MISMATCHED_ID.sub(r"\1</Job_Id>", body, count=1)
    said = attributes_in(body, "accounting", layouts)
    said["job_state"] = "C"  # The server logs a job when it forgets it, whatever its state was.
    return Record(said.get("Job_Id", "a job"), said, line)


def _records(text: str, reading: Reading) -> Iterator[Record]:
    before, *bodies = text.split(_OPEN)
    line, layouts = before.count("\n") + 1, Layouts()
    for number, piece in enumerate(bodies, 1):
        body, closed, _ = piece.partition(_CLOSE)
        if closed:
            try:
                yield _record(body, line, layouts)
            except Damaged:
                reading.unreadable.append(f"line {line}: the record is not XML")
        elif number < len(bodies):
            reading.unreadable.append(f"line {line}: the record is cut off")
        else:
            reading.detail = "the job log's last record was still being written"
        line += piece.count("\n")


def read_job_log(text: str, clock: Clock) -> Reading:
    reading = Reading("accounting")
    jobs = each(_records(text, reading), lambda record: job_of(record, clock), reading.unreadable)
    reading.jobs = jobs[::-1]  # A retried job repeats its id, and the last attempt counts.
    return reading
