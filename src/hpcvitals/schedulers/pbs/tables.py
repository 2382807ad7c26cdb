"""Plain `qstat` and `qstat -a`, which end a value that they cut with `*`."""

import re
from datetime import timedelta

from msgspec.structs import replace

from hpcvitals.model import Job
from hpcvitals.schedulers.interface import Damaged
from hpcvitals.schedulers.pbs.job_states import STATES
from hpcvitals.schedulers.pbs.jobs import fold_arrays
from hpcvitals.schedulers.pbs.reading import PbsReading
from hpcvitals.schedulers.pbs_family import cuts, outages, values

# Torque has the same headings, over columns of other widths.
SIGN = re.compile(
    rb"^-{15,}  -{15,} -{15,}  -{8} - -{5,}\s*$|^(?:-+ ){5}-{3,4} -{3,5} -{6} -{5} - -{5}\s*$"
    rb"|^\d+(?:\[\d*\])?\.\S*\* +\S+ +\S+ +\S+ +[A-Z] +\S+\s*$",
    re.MULTILINE,
)
_HOSTS = re.compile(r"   | *[\w.*+-]*/\d|[*+]\w")
_PLAIN, _WIDE = 6, 11  # Columns, without the hosts.


def _whole(cell: str) -> str | None:
    return None if cell.endswith("*") or cell == "--" else cell


def _hours(cell: str) -> timedelta | None:
    """`120:0` is what is left of 120 hours and some minutes."""
    return values.duration(cell + ":00") if re.fullmatch(r"\d+:\d\d", cell) else None


def _listed(identifier: str, name: str, user: str, letter: str, queue: str) -> Job:
    """The columns that both tables have."""
    if letter not in STATES:
        raise ValueError(f"{letter} is not a job state")
    if identifier.endswith("*") and "." not in identifier:
        raise ValueError(f"the id {identifier} is cut")
    job = values.job_id(identifier)
    return Job(
        id=job,
        state=STATES[letter],
        name=_whole(name),
        user=_whole(user),
        queues=(queue,) if _whole(queue) else (),
        tasks=None if job.endswith("[]") else 1,
        array_id=values.array_id(job),
        flags=(letter,),
        wait="begin_time" if letter == "W" else None,
        outcome="unknown" if STATES[letter] == "ended" else None,
    )


def _job(cells: list[str]) -> Job:
    if len(cells) == _PLAIN:
        identifier, name, user, used, letter, queue = cells
        job = _listed(identifier, name, user, letter, queue)
        return replace(job, cpu_time=values.duration(used) if re.fullmatch(r"\d+:\d\d:\d\d", used) else None)
    if len(cells) not in (_WIDE, _WIDE + 1):
        raise ValueError("not a row of the table")
    identifier, user, queue, name, _, chunks, tasks, memory, limit, letter, elapsed = cells[:_WIDE]
    job = _listed(identifier, name, user, letter, queue)
    begun = job.state not in ("pending", "held")
    hosts = values.exec_host(cells[_WIDE]) if begun and cells[_WIDE:] not in ([], ["--"]) else {}
    return replace(
        job,
        cpus=values.number(_whole(tasks)),
        memory=values.size(memory) if memory.lower().endswith(("b", "w")) else None,
        node_count=len(hosts) or values.number(_whole(chunks)),
        nodes=tuple(hosts),
        time_limit=_hours(limit),
        elapsed=_hours(elapsed) if begun else None,
    )


def _rows(text: str, start: int) -> list[tuple[int, list[str]]]:
    rows: list[tuple[int, list[str]]] = []
    for at, line in enumerate(text[start:].split("\n"), text.count("\n", 0, start) + 1):
        cells = line.split()
        if line[:1].isdigit() and not line.rstrip().endswith(":"):
            rows.append((at, cells))
        elif rows and len(cells) == 1 and _HOSTS.match(line) and len(row := rows[-1][1]) >= _WIDE:
            # Without -1, or where a terminal wrapped the row, the hosts follow on lines of their own.
            row[_WIDE:] = ["".join(row[_WIDE:]) + cells[0]] if row[_WIDE:] or "/" in line else []
    return rows


def _is_cut(text: str, rows: list[list[str]]) -> bool:
    if text.rstrip(" ").endswith("\n"):
        return False
    if not rows or len(rows[-1]) not in (_PLAIN, _WIDE, _WIDE + 1) or len(rows[-1]) < min(map(len, rows[:-1] or rows)):
        return True
    *others, last = rows
    if len(last) == _PLAIN and "SessID" in text:
        return True
    if len(last) > _WIDE and cuts.hosts_fall_short(last[-1], last[5], last[6]):
        return True
    return not text.endswith(" ") and not cuts.cell_is_whole(last[-1], [row[-1] for row in others])


def read_table(text: str) -> PbsReading:
    # Rows with no heading were picked out by hand.
    rule = re.search(r"^-{15,} [- ]+$", text, re.MULTILINE)
    rows = _rows(text, rule.start() if rule else 0)
    if rule and _is_cut(text, [cells for _, cells in rows]):
        raise Damaged(cuts.CUT_OFF, "jobs")
    reading = PbsReading("jobs", detail="qstat's table has no dates or reasons; save `qstat -f -t` instead", trust=0)
    jobs = []
    for at, cells in rows:
        try:
            jobs.append(_job(cells))
        except ValueError as error:
            reading.unreadable.append(f"line {at}: {error}")
    if line := outages.first_row(text, rule.start() if rule else 0):
        reading.unreadable.append(f"line {line}: this is from `pbsnodes -l`; save it in a file of its own")
    reading.jobs = fold_arrays(jobs)
    return reading
