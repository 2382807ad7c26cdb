"""The tables of `qstat -a -n -1` and plain `qstat`, which cut their fields without a sign."""

import re
from datetime import timedelta

from msgspec.structs import replace

from hpcvitals.model import Job
from hpcvitals.schedulers.interface import Damaged, Match, Reading
from hpcvitals.schedulers.pbs_family import cuts, values
from hpcvitals.schedulers.torque.jobs import WAITS, state_of

_HEADING = r"^Job [Ii][Dd] +(Username +Queue +Jobname +SessID|Name +User +Time Use) .*\n(-+) [- ]+\r?$"
_COUNT = r"(\d+|-+)"
_WIDE_ROW = re.compile(rf"(\S+) +(\S+) +(\S+) +(.+?) +{_COUNT} +{_COUNT} +{_COUNT} +(\S+) +(\S+) +([A-Z]) +(\S+)(.*)")
_PLAIN_ROW = re.compile(r"(\S+) +(.+?) +(\S+) +([\d:]+|-+) +([A-Z]) +(\S+)\s*")
_BETWEEN_SERVERS = re.compile(r"\S+: *|\s+Req'd .*|Job [Ii][Dd] .*|-{3}[- ]*")
_OWN_ID_WIDTHS = (23, 25)


def match(data: bytes) -> Match:
    if not (heading := re.search(_HEADING.encode(), data[:16384], re.MULTILINE)):
        return Match.NO
    if len(heading[2]) in _OWN_ID_WIDTHS:
        return Match.SURE
    return Match.MAYBE  # Older releases have other widths, as has PBS, which knows its own.


def _given(field: str) -> str | None:
    return field.strip() if field.strip("- ") else None


def _time(field: str) -> timedelta | None:
    """Older releases print hours and minutes. A time that was cut is not known."""
    if re.fullmatch(r"\d+:\d\d", field):
        field += ":00"
    return values.duration(field) if re.fullmatch(r"\d+:\d\d:\d\d", field) else None


def _wide_job(line: str) -> Job:
    if not (row := _WIDE_ROW.fullmatch(line)):
        raise ValueError("not a row of the job table")
    name, user, queue, title, session, nodes, tasks, memory, limit, letter, elapsed, where = row.groups()
    listed = _listed(name, title, user, queue, letter)
    state = listed.state
    waiting = state in ("pending", "held")
    hosts = {} if waiting else values.exec_host(_given(where))
    never_ran = where.strip() == "--" and not _given(session)
    return replace(
        listed,
        cpus=max(sum(hosts.values()), values.number(_given(tasks)) or 0) or None,
        memory=values.size(memory) if re.fullmatch(r"\d+[kmgtp]?[bw]", memory, re.IGNORECASE) else None,
        node_count=len(hosts) or values.number(_given(nodes)),
        nodes=tuple(hosts),
        time_limit=_time(limit),
        elapsed=None if waiting else _time(elapsed),
        outcome=None if state != "ended" else "cancelled" if never_ran else "unknown",
    )


def _listed(name: str, title: str, user: str, queue: str, letter: str) -> Job:
    """The columns that both tables have."""
    job = values.job_id(name)
    return Job(
        id=job,
        state=state_of(letter),
        name=title,  # It, the user and the queue may have been cut.
        user=user,
        queues=(queue,),
        tasks=None if job.endswith("[]") else 1,
        array_id=values.array_id(job),
        flags=(letter,),
        wait=WAITS.get(letter),
    )


def _plain_job(line: str) -> Job:
    if not (row := _PLAIN_ROW.fullmatch(line)):
        raise ValueError("not a row of the job table")
    name, title, user, cpu_time, letter, queue = row.groups()
    listed = _listed(name, title, user, queue, letter)
    state = listed.state
    return replace(
        listed,
        outcome="unknown" if state == "ended" else None,
        cpu_time=_time(cpu_time) if cpu_time.count(":") == 2 else None,
    )


def _ends_whole(rows: list[str], wide: bool, padded: bool) -> bool:
    """For a table with no final line break."""
    if not rows or not (last := (_WIDE_ROW if wide else _PLAIN_ROW).fullmatch(rows[-1])):
        return False
    if wide:
        hosts = last[12].strip()
        if not hosts and (before := _WIDE_ROW.fullmatch(rows[-2]) if rows[1:] else None) and before[12]:
            return False
        if cuts.hosts_fall_short(hosts, last[6], last[7]):
            return False
    return padded or cuts.cell_is_whole(rows[-1].split()[-1], [row.split()[-1] for row in rows[:-1]])


def read_table(text: str) -> Reading:
    if not (heading := re.search(_HEADING, text, re.MULTILINE)):
        raise Damaged("has no heading", "jobs")
    wide = heading[1].startswith("Username")
    rows: list[tuple[int, str]] = []
    for number, line in enumerate(text[heading.end() :].split("\n"), text.count("\n", 0, heading.end()) + 1):
        if not line.strip() or _BETWEEN_SERVERS.fullmatch(line):
            continue
        if not (wide and rows and line.startswith("   ")):
            rows.append((number, line.rstrip()))
        elif len(line.split()) == 1:  # Without -1 the hosts follow on their own lines. So does -s's comment.
            at, row = rows[-1]
            rows[-1] = at, row + (" " if number == at + 1 else "") + line.strip()
    if not text.rstrip(" ").endswith("\n") and not _ends_whole([row for _, row in rows], wide, text.endswith(" ")):
        raise Damaged(cuts.CUT_OFF, "jobs")
    reading = Reading("jobs", trust=1 if wide else 0)
    reading.detail = "qstat's tables cut names and give no dates or exit codes; `qstat -t -x` has them"
    for number, line in rows:
        try:
            reading.jobs.append(_wide_job(line) if wide else _plain_job(line))
        except (ValueError, OverflowError) as error:
            reading.unreadable.append(f"line {number}: {error}")
    return reading
