"""Streaming XML that loads nothing from outside and expands no entity."""

import io
import re
from collections.abc import Iterator

from lxml import etree

from hpcvitals.schedulers.interface import Damaged

Element = etree._Element

_START = re.compile(rb"^[ \t]*(<\?xml|<[A-Za-z_][\w.-]*[\s/>])", re.MULTILINE)
_FORBIDDEN = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def elements(data: bytes, tags: tuple[str, ...], *sources: str) -> Iterator[Element]:
    """Each element with one of these tags, which must not nest. It is freed when the next is asked for.

    `sources` are those that a damaged document spoils.
    """
    if not (start := _START.search(data)):  # It may follow a prompt or a banner.
        raise Damaged("is not XML", *sources)
    if b"<!ENTITY" in data[: start.start() + 65536]:
        raise Damaged("declares XML entities, which no scheduler does", *sources)
    # Schedulers pass the bytes of names and notes through, whether XML allows them or not.
    body = _FORBIDDEN.sub(b"?", data[start.start(1) :])
    if not body.isascii():
        body = body.decode(errors="replace").encode()
    stream = etree.iterparse(
        io.BytesIO(body), tag=tags, encoding="utf-8", resolve_entities=False, no_network=True, load_dtd=False
    )
    try:
        for _, element in stream:
            yield element
            element.clear()
    except etree.XMLSyntaxError as error:
        at_the_end = (error.lineno or 0) > body.rstrip().count(b"\n") and not _closes(body)
        raise Damaged("is cut off" if at_the_end else f"is damaged: {error.msg}", *sources) from error


def _closes(body: bytes) -> bool:
    root = re.search(rb"<([A-Za-z_][\w.-]*)", body)
    return bool(root and body.rstrip().endswith(b"</" + root[1] + b">"))
