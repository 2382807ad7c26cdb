"""`pbsnodes -x` and `qstat -x`, as the same records that their text forms give."""

from collections.abc import Iterator

from hpcvitals.schedulers import xml
from hpcvitals.schedulers.pbs_family.records import Record


def _attributes(element: xml.Element) -> dict[str, str]:
    found = {}
    for child in element:
        if len(child):
            found.update({f"{child.tag!s}.{part.tag!s}": (part.text or "").strip() for part in child})
        else:
            found[str(child.tag)] = (child.text or "").strip()
    return found


def xml_records(data: bytes, tag: str, name_tag: str, source: str, unreadable: list[str]) -> Iterator[Record]:
    for number, element in enumerate(xml.elements(data, (tag,), source), 1):
        attributes = _attributes(element)
        # Some releases put a job's id before its first child, with no tag of its own.
        if name := attributes.get(name_tag) or (element.text or "").strip():
            yield Record(name, attributes, element.sourceline or 1)
        else:
            unreadable.append(f"record {number} has no {name_tag}")
