"""`pbsnodes -x`, `qstat -x` and the job log, as the same records that the text forms give."""

import re
from collections.abc import Iterator
from html import unescape

from hpcvitals.schedulers import xml
from hpcvitals.schedulers.pbs_family.layouts import UNREAD, Keys, Layouts
from hpcvitals.schedulers.pbs_family.records import Record

_OPENING = re.compile(r"<([\w.]++)>([^<]*+)")
_LEAF_OR_TAG = re.compile(r"<([\w.]++)>[^<]*+</\1>|<(/?)([\w.]++)>")
_GROUPS = ("Resource_List", "resources_used", "req_information")
_STRAY_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d{1,7});)")
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")
_PROLOGUE = re.compile(r"\s*(?:<\?xml[^>]*>\s*)?<Data>\s*")
_FREE_TEXT = ("Job_Name", "Account_Name", "note", "comment", "status")


def _flat(body: str) -> dict[str, str] | None:
    pairs = _OPENING.findall(body)
    if len(pairs) * 2 != body.count("<"):
        return None
    said = dict(pairs)
    for group in _GROUPS:
        if group in said:
            start = body.index(f"<{group}>") + len(group) + 2
            if (end := body.find(f"</{group}>", start)) < 0:
                return None
            for key, value in _OPENING.findall(body, start, end):
                said[f"{group}.{key}"] = value
    return said


def _layout(body: str) -> tuple[Keys, str]:
    keys, pattern, parents = [], [], [""]
    for leaf, slash, tag in _LEAF_OR_TAG.findall(body):
        if leaf and parents[-1] + leaf in UNREAD:
            pattern.append(f"<{re.escape(leaf)}>[^<]*+</{re.escape(leaf)}>")
        elif leaf:
            keys.append(parents[-1] + leaf)
            pattern.append(f"<{re.escape(leaf)}>([^<]*+)</{re.escape(leaf)}>")
        else:
            parents = (parents[:-1] or [""]) if slash else [*parents, f"{parents[-1]}{tag}."]
            pattern.append(re.escape(f"<{slash}{tag}>"))
    between = r"\s*+" if re.search(r">\s+<\w", body) else ""
    return tuple(keys), between.join(["", *pattern, ""])


def _as_printed(body: str, layouts: Layouts) -> dict[str, str] | None:
    """The quick way, for bare tags and text, which is all that Torque writes."""
    escaped, size = "&" in body, body.count("<")
    if escaped and _STRAY_AMPERSAND.search(body):
        return None
    if not (said := layouts.read(body, size)):
        if (said := _flat(body)) is None:
            return None
        layouts.note(said, size, lambda: _layout(body))
    if escaped:
        return {key: unescape(value).strip() for key, value in said.items()}
    if "\n" in body:
        return {key: value.strip() for key, value in said.items()}
    return said


def _attributes(element: xml.Element) -> dict[str, str]:
    found = {}
    for child in element:
        if len(child):
            found.update({f"{child.tag!s}.{part.tag!s}": (part.text or "").strip() for part in child})
        else:
            found[str(child.tag)] = (child.text or "").strip()
    return found


def attributes_in(body: str, source: str, layouts: Layouts) -> dict[str, str]:
    """Of one record, without its own tags. Inside an element no DTD can be declared, so nothing expands."""
    if (said := _as_printed(body, layouts)) is None:
        [said, *_] = (_attributes(record) for record in xml.elements(f"<_>{body}</_>".encode(), ("_",), source))
    for key in _FREE_TEXT:
        if key in said and not said[key].isprintable():
            said[key] = _FORBIDDEN.sub("?", said[key])
    return said


def _one_by_one(text: str, tag: str, source: str) -> Iterator[tuple[str, dict[str, str], int]]:
    opening, closing = f"<{tag}>", f"</{tag}>"
    end, line, layouts = 0, 1, Layouts()
    while (start := text.find(opening, end)) >= 0:
        line += text.count("\n", end, start)
        end = text.index(closing, start)
        body = text[start + len(opening) : end]
        yield body[: body.find("<")], attributes_in(body, source, layouts), line
        line += body.count("\n") if "\n" in body else 0


def _is_plain(text: str, tag: str) -> bool:
    """One whole document, in which every record is closed."""
    closed = text.rfind(f"</{tag}>")
    whole = (
        _PROLOGUE.match(text)
        and closed >= 0
        and text[closed:].split() in ([f"</{tag}></Data>"], [f"</{tag}>", "</Data>"])
    )
    return bool(whole) and text.count(f"<{tag}>") == text.count(f"</{tag}>")


def xml_records(data: bytes, tag: str, name_tag: str, source: str, unreadable: list[str]) -> Iterator[Record]:
    text = data.decode(errors="replace")
    if _is_plain(text, tag):
        found = _one_by_one(text, tag, source)
    else:
        found = ((e.text or "", _attributes(e), e.sourceline or 1) for e in xml.elements(data, (tag,), source))
    for number, (before, attributes, line) in enumerate(found, 1):
        # Some releases put a job's id before its first child, with no tag of its own.
        if name := attributes.get(name_tag) or before.strip():
            yield Record(name, attributes, line)
        else:
            unreadable.append(f"record {number} has no {name_tag}")
