"""Cutting `scontrol show` text, plain or one-line, into records.

Nothing in it is escaped, so a job's name or a node's reason can hold what looks like a new record. A
piece counts as a record only if it has the keys that every real one has.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import NamedTuple, TypeVar

from hpcvitals.schedulers.interface import Damaged, Reading
from hpcvitals.schedulers.lines import ends_in_indentation, headless

_Item = TypeVar("_Item")

_BLANK_LINE = re.compile(r"\n[ \t]*\n")
_DEEPEST_INDENT = 200
_LONGEST_RECORD = 100_000  # To which more is joined.


@dataclass(frozen=True)
class Layout:
    opening: str  # How a record's first line begins.
    body: re.Pattern[str]  # What any record must hold.
    full_body: re.Pattern[str]  # What one must hold in output that nobody has trimmed.
    # If the first text is in a record then so is the second, which comes later.
    closers: tuple[tuple[str, str], ...]
    # How a whole record can end. Without a final newline, anything else may be half of a value.
    ending: re.Pattern[str]
    hallmark: str  # An early key that only untrimmed output has.
    opens_with_free_text: bool = False
    last_keys: tuple[str, ...] = ()  # A release that prints one of these ends every record with it, or nearly.


def pairs(text: str) -> dict[str, str]:
    """Each key's first word. The first of a repeated key wins: free text comes after what it imitates."""
    words = map(str.partition, reversed(text.split()), repeat("="))
    return {key: value for key, equals, value in words if equals}


def _starts(text: str, layout: Layout) -> Iterator[int]:
    for found in re.finditer(layout.opening, text):
        before = text[max(0, found.start() - _DEEPEST_INDENT) : found.start()]
        rest = before.rstrip(" \t")
        if not rest or rest[-1] == "\n":
            yield found.start() - len(before) + len(rest)


class _Span(NamedTuple):
    start: int
    end: int
    body: int | None  # Where the keys that make it a record begin.


def _unclosed(text: str, span: _Span, layout: Layout) -> bool:
    rest = text[span.start if span.body is None else span.body : span.end]
    return any(late not in rest and early in rest for early, late in layout.closers)


def _belongs_to(text: str, previous: _Span, layout: Layout) -> bool:
    """Whether the piece after `previous` is free text from inside that record."""
    if layout.opens_with_free_text:
        return previous.body is None or _unclosed(text, previous, layout)
    # A reason's further lines are indented beyond the record's own.
    return text.startswith(" " * 7, previous.end) and not text.startswith(" " * 7, previous.start)


def split(text: str, layout: Layout) -> list[_Span]:
    body = layout.full_body if layout.full_body.search(text) else layout.body
    spans: list[_Span] = []
    for start, end in pairwise([*_starts(text, layout), len(text)]):
        found = body.search(text, start, end)
        span = _Span(start, end, found.start() if found else None)
        if spans and start - spans[-1].start < _LONGEST_RECORD and _belongs_to(text, spans[-1], layout):
            first = spans.pop()
            span = _Span(first.start, end, span.body if first.body is None else first.body)
        spans.append(span)
    return spans


def _stops_early(record: str, earlier: str, layout: Layout) -> bool:
    """For a record whose last line is ended, perhaps by an editor. `earlier` has some of the records before it."""
    if layout.hallmark not in record:
        return False
    last_line = record.rstrip().rpartition("\n")[2].strip()
    if layout.opening.startswith(last_line) or (last_line.isalpha() and f"\n   {last_line}" in earlier):
        return True  # In the middle of a key.
    if last_line.startswith(("JobState=", "State=")):
        return True  # Whole records go on below their state.
    return any(key in earlier and key not in record for key in (layout.closers[0][1], *layout.last_keys))


def _cut_off(text: str, span: _Span, layout: Layout) -> bool:
    if span.body is None:
        return True
    record = text[span.start : span.end]
    if record[len(record.rstrip()) :].count("\n") > 1 and not ends_in_indentation(record):
        return False
    # A ticket may go on below the output, after a blank line.
    if (gap := _BLANK_LINE.search(text, span.body)) and not _unclosed(text, span._replace(end=gap.start()), layout):
        after = text[gap.end() :].strip()
        if after and "=" not in after.partition("\n")[0]:
            return layout.opening.startswith(after)
    last_line = record.rpartition("\n")[2].strip()
    if last_line and (layout.hallmark in record or re.fullmatch(r"\w+=?", last_line)):
        return not layout.ending.search(last_line[-2000:]) or _unclosed(text, span, layout)
    return _unclosed(text, span, layout) or _stops_early(record, text[max(0, span.start - 20_000) : span.start], layout)


def read_records(text: str, layout: Layout, reading: Reading, read: Callable[[str], _Item]) -> Iterator[_Item]:
    """A record that cannot be read is noted in `reading`, and the others are kept."""
    spans = split(text, layout)
    if not spans or _cut_off(text, spans[-1], layout):
        raise Damaged("is cut off: its last record is incomplete", reading.source)
    reading.unreadable += headless(text[: spans[0].start], r"^[ \t]*[A-Z][\w/:]+=\S")
    line, counted = 1, 0
    for start, end, body in spans:
        try:
            if body is None:
                raise ValueError("the record is incomplete")
            yield read(text[start:end])
        except (ValueError, OverflowError) as error:
            line, counted = line + text.count("\n", counted, start), start
            reading.unreadable.append(f"line {line}: {error}")
