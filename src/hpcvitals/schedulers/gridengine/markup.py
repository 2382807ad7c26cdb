"""Scanning Grid Engine's XML. lxml judges whether a document is whole, but building its elements takes too long."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from html import unescape
from itertools import pairwise
from typing import Any

from lxml import etree

from hpcvitals.schedulers.cores import cores_for, meanwhile
from hpcvitals.schedulers.interface import Damaged
from hpcvitals.schedulers.xml import elements

# Nothing uses this namespace, and the parser refuses a document where a pasted line break has spoilt its address.
_SCHEMA = re.compile(rb'xmlns:xsd="[^"<>]*"')
_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
_ATTRIBUTE = re.compile(r"""\b(\w+)\s*=\s*(['"])(.*?)\2""")
_PORTION = 1 << 20


class _Nothing:
    """A parser's target that keeps nothing."""

    def close(self) -> None:
        return None


def _is_well_formed(data: bytes, start: int, end: int) -> bool:
    safely: dict[str, Any] = {"resolve_entities": False, "no_network": True, "load_dtd": False}
    parser = etree.XMLParser(target=_Nothing(), **safely)  # type: ignore[call-overload]
    try:
        # Only a parser that builds elements limits their depth. Depth costs a scan nothing, so the start will do.
        etree.XMLParser(**safely).feed(data[start : min(start + _PORTION // 4, end)])
        for at in range(start, end, _PORTION):
            parser.feed(data[at : min(at + _PORTION, end)])
        parser.close()
    except etree.XMLSyntaxError:
        return False
    return not parser.feed_error_log.filter_from_errors()


def _uncommented(data: bytes, start: int, end: int) -> bytes:
    if data.find(b"!", start) >= 0 and data.find(b"<!--", start) >= 0:
        return _COMMENT.sub(lambda found: b"\n" * found[0].count(b"\n"), data[:end])
    return data


@contextmanager
def document(data: bytes, root: str, records: tuple[str, ...], source: str) -> Iterator[bytes]:
    """Refuses one that is cut or damaged; a large one only once it has been scanned, since both go on together.

    Words before and after it are no damage.
    """
    start, closing = data.find(f"<{root}".encode()), f"</{root}>".encode()
    if b"<!ENTITY" in data[:start]:
        raise Damaged("declares XML entities, which no scheduler does", source)
    end = data.rfind(closing) + len(closing)
    if end < len(closing) or re.search(rb"(?m)^[ \t]*<", data[end:]):
        end = len(data)

    def refuse_damage() -> list[None]:
        if not _is_well_formed(data, start, end):
            # The slower reading forgives stray bytes in names, and says what else is wrong and where.
            body = _SCHEMA.sub(lambda found: b"\n" * found[0].count(b"\n"), data[start:end], count=1)
            for _ in elements(b"\n" * data.count(b"\n", 0, start) + body, records, source):
                pass
        return []

    if cores_for(len(data)) == 1:
        refuse_damage()
        yield _uncommented(data, start, end)
        return
    with meanwhile(refuse_damage) as wait:
        yield _uncommented(data, start, end)
        wait()


def pieces(data: bytes, opening: re.Pattern[bytes]) -> Iterator[tuple[int, int]]:
    """The spans from each `opening` to the next."""
    return pairwise([*(found.start() for found in opening.finditer(data)), len(data)])


@lru_cache(maxsize=1024)
def attributes(inside_a_tag: str) -> dict[str, str]:
    return {name: text_of(value) for name, _, value in _ATTRIBUTE.findall(inside_a_tag)}


def text_of(raw: str) -> str:
    """Son of Grid Engine misspells &lt;."""
    return unescape(raw).replace("%lt;", "<") if "&" in raw or "%" in raw else raw
