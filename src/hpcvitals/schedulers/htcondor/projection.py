"""Which attributes to take from saved ads. Reading all of them would take several times as long."""

import re

from hpcvitals.schedulers.htcondor.attributes import PROJECTIONS, SAVED_ONLY, UNEVALUATED
from hpcvitals.schedulers.htcondor.expressions import references

_KIND_MARKS = {"mytype", "name1", "accumulatedusage1"}
_WINDOWS, _WINDOW = 48, 32768
_PAIR = re.compile(r'\n[ \t]*(\w+) = (.*)|"(\w+)"\s*:\s*(?:"\\?/Expr(\((?:[^"\\]|\\.)*))?')


def sample_of(data: bytes) -> str:
    """All of small output, and evenly spread parts of large."""
    if len(data) > _WINDOWS * _WINDOW:
        starts = (*range(0, len(data), len(data) // _WINDOWS), len(data) - _WINDOW)
        windows = (data[at : at + _WINDOW] for at in starts)
        data = b"".join(part[part.find(b"\n") + 1 : part.rfind(b"\n") + 1] or part for part in windows)
    return "\n" + data.decode(errors="replace")


def projection_of(sample: str) -> set[str]:
    """The names to read, with those that their expressions refer to. One that the sample misses is read on demand."""
    seen: dict[str, set[str]] = {}
    for long_name, value, json_name, expression in set(_PAIR.findall(sample)):
        seen.setdefault((long_name or json_name).lower(), set()).add(value or expression.replace('\\"', '"'))
    names: set[str] = set()
    waiting = [*_KIND_MARKS, *SAVED_ONLY, *(name for kind in PROJECTIONS.values() for name in kind)]
    while waiting:
        if (name := waiting.pop()) not in names:
            names.add(name)
            if name not in UNEVALUATED:
                waiting += [other for text in seen.get(name, ()) for other in references(text)]
    return names
