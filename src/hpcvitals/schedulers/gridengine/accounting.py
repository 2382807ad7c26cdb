"""Ended jobs: the accounting file, with colons or as JSON lines, and qacct -j."""

import json
import re
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from hpcvitals.model import Job, Outcome
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.gridengine.records import Request, one_record
from hpcvitals.schedulers.gridengine.requests import gpus_of, memory_of, time_limit_of
from hpcvitals.schedulers.gridengine.values import duration, job_number, moment, size, whole, word
from hpcvitals.schedulers.interface import Damaged, Reading

COLONS = re.compile(
    rb"^(?:[^:\n]*:){5}\d+:[^:\n]*:-?\d+(?::\d+){4}:(?:[^:\n]*:){20}|^# Version: .*\n# *\n# DO NOT MODIFY", re.MULTILINE
)
JSON_LINES = re.compile(rb'^\{"job_number": ?\d+,.*"qname"', re.MULTILINE)
QACCT = re.compile(rb"^={20,}\nqname +\S", re.MULTILINE)

_Fields = dict[str, str]
_FIRST = "qname hostname group owner jobname jobnumber account priority qsub_time start_time end_time failed"
_COLUMNS = dict(enumerate(f"{_FIRST} exit_status ru_wallclock ru_utime ru_stime ru_maxrss".split()))
_COLUMNS |= {31: "project", 34: "slots", 35: "taskid", 36: "cpu", 39: "category", 41: "pe_taskid", 42: "maxvmem"}
_JSON_NAMES = {
    "job_number": "jobnumber",
    "task_number": "taskid",
    "job_name": "jobname",
    "submission_time": "qsub_time",
}
# The codes of sge_status(5) that do not mean a failure to start.
_LOST = (18, 19, 20, 21, 22)
_AFTER_START = (12, 13, 14, 15, 16, 17, 24, 25, 30, 36, 37, 100)
_LIMIT = 37
_KILLED = 100


def _outcome(job: Job, failed: int, status: int) -> Outcome:
    if failed in _LOST and job.started:
        return "node_failed"
    if failed and (failed not in _AFTER_START or not job.started):
        return "start_failed"
    late = job.time_limit and job.elapsed is not None and job.elapsed >= job.time_limit
    if failed == _LIMIT or (failed == _KILLED and status == 137):
        if late:
            return "timeout"
        if job.memory and (job.virtual_memory_used or 0) >= job.memory:
            return "out_of_memory"
        return "timeout" if failed == _LIMIT else "cancelled"
    if failed in (24, 25):  # Migrated or rescheduled, and not seen again.
        return "unknown"
    return "failed" if status or failed else "completed"


def _time(text: str | None) -> str | int | None:
    if not text or text.startswith("-") or text.endswith(" 1970"):
        return None
    if text[0].isalpha():
        return datetime.strptime(text, "%a %b %d %H:%M:%S %Y").isoformat()  # noqa: DTZ007 (the clock adds the zone)
    if match := re.match(r"(\d\d)/(\d\d)/(\d{4}) (\S+)", text):
        return None if match[3] < "1971" else f"{match[3]}-{match[1]}-{match[2]}T{match[4]}"
    return moment(text)


def _code(text: str | None) -> int:
    """qacct adds words: 137 (Killed)."""
    if (code := whole((text or "").partition(" ")[0])) is None:
        raise ValueError("it has no exit status")
    return code


def _job(fields: _Fields, clock: Clock) -> Job:
    number, task = job_number(fields.get("jobnumber")), whole(fields.get("taskid"))
    failed, status, slots = _code(fields.get("failed")), _code(fields.get("exit_status")), whole(fields.get("slots"))
    asked = fields.get("category", "").partition("-l ")[2].partition(" ")[0]
    request = Request(dict(pair.partition("=")[::2] for pair in asked.split(",") if pair))
    started = clock.past(_time(fields.get("start_time")))
    # In KiB. Son of Grid Engine's qacct scales that figure as if it were bytes.
    peak = size(fields.get("ru_maxrss"))
    host, queue = word(fields.get("hostname")), word(fields.get("qname"))
    job = Job(
        id=f"{number}.{task}" if task else number,
        array_id=number if task else None,
        state="ended",
        name=fields.get("jobname"),
        user=word(fields.get("owner")),
        group=word(fields.get("group")),
        account=word(fields.get("project")),
        queues=(queue,) if queue else (),
        nodes=(host,) if host else (),
        flags=(f"failed={failed}",) if failed else (),
        cpus=slots or None,
        memory=memory_of(request, slots, {}),
        gpus=gpus_of(request, slots, {}),
        time_limit=time_limit_of(request),
        submitted=clock.past(_time(fields.get("qsub_time"))),
        started=started,
        ended=clock.past(_time(fields.get("end_time"))),
        elapsed=duration(fields.get("ru_wallclock")) if started else None,
        cpu_time=duration(fields.get("cpu")) if started else None,
        memory_used=peak * 1024 if peak else None,
        virtual_memory_used=size(fields.get("maxvmem")) or None,
        exit_code=status if started else None,
        signal=status - 128 if failed and 128 < status < 193 else None,
        restarts=0,
    )
    return replace(job, outcome=_outcome(job, failed, status))


