"""Undoing what a terminal, a ticket or a web page adds to output that is copied through it."""

import re

_LAST_PROMPT = re.compile(rb"[\n}](?:\(\S+\) )?(?:\[?[\w.-]+@[\w.-]+[^\n=|]*[$#>%]|[\w.-]*[$#]|```)\s*\Z")
_COLOURED = re.compile(rb"(?:\x1b\[[\d;]*[mK]){1,4}([^\x1b\n]*)\x1b\[0*m(?:\x1b\[K)?")
_NO_BREAK_SPACE = "\u00a0".encode()


def as_printed(data: bytes) -> bytes:
    if b"\x1b" in data:
        data = _COLOURED.sub(rb"\1", data)
    if b"\xa0" in data and _NO_BREAK_SPACE in data[:4096]:  # Further down, it is more likely part of a name.
        data = data.replace(_NO_BREAK_SPACE, b" ")
    # JSON has no final newline, so there the prompt follows the brace.
    prompt = _LAST_PROMPT.search(data, max(0, len(data) - 500))
    return data[: prompt.start() + 1] if prompt else data
