"""Cutting jobs' environments out."""

import re
from collections.abc import Sequence
from functools import partial

from hpcvitals.schedulers.cores import shared_out

_STRING = rb'"(?:[^"\\]++|\\.)*+'
_NAME = re.compile(rb'env(?:(?<!\w...)|(?<=_env))(?:ironment)?(?:"\s*:|">| = )')
# By the last byte of the match above: what follows it, and what stays of that.
_VALUES = {
    ord(":"): (re.compile(rb"(?s)\s*" + _STRING + rb'(?:"|\\?\Z)'), b' ""'),
    ord(" "): (re.compile(rb"(?m)" + _STRING + rb'";?[ \t\r]*$|.*'), b'""'),
    ord(">"): (re.compile(rb"(?s).*?(?=</a>|\Z)"), b""),  # XML is not read, but a wrapper may print it.
}
_PORTION, _OVERLAP = 1 << 18, 64


def _values(data: bytes, portions: Sequence[int]) -> list[int]:
    """Where they begin. A search that ignores case is many times slower than one in a lower-case copy."""
    starts = []
    for at in portions:
        before = min(at, _OVERLAP)
        lowered = data[at - before : at + _PORTION + _OVERLAP].lower()
        found = lowered.find(b"env", before)
        while 0 <= found < before + _PORTION:
            if name := _NAME.match(lowered, found):
                starts.append(at - before + name.end())
            found = lowered.find(b"env", found + 3)
    return starts


def _begins_a_line(data: bytes, value: int) -> bool:
    return data[data.rfind(b"\n", max(0, value - 200), value) + 1 : value - 3].strip().replace(b"_", b"").isalnum()


def scrub(data: bytes) -> bytes:
    view, kept, done = memoryview(data), list[bytes | memoryview](), 0
    for start in shared_out(partial(_values, data), range(0, len(data), _PORTION), len(data)):
        pattern, nothing = _VALUES[kind := data[start - 1]]
        if start <= done or (kind == ord(" ") and not _begins_a_line(data, start)):
            continue
        if (value := pattern.match(data, start)) and value[0] != nothing:
            kept += [view[done:start], nothing]
            done = value.end()
    return b"".join([*kept, view[done:]]) if kept else data