def _read(
    records: Iterable[tuple[int, str]], split: Callable[[str], _Fields], clock: Clock, trust: int
) -> list[Reading]:
    reading = Reading("accounting", trust=trust)
    jobs: dict[str, Job] = {}
    parts: dict[str, timedelta] = {}  # The CPU time of a parallel job's tasks, which end before it does.
    for line, text in records:
        reading.facts["accounting_lines"] = str(line)
        with one_record(reading, line):
            job = _job(fields := split(text), clock)
            if word(fields.get("pe_taskid")):
                parts[job.id] = parts.get(job.id, timedelta()) + (job.cpu_time or timedelta())
                continue
            if job.id in parts:
                job = replace(job, cpu_time=parts.pop(job.id) + (job.cpu_time or timedelta()))
            earlier = jobs.get(job.id)
            if earlier and earlier.submitted in (job.submitted, None) and earlier.started != job.started:
                job = replace(job, restarts=(earlier.restarts or 0) + 1)
            jobs[job.id] = job
    reading.jobs = list(jobs.values())
    return [reading]


def _lines(data: bytes) -> Iterable[tuple[int, str]]:
    lines = enumerate(data.decode(errors="replace").split("\n"), 1)
    return ((position, line) for position, line in lines if len(line.strip()) > 1 and not line.startswith("#"))


def _colon_fields(line: str) -> _Fields:
    cells = line.split(":")
    if len(cells) < 43:
        raise ValueError(f"it has {len(cells)} fields, not 43 or more" if line else "the record is cut off")
    # The category can hold colons, as in h_rt=1:00:00. The next field is a number with a point.
    while len(cells) > 45 and cells[39].startswith("-") and not re.fullmatch(r"\d+\.\d+|0", cells[40]):
        cells[39:41] = [f"{cells[39]}:{cells[40]}"]
    return {name: cells[column] for column, name in _COLUMNS.items()}


def _flatten(record: object) -> _Fields:
    if not isinstance(record, dict):
        raise ValueError("it is not a record")
    fields: _Fields = {}
    for name, value in record.items():
        fields |= _flatten(value) if isinstance(value, dict) else {_JSON_NAMES.get(name, str(name)): str(value)}
    return fields


def _qacct_fields(text: str) -> _Fields:
    fields = {name: value.strip() for name, _, value in (line.partition(" ") for line in text.split("\n"))}
    if "maxvmem" not in fields:
        raise ValueError("the record is cut off")
    return fields


def read_colons(data: bytes, clock: Clock) -> list[Reading]:
    lines = list(_lines(data))
    if not data.endswith(b"\n"):  # A pasted record may lack only that, so its fields decide.
        if not lines or lines[-1][0] <= data.count(b"\n"):
            raise Damaged("is cut off", "accounting")
        position, last = lines[-1]
        if last.endswith(":") or last.count(":") < min((line.count(":") for _, line in lines[:-1]), default=44):
            lines[-1] = position, ""
    return _read(lines, _colon_fields, clock, trust=2)


def read_json_lines(data: bytes, clock: Clock) -> list[Reading]:
    return _read(_lines(data), lambda line: _flatten(json.loads(line)), clock, trust=2)


def _ends_early(texts: list[str]) -> bool:
    """A cut after `maxvmem` costs the last record little, but loses all that followed it."""
    last = texts[-1].partition("Total System Usage")[0]
    if "\nmaxvmem " not in last:  # It is reported as it is read.
        return False
    final = re.findall(r"(?m)^[a-z_]+ ", texts[0])[-1]
    if f"\n{final}" not in last or re.search(r"\n=+\s*[a-z]*\Z", last):
        return True
    # A pasted record may lack only its last line break.
    return not last.endswith("\n") and not re.search(r"\n(?:ar_sub_time|category|jc_name) +\S.*\Z", last)


def read_qacct(data: bytes, clock: Clock) -> list[Reading]:
    before, *texts = re.split(r"(?m)^={20,}(?=\nqname )", data.decode(errors="replace"))
    if not texts or "\nmaxvmem " not in texts[0]:
        raise Damaged("is cut off", "accounting")
    records, line = [], before.count("\n") + 1
    for text in texts:
        records.append((line, text))
        line += text.count("\n")
    if _ends_early(texts):
        records.append((line, ""))
    return _read(records, _qacct_fields, clock, trust=1)
