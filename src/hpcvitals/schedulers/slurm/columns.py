"""The aligned tables that sinfo and squeue print by default.

A ticket may squeeze their blanks, so a row is cut by the shape of each value and not by its position.
"""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Damaged, Reading
from hpcvitals.schedulers.slurm.tables import NO_FINAL_NEWLINE, Row, first_lines

WORD = r"\S+"
FREE_TEXT = r"[\s\S]{0,200}?"
_GAP = r"(?:[ \t]++|$|(?<=[ \t]))"  # After an empty value, the blanks are already passed.
_MOST_LINES = 5  # In one row: a name may hold line breaks.
_LONGEST_ROW = 100_000


@dataclass(frozen=True)
class Columns:
    names: list[str]
    row: re.Pattern[str]
    line: int
    start: int
    end: int


def find_columns(text: str, shapes: Mapping[str, str], *needed: set[str]) -> Columns | None:
    """A header of known columns only, with one of each set in `needed`."""
    for number, line, end in first_lines(text):
        names = line.upper().split()
        if all(name in shapes for name in names) and all(options.intersection(names) for options in needed):
            if len(set(names)) < len(names) or sum(shapes[name] == FREE_TEXT for name in names) > 1:
                return None
            row = _GAP.join(f"({shapes[name]})" for name in names)
            return Columns(names, re.compile(rf"[ \t]*+{row}[ \t]*+", re.IGNORECASE), number, end - len(line) - 1, end)
    return None


def _note_date(text: str, columns: Columns, clock: Clock) -> None:
    """With -l, the time stands above the header."""
    above = text[: columns.start].rstrip().rpartition("\n")[2]
    with suppress(ValueError):
        clock.past(time.strftime("%Y-%m-%dT%H:%M:%S", time.strptime(above.strip())))


def _row_at(lines: list[str], start: int, columns: Columns) -> tuple[Row, int] | None:
    for end in range(start + 1, min(len(lines), start + _MOST_LINES) + 1):
        text = "\n".join(lines[start:end]).rstrip()
        if len(text) > _LONGEST_ROW or (end > start + 1 and columns.row.fullmatch(lines[end - 1][:_LONGEST_ROW])):
            return None
        if match := columns.row.fullmatch(text):
            return dict(zip(columns.names, match.groups(), strict=True)), end
    return None


def aligned_rows(text: str, columns: Columns, reading: Reading, clock: Clock) -> Iterator[tuple[int, Row]]:
    """Each row with its line number. One that does not fit is noted in `reading`."""
    if columns.end > len(text):
        raise Damaged("is cut off in its header", reading.source)
    _note_date(text, columns, clock)
    lines, position = text[columns.end :].split("\n"), 0
    if lines[-1].strip():
        reading.detail = f"{reading.detail}; {NO_FINAL_NEWLINE}"
    while position < len(lines):
        line, number = lines[position], columns.line + 1 + position
        if not line.strip() or line.upper().split() == columns.names:
            position += 1
        elif found := _row_at(lines, position, columns):
            row, position = found
            yield number, row
        elif (position := position + 1) == len(lines):
            raise Damaged("is cut off in its last row", reading.source)
        else:
            reading.unreadable.append(f"line {number}: the row does not fit the header")


def may_be_cut(rows: list[tuple[int, Row]], column: str, width: int) -> set[str]:
    """The values that fill a column of the default width, to which Slurm cuts without a mark."""
    lengths = {value: len(value.encode()) for _, row in rows if (value := row.get(column))}
    widened = max(lengths.values(), default=0) > width
    return {value for value, length in lengths.items() if length == width and not widened}
