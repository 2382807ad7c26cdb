"""The default tables of sacct and sshare: a line of dashes gives the columns, and + marks a value that is cut."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from hpcvitals.schedulers.interface import Damaged, Reading
from hpcvitals.schedulers.slurm.job_states import OUTCOMES
from hpcvitals.schedulers.slurm.tables import CUT, NO_FINAL_NEWLINE, SHAPES, Row, first_lines

_RULE = re.compile(r"[ \t]*-{3,}(?: -{3,})+\s*")
_NAMES = ("jobname", "user", "group", "account", "partition")
_MOST_LINES = 5  # In one row: a name may hold line breaks.


@dataclass(frozen=True)
class Ruler:
    columns: list[str]  # In lower case.
    spans: list[tuple[int, int]]
    line: int
    start: int
    end: int


def find_ruler(text: str) -> Ruler | None:
    lines = [entry for entry in first_lines(text) if entry[1].strip()]
    for (_, titles, titles_end), (number, rule, end) in pairwise(lines):
        if _RULE.fullmatch(rule):
            columns, spans = titles.lower().split(), [dashes.span() for dashes in re.finditer("-+", rule)]
            if len(columns) == len(spans) and {"jobid", "jobidraw", "rawusage"} & set(columns):
                return Ruler(columns, spans, number, titles_end - len(titles) - 1, end)
    return None


def _uncut(column: str, value: str) -> str:
    """What can be told from a value that ends in +."""
    start = value[:-1]
    if column in _NAMES:
        return start + CUT
    if column == "state":
        return next((state for state in OUTCOMES if state.startswith(start.partition(" ")[0])), start)
    if column in ("jobid", "jobidraw"):
        job, dot, step = start.partition(".")
        step = next((name for name in ("batch", "extern", "interactive") if step and name.startswith(step)), step)
        return f"{job}.{step or 'cut'}" if dot else start + CUT
    return ""


def _cut(text: str, ruler: Ruler) -> Row | None:
    line = text.replace("\ufffd", "?").encode()  # Slurm counts bytes.
    if line[: ruler.spans[0][0]].strip() or line[ruler.spans[-1][1] :].strip():
        return None
    row = {}
    for column, (start, end) in zip(ruler.columns, ruler.spans, strict=True):
        value = line[start:end].decode(errors="replace").rstrip()
        if line[end : end + 1].strip():
            return None
        # In sshare, the blanks before an account give its depth.
        value = value if column == "account" and "rawusage" in ruler.columns else value.lstrip()
        cut = value.endswith("+") and end <= len(line) and line[end - 1 : end] == b"+"
        if not cut and column in SHAPES and not SHAPES[column].fullmatch(value):
            return None
        row[column] = _uncut(column, value) if cut else value
    return row


def ruled_rows(text: str, ruler: Ruler, reading: Reading, whole: str) -> Iterator[tuple[int, Row]]:
    """Each row with its line number. `whole` is the command that cuts nothing."""
    if ruler.end > len(text):
        raise Damaged("is cut off in its header", reading.source)
    lines, position, fitted = text[ruler.end :].split("\n"), 0, False
    reading.detail, reading.trust = f"the default table has few columns and cuts values; `{whole}` gives the whole", 0
    if lines[-1].strip():
        reading.detail += f"; {NO_FINAL_NEWLINE}"
    while position < len(lines):
        first, position = position, position + 1
        if not lines[first].strip():
            continue
        # The last value stands at its column's right edge, so a shorter last line has lost its end.
        unfinished = position == len(lines) and len(lines[first].encode()) < ruler.spans[-1][1]
        for end in range(position, min(len(lines), first + _MOST_LINES) + 1):
            if (row := _cut("\n".join(lines[first:end]), ruler)) and not (unfinished and "rawusage" not in row):
                position, fitted = end, True
                yield ruler.line + 1 + first, row
                break
        else:
            if position == len(lines):
                raise Damaged("is cut off in its last row", reading.source)
            reading.unreadable.append(f"line {ruler.line + 1 + first}: the row does not fit the header")
    if reading.unreadable and not fitted:
        raise Damaged(f"has lost the blanks that line up its columns; save `{whole}` instead", reading.source)
