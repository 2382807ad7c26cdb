"""Tables from `sacct -P` and `sshare -P`: a header, a delimiter, and no escaping."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from hpcvitals.schedulers.interface import Damaged, Reading

Row = dict[str, str]
CUT = "…"  # After a value that a table may have cut short.
NO_FINAL_NEWLINE = "the file has no final newline, so it may be cut off"

_HEADER = re.compile(r"[A-Za-z]\w*(?:(~[0-9a-f]{8}~|[^\w \n]+)[A-Za-z][\w/]*)(?:\1[A-Za-z][\w/]*)*\1?")
# Most likely first: where a row leaves it open, this is the column that holds the stray delimiter.
_FREE_TEXT = ("jobname", "constraints", "comment", "submitline", "workdir", "admincomment", "systemcomment")
_LISTS = "tres|nodelist|partition|flags"  # Columns whose values hold commas.
_TIME = r"|Unknown|None|\d[\dT:-]+"
SHAPES = {
    name: re.compile(shape)
    for names, shape in {
        "jobid jobidraw": r"\d+(_\d+|_\[[^\]]*\]?|\+\d+)?(\.[\w+]+)?",
        "state": r"[A-Za-z_]+( by -?\d+)?\+?",
        "exitcode derivedexitcode": r"|\d+:\d+",
        "submit eligible start end": _TIME,
        "elapsed totalcpu": r"|INVALID|[\d:.-]+",
        "alloccpus ncpus nnodes elapsedraw rawusage": r"[\d.KM]*",
        "alloctres reqtres": r"|\S+=\S+",
    }.items()
    for name in names.split()
}
_NOT_IN_SQUEUE = frozenset({"jobidraw", "jobname", "exitcode", "elapsed", "alloccpus"})
_MOST_LINES = 200  # In one row.


@dataclass(frozen=True)
class Header:
    columns: list[str]  # In lower case. With -p there is an empty last one.
    delimiter: str
    line: int
    end: int
    indent: str  # As of a block in a ticket.


def first_lines(text: str) -> Iterator[tuple[int, str, int]]:
    """Those among which a header may stand, below a banner: each with its number, and where the next begins."""
    end = 0
    for number, line in enumerate(text[:65536].split("\n")[:200], 1):
        end += len(line) + 1
        yield number, line, end


def find_header(text: str) -> Header | None:
    for number, line, end in first_lines(text):
        titles = line.lstrip().rstrip(" ")
        if match := _HEADER.fullmatch(titles):
            columns = titles.lower().split(match[1])
            # squeue's own tables have a JOBID column too, in capitals.
            squeue = "JOBID" in titles and _NOT_IN_SQUEUE.isdisjoint(columns)
            if not squeue and {"jobid", "jobidraw", "rawusage", "rawshares"} & set(columns):
                return Header(columns, match[1], number, end, line[: len(line) - len(line.lstrip())])
    return None


class _Cutter:
    def __init__(self, header: Header) -> None:
        self.header = header
        self._shapes = [(i, SHAPES[name]) for i, name in enumerate(header.columns) if name in SHAPES]
        self._free = [header.columns.index(name) for name in _FREE_TEXT if name in header.columns]
        self._ambiguous = header.delimiter == "," and any(re.search(_LISTS, name) for name in header.columns)

    def _split(self, text: str) -> list[str]:
        # Accounting stores no double quote in a name, so a cell that opens with one has been through a spreadsheet.
        if self.header.delimiter in (",", ";", "\t") and f'{self.header.delimiter}"' in text:
            with suppress(csv.Error):
                return next(csv.reader([text], delimiter=self.header.delimiter))
        return text.split(self.header.delimiter)

    def fault(self, line: str) -> str:
        fields, columns = self._split(line), self.header.columns
        if len(fields) != len(columns):
            comma = "; some of its values hold commas, so save it with -P alone" if self._ambiguous else ""
            return f"the row has {len(fields)} fields and the header {len(columns)}{comma}"
        wrong = (f"{columns[i]} is {fields[i][:40]!r}" for i, shape in self._shapes if not shape.fullmatch(fields[i]))
        return f"{next(wrong, 'the row')}, which is not as Slurm prints it"

    def _sound(self, fields: list[str]) -> bool:
        return all(shape.fullmatch(fields[i].strip(" \t")) for i, shape in self._shapes)

    def cut(self, text: str) -> list[str] | None:
        fields = self._split(text)
        extra = len(fields) - len(self.header.columns)
        if extra <= 0:
            breaks = "\n" in text and any("\n" in f for i, f in enumerate(fields) if i not in self._free)
            return fields if extra == 0 and not breaks and self._sound(fields) else None
        for i in () if self._ambiguous else self._free:
            joined = [
                *fields[:i],
                self.header.delimiter.join(fields[i : i + extra + 1]),
                *fields[i + extra + 1 :],
            ]
            if self._sound(joined):
                return joined
        return None

    def row_at(self, lines: list[str], start: int) -> tuple[list[str], int] | None:
        """The fields of the row that begins at this line, and the line after it."""
        text = lines[start]
        for end in range(start + 1, min(len(lines), start + _MOST_LINES) + 1):
            if fields := self.cut(text):
                return fields, end
            if end == len(lines) or not self._free or self.cut(lines[end]):
                return None
            text += "\n" + lines[end]
        return None


def _unforgeable_rows(body: str, header: Header, reading: Reading) -> Iterator[tuple[int, Row]]:
    fields, width = body.split(header.delimiter), len(header.columns) - 1
    if len(fields) % width != 1 or fields[-1].strip():
        raise Damaged("is cut off", reading.source)
    for start in range(0, len(fields) - 1, width):
        fields[start] = fields[start].removeprefix("\n")
        yield (
            header.line + 1 + start // width,
            dict(zip(header.columns, fields[start : start + width], strict=False)),
        )


def rows(text: str, header: Header, reading: Reading) -> Iterator[tuple[int, Row]]:
    """Each row with its line number. One that cannot be cut into columns is noted in `reading`."""
    if header.end > len(text):
        raise Damaged("is cut off in its header", reading.source)
    body = text[header.end :]
    unfinished = bool(body[body.rfind("\n") + 1 :].strip())
    if unfinished:
        reading.detail = NO_FINAL_NEWLINE
    if header.delimiter.startswith("~") and header.columns[-1] == "":
        yield from _unforgeable_rows(body, header, reading)
        return
    lines = [line.rstrip(" ").removeprefix(header.indent) for line in body.rstrip("\n").split("\n")]
    cutter = _Cutter(header)
    ends_in_free_text = header.columns[-1] in _FREE_TEXT
    last: tuple[int, list[str]] | None = None
    position, blanks = 0, 0
    while position < len(lines):
        line, number = lines[position], header.line + 1 + position
        found = cutter.row_at(lines, position) if header.delimiter in line else None
        position = found[1] if found else position + 1
        if found:
            if last:
                yield last[0], dict(zip(header.columns, last[1], strict=True))
            last = (number, found[0])
        elif not line.strip(header.delimiter + " \t") or line.lower().split(header.delimiter) == header.columns:
            blanks += 1
            continue
        elif position == len(lines) and unfinished:
            raise Damaged("is cut off in its last row", reading.source)
        elif last and ends_in_free_text and line.count(header.delimiter) * 2 < len(header.columns) - 1:
            last[1][-1] += "\n" * (blanks + 1) + line
        else:
            reading.unreadable.append(f"line {number}: {cutter.fault(line)}")
        blanks = 0
    if last:
        yield last[0], dict(zip(header.columns, last[1], strict=True))
