"""Cutting `scontrol show` text, plain or one-line, into records.

Nothing in it is escaped, so a job's name or a node's reason can hold what looks like a new record. A
piece counts as a record only if it has the keys that every real one has.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from hpcvitals.schedulers.interface import Damaged, Reading

_Item = TypeVar("_Item")

_PAIR = re.compile(r"(?<!\S)([A-Za-z][\w/:]*)=(\S*)")


@dataclass(frozen=True)
class Layout:
    start: re.Pattern[str]
    body: re.Pattern[str]  # What any record must hold.
    full_body: re.Pattern[str]  # What one must hold in output that nobody has trimmed.
    # If the first text is in a record then so is the second, which comes later.
    closers: tuple[tuple[str, str], ...]
    # How a whole record can end. Without a final newline, anything else may be half of a value.
    ending: re.Pattern[str]
    hallmark: str  # An early key that only untrimmed output has.
    opens_with_free_text: bool = False


def pairs(text: str) -> dict[str, str]:
    """Each key's first word. The first of a repeated key wins: free text comes after what it imitates."""
    return dict(reversed(_PAIR.findall(text)))


def _unclosed(record: str, layout: Layout, body: re.Pattern[str]) -> bool:
    found = body.search(record)
    rest = record[found.start() :] if found else record
    return any(early in rest and late not in rest for early, late in layout.closers)


def _belongs_to(text: str, previous: tuple[int, int], layout: Layout, body: re.Pattern[str]) -> bool:
    """Whether the piece after `previous` is free text from inside that record."""
    if layout.opens_with_free_text:
        return _unclosed(text[slice(*previous)], layout, body)
    # A reason's further lines are indented beyond the record's own.
    return text.startswith(" " * 7, previous[1]) and not text.startswith(" " * 7, previous[0])


def _split(text: str, layout: Layout) -> tuple[list[tuple[int, int]], re.Pattern[str]]:
    body = layout.full_body if layout.full_body.search(text) else layout.body
    starts = [match.start() for match in layout.start.finditer(text)]
    spans: list[tuple[int, int]] = []
    awaiting_body = False
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        has_body = body.search(text, start, end) is not None
        if awaiting_body or (spans and _belongs_to(text, spans[-1], layout, body)):
            spans[-1] = (spans[-1][0], end)
            awaiting_body = awaiting_body and not has_body
        else:
            spans.append((start, end))
            awaiting_body = layout.opens_with_free_text and not has_body
    return spans, body


def _cut_off(record: str, layout: Layout, body: re.Pattern[str]) -> bool:
    if not body.search(record):
        return True
    if re.search(r"\n[ \t]*\n\s*$", record):
        return False
    last_line = record.rpartition("\n")[2].strip()
    if last_line and (layout.hallmark in record or re.fullmatch(r"\w+=?", last_line)):
        return not layout.ending.search(last_line) or _unclosed(record, layout, body)
    return _unclosed(record, layout, body)


def read_records(text: str, layout: Layout, reading: Reading, read: Callable[[str], _Item]) -> Iterator[_Item]:
    """A record that cannot be read is noted in `reading`, and the others are kept."""
    spans, body = _split(text, layout)
    if _cut_off(text[slice(*spans[-1])], layout, body):
        raise Damaged("is cut off: its last record is incomplete", reading.source)
    line, counted = 1, 0
    for start, end in spans:
        try:
            if not body.search(text, start, end):
                raise ValueError("the record is incomplete")
            yield read(text[start:end])
        except (ValueError, OverflowError) as error:
            line, counted = line + text.count("\n", counted, start), start
            reading.unreadable.append(f"line {line}: {error}")
