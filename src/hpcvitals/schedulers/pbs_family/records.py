"""Cutting `qstat -f`, `-Qf`, `-Bf`, `pbs_rstat -f` and `pbsnodes -a` text into records."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeVar

from msgspec import Struct

from hpcvitals.schedulers.interface import Damaged
from hpcvitals.schedulers.lines import ends_in_indentation, headless
from hpcvitals.schedulers.pbs_family import cuts
from hpcvitals.schedulers.pbs_family.layouts import UNREAD, Keys, Layouts

_Built = TypeVar("_Built")

_ATTRIBUTE = re.compile(r"([ \t]*+)([A-Za-z_][\w.\[\]:-]*+) =(?: |$)")
_NODE_NAME = re.compile(r"[\w\[][^\s=]*(?<![,:.!?])\s*")
_PRINTED_ATTRIBUTE = re.compile(r"\n    (\S++) = *+(.*\S|)")
# No way back into a value, or a record that does not fit would be tried without end. Only comments end in a blank.
_VALUE, _COMMENT = r" = *+(.*+)(?<![^=][ \t])", r" =(?> *(.*\S|) *)"
_ORPHAN = r"^[ \t]+[A-Za-z_][\w.]* = "
_TAB_WIDTHS = (8, 4, 2, 1)
_COMPARED = 200  # How many records the last one is set against.


class Record(Struct, frozen=True, gc=False):
    name: str
    attributes: dict[str, str]
    line: int


def qstat_records(text: str, heading: str, *sources: str) -> Iterator[Record]:
    """`heading` is "Job Id", "Queue", "Server" or "Resv ID". `sources` are those that a cut spoils."""
    return _whole(_qstat_records(text, heading), text, heading + ":", sources)


def _qstat_records(text: str, heading: str) -> Iterator[Record]:
    # qstat puts no blank after a name. If a terminal did, it padded the lines of wrapped values too.
    if padded := re.search(rf"{heading}: *\S+([ \t]+)\n.*\S([ \t]*)", text[:65536]):
        alike = padded[1] == padded[2]  # Then a blank at which a value was wrapped can be kept.
        text = "\n".join(line.removesuffix(padded[1]) if alike else line.rstrip(" \t") for line in text.split("\n"))
    found = re.finditer(rf"{heading}: *(\S+)[ \t]*(?=\n|\Z)", text)
    starts = [at for at in found if not text[text.rfind("\n", 0, at.start()) + 1 : at.start()].strip(" ")]
    line = text.count("\n", 0, starts[0].start()) + 1 if starts else 1
    # The check for a cut needs every attribute of the last records, and a layout leaves some out.
    layouts, in_full = Layouts(), len(starts) - _COMPARED
    ends = [*(at.start() for at in starts[1:]), len(text)]
    for number, (start, end) in enumerate(zip(starts, ends, strict=False)):
        body = text[start.end() : end]
        pieces = body.split("\n\t")
        unwrapped = "".join(pieces)
        breaks = unwrapped.count("\n")
        lines = unwrapped.rstrip("\n")
        said = _as_printed(lines, breaks - len(unwrapped) + len(lines), layouts if number < in_full else None)
        yield Record(start[1], said or _line_by_line(body), line)
        line += breaks + len(pieces) - 1


def _as_printed(body: str, size: int, layouts: Layouts | None) -> dict[str, str] | None:
    """The quick way, for a record in which each of the `size` lines is one attribute."""
    if layouts and (known := layouts.read(body, size)):
        return known
    if len(said := dict(_PRINTED_ATTRIBUTE.findall(body))) != size:
        return None
    if layouts:
        layouts.note(said, size, lambda: _layout(said))
    return said


def _layout(keys: Collection[str]) -> tuple[Keys, str]:
    values = (" =.*+" if key in UNREAD else _COMMENT if key == "comment" else _VALUE for key in keys)
    pattern = "".join(f"\n    {re.escape(key)}{value}" for key, value in zip(keys, values, strict=True))
    return tuple(key for key in keys if key not in UNREAD), pattern


def _line_by_line(body: str) -> dict[str, str]:
    attributes: dict[str, list[str]] = {}
    key, indent = "", None
    for line in body.split("\n"):
        if not line.strip():
            key = key if line.startswith("\t") else ""
        elif (match := _ATTRIBUTE.match(line)) and indent in (None, match[1]):
            key, indent = match[2], match[1]
            attributes.setdefault(key, [line[match.end() :]])
        elif key:
            attributes[key].append(_continuation(line, indented=bool(indent)))
    return _joined(attributes)


def _joined(attributes: dict[str, list[str]]) -> dict[str, str]:
    return {key: "".join(parts).strip() for key, parts in attributes.items()}


def _continuation(line: str, indented: bool) -> str:
    """qstat wraps with a tab, which pasting turns into spaces, or drops with all other indentation."""
    if line[0] == "\t":
        return line[1:]
    if spaces := len(line) - len(line.lstrip(" ")):
        return line[next(width for width in _TAB_WIDTHS if width <= spaces) :]
    return "\n" + line if indented else line


def node_records(text: str, *sources: str) -> Iterator[Record]:
    return _whole(_node_records(text), text, None, sources)


def _node_records(text: str) -> Iterator[Record]:
    lines = text.split("\n")
    name, start, key = "", 0, ""
    attributes: dict[str, list[str]] = {}
    for at, line in enumerate(lines, 1):
        if not line.strip():
            key = ""
        elif (match := _ATTRIBUTE.match(line)) and match[1]:
            key = match[2]
            attributes.setdefault(key, [line[match.end() :]])
        elif _NODE_NAME.fullmatch(line) and _opens_node(lines[at : at + 1], attributes if key else None, bool(name)):
            if name:
                yield Record(name, _joined(attributes), start)
            name, start, key, attributes = line.strip(), at, "", {}
        elif key:
            attributes[key].append(line[1:] if line[0] == "\t" else "\n" + line)
    if name:
        yield Record(name, _joined(attributes), start)


def _opens_node(following: list[str], open_record: dict[str, list[str]] | None, begun: bool) -> bool:
    """A lone word may also be a banner, or the second line of a note. After a name, the attributes start again."""
    match = _ATTRIBUTE.match(following[0]) if following else None
    if open_record is None:
        return bool(match) or (begun and not any(line.strip() for line in following))
    return bool(match and (match[2] in open_record or match[2] in ("Mom", "state")))


def _whole(records: Iterable[Record], text: str, heading: str | None, sources: tuple[str, ...]) -> Iterator[Record]:
    recent: deque[dict[str, str]] = deque(maxlen=_COMPARED)
    for record in records:
        if not recent and (flaws := headless("\n".join(text[:65536].split("\n")[: record.line - 1]), _ORPHAN)):
            raise Damaged(flaws[0], *sources)
        recent.append(record.attributes)
        yield record
    if recent and _cut_off(list(recent), text[-65536:], heading):
        raise Damaged(cuts.CUT_OFF, *sources)


def _cut_off(records: list[dict[str, str]], text: str, heading: str | None) -> bool:
    """Every record ends in a blank line, but copying often loses the last. Then the other records tell."""
    *others, last = records
    content = text.rstrip()
    line_breaks = text.count("\n", len(content))
    if line_breaks > 1 and not ends_in_indentation(text):
        return False
    final = content.rpartition("\n")[2]
    _, blank_line, paragraph = content.rpartition("\n\n")
    if blank_line and " = " not in paragraph:  # The start of another record, or the ticket's own words.
        return (
            heading.startswith(final.strip()) if heading else bool(_NODE_NAME.fullmatch(paragraph.partition("\n")[0]))
        )
    if not line_breaks and not _ATTRIBUTE.match(final) and not final.startswith(("\t", " " * 8)):
        return True  # In the middle of an attribute's name.
    if re.fullmatch(r" {4}\w{3,}", final) and any(key.startswith(final[4:]) for other in others for key in other):
        return True  # The same, after an editor has ended the line.
    if not heading and re.fullmatch(r" {5}[\w.]+", final) and next(reversed(last), "") not in ("note", "comment"):
        return True  # pbsnodes wraps no line.
    return not cuts.ends_whole(last, others, bool(line_breaks))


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
