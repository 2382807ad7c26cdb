"""Cutting `qstat -f`, `-Qf`, `-Bf`, `pbs_rstat -f` and `pbsnodes -a` text into records."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from hpcvitals.schedulers.interface import Damaged

_Built = TypeVar("_Built")

_ATTRIBUTE = re.compile(r"([ \t]*)([A-Za-z_][\w.\[\]:-]*) =(?: |$)")
_PRINTED_ATTRIBUTE = re.compile(r"\n    (\S++) = *(.*\S|)")
_NODE_NAME = re.compile(r"[\w\[][^\s=]*\s*")


class Record(NamedTuple):
    name: str
    attributes: dict[str, str]
    line: int


def qstat_records(text: str, heading: str, *sources: str) -> list[Record]:
    """`heading` is "Job Id", "Queue", "Server" or "Resv ID". `sources` are those that a cut spoils."""
    # qstat puts no blank after a name. If a terminal did, it padded the lines of wrapped values too.
    if re.search(rf"{heading}: *\S+ +\n", text[:65536]):
        text = "\n".join(line.rstrip(" ") for line in text.split("\n"))
    before, *pieces = re.split(rf"\n *{heading}: *(\S+)[ \t]*(?=\n|\Z)", "\n" + text)
    records, line = [], before.count("\n") + 1
    for name, body in zip(pieces[::2], pieces[1::2], strict=True):
        records.append(Record(name, _as_printed(body) or _line_by_line(body), line))
        line += body.count("\n") + 1
    return _whole(records, text, sources)


def _as_printed(body: str) -> dict[str, str] | None:
    """The quick way, for a record in which every line is an attribute."""
    body = body.replace("\n\t", "").rstrip("\n")
    attributes = dict(_PRINTED_ATTRIBUTE.findall(body))
    return attributes if len(attributes) == body.count("\n") else None


def _line_by_line(body: str) -> dict[str, str]:
    attributes: dict[str, str] = {}
    key, indent = "", None
    for line in body.split("\n"):
        if not line.strip():
            key = key if line.startswith("\t") else ""
        elif (match := _ATTRIBUTE.match(line)) and indent in (None, match[1]):
            key, indent = match[2], match[1]
            attributes.setdefault(key, line[match.end() :])
        elif key:
            attributes[key] += _continuation(line, len(indent or ""))
    return _stripped(attributes)


def _stripped(attributes: dict[str, str]) -> dict[str, str]:
    return {key: value.strip() for key, value in attributes.items()}


def _continuation(line: str, indent: int) -> str:
    if line[0] == "\t":
        return line[1:]
    if line.startswith(" " * (indent + 2)):  # A tab that pasting turned into spaces.
        return line.lstrip(" ")
    return "\n" + line


def node_records(text: str, *sources: str) -> list[Record]:
    lines = text.split("\n")
    records: list[Record] = []
    attributes: dict[str, str] = {}
    key = ""
    for at, line in enumerate(lines, 1):
        if not line.strip():
            key = ""
        elif (match := _ATTRIBUTE.match(line)) and match[1]:
            key = match[2]
            attributes.setdefault(key, line[match.end() :])
        elif _NODE_NAME.fullmatch(line) and _opens_node(lines[at : at + 1], attributes if key else None):
            key, attributes = "", {}
            records.append(Record(line.strip(), attributes, at))
        elif key:
            attributes[key] += line[1:] if line[0] == "\t" else "\n" + line
    return _whole([Record(name, _stripped(said), line) for name, said, line in records], text, sources)


def _opens_node(following: list[str], open_record: dict[str, str] | None) -> bool:
    """A lone word may also be the second line of a note. After a name, the attributes start again."""
    match = _ATTRIBUTE.match(following[0]) if following else None
    if open_record is None:
        return bool(match) or not any(line.strip() for line in following)
    return bool(match and (match[2] in open_record or match[2] in ("Mom", "state")))


def _whole(records: list[Record], text: str, sources: tuple[str, ...]) -> list[Record]:
    if records and _cut_off(records, text):
        raise Damaged("is cut off", *sources)
    return records


def _cut_off(records: list[Record], text: str) -> bool:
    """Every record ends in a blank line, but copying often loses the last. Then the other records tell."""
    tail = text[len(text.rstrip()) :]
    if tail.count("\n") > 1:
        return False
    *others, last = (record.attributes for record in records)
    if not last:
        return True
    key, value = next(reversed(last.items()))
    alike = [other[key] for other in others if next(reversed(other), None) == key]
    if final_line := text[text.rfind("\n") + 1 :]:
        return not (_ATTRIBUTE.match(final_line) and len(value) in map(len, alike))
    return bool(others and not alike and set(others[0]).intersection(*others[1:]) - set(last))


def each(records: Iterable[Record], build: Callable[[Record], _Built], unreadable: list[str]) -> list[_Built]:
    """What `build` makes of each record. One that it cannot read is noted, and the rest are kept."""
    built = []
    for record in records:
        try:
            built.append(build(record))
        except KeyError as error:
            unreadable.append(f"line {record.line}: {record.name} has no {error.args[0]}")
        except (ValueError, OverflowError) as error:
            unreadable.append(f"line {record.line}: {record.name}: {error}")
    return built
