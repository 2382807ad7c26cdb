"""Where one command's output ends and another's begins, in a file that has no prompt between them."""

import re
from datetime import UTC
from functools import cache
from itertools import pairwise

from msgspec.structs import replace

from hpcvitals.capture.recording import Output
from hpcvitals.schedulers import SCHEDULERS
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Damaged

_EDGE = 1 << 18
_SMALL = 1 << 20  # Up to this size, looking at every line costs little.
_SAMPLES, _SAMPLE = 32, 1 << 13
_MOST_REPEATS = 1000  # More come from a loop over one command, and are quicker read as one.


@cache
def _openings(flags: int = 0) -> re.Pattern[bytes]:
    """The group that matches tells the kind of output. JSON may end without a newline."""
    patterns = dict.fromkeys(pattern for scheduler in SCHEDULERS.values() for pattern in scheduler.openings)
    return re.compile(rb"\n(?!\n)\}?(?=%s)" % b"|".join(rb"(%s)" % pattern for pattern in patterns), flags)


@cache
def _headings() -> re.Pattern[bytes]:
    return re.compile(b"|".join(pattern for scheduler in SCHEDULERS.values() for pattern in scheduler.headings))


def opens_in_other_case(data: bytes) -> bool:
    head = b"\n" + data[:_EDGE]
    found = _openings(re.IGNORECASE).search(head)
    return bool(found and not _openings().match(head, found.start()))


def _is_output(text: bytes) -> bool:
    return bool(text.strip()) and any(scheduler.recognises(text) for scheduler in SCHEDULERS.values())


def _seams(data: bytes) -> list[int]:
    """A large file is searched only if its end, or a sample of its middle, shows another kind of output."""
    head = b"\n" + data[:_EDGE]
    first = _openings().search(head)
    kind, start = None, 0  # As for output that has no opening.
    if first and not _is_output(head[1 : first.end()]):
        kind, start = first.lastindex, first.end() - 1
    if len(data) > _SMALL:
        tail = list(_openings().finditer(data, len(data) - _EDGE))
        samples = (_openings().search(data, at, at + _SAMPLE) for at in range(start, len(data), len(data) // _SAMPLES))
        if all(found.lastindex == kind for found in (*tail[-1:], *filter(None, samples))):
            return []
    changes, repeats = [], []
    for found in _openings().finditer(data, start):
        if found.lastindex != kind:
            changes.append(found.end())
            kind = found.lastindex
        elif _headings().match(data, found.end()):
            repeats.append(found.end())
    seams = sorted(changes + repeats) if len(repeats) <= _MOST_REPEATS else changes
    return seams if seams and (first or _is_output(head[1:])) else []


def _damage(part: Output) -> Damaged | None:
    damage = Damaged("is not recognised")
    for scheduler in SCHEDULERS.values():
        try:
            if scheduler.recognises(part.stdout):
                scheduler.read(replace(part, stdout=scheduler.scrub(part.stdout)), Clock(UTC))
                return None
        except Damaged as found:
            damage = found
    return damage


def _is_free_text(file: Output, seam: int, end: int) -> bool:
    """A job's name can imitate any opening. Then the job stops short there and goes on, as a cut one does not."""
    damage = _damage(replace(file, stdout=file.stdout[:seam]))
    if not damage or not {"jobs", "accounting"}.issuperset(damage.sources):
        return False
    # A blank line would pass for the job's end.
    return not _damage(replace(file, stdout=file.stdout[:end].rstrip(b"\n") + b"\n"))


def split_outputs(file: Output) -> list[Output]:
    data = file.stdout
    if not (seams := _seams(data)) or _is_free_text(file, *[*seams, len(data)][:2]):
        return [file]
    parts, line = list[Output](), 0
    for start, end in pairwise([0, *seams, len(data)]):
        label = f"{file.label}, part {len(parts) + 1}" + (f" ({line:,} lines down)" if line else "")
        parts.append(replace(file, label=label, stdout=data[start:end]))
        line += data.count(b"\n", start, end)
    return parts
