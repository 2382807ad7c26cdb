"""Single values as Slurm prints them. Each function raises ValueError for what it cannot read."""

import re
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from hpcvitals.text import expand
from hpcvitals.text.reading import parse_size

MIB = 1 << 20
NO_VAL = 0xFFFFFFFE  # Slurm's 32-bit "not set". One more is "infinite".

_BLANKS = frozenset({"", "(null)", "N/A", "n/a", "n/s", "None", '"None"', "none", "NONE", "Unknown", "None assigned"})
_NO_LIMIT = frozenset({"UNLIMITED", "INFINITE", "infinite", "Partition_Limit", "NOT_SET", "INVALID"})
_DURATION = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d+(?:\.\d+)?)")
_GPU = re.compile(r"(?:gres[:/])?gpu(?::(?!\d+$)([^:=]+))?(?::no_consume)?(?:[:=](\d+))?")

# Few distinct values occur, however many jobs there are.
CACHED = 65536
_cached = lru_cache(maxsize=CACHED)


def given(text: str | None) -> str | None:
    return None if text in _BLANKS else text


@_cached
def integer(text: str | None) -> int | None:
    """The lower end of a range such as 1-4. Slurm shortens 2048 to 2K."""
    if text is None or text in _BLANKS or text in _NO_LIMIT:
        return None
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?[KM]?)(?:-\S+)?", text)):
        raise ValueError(f"{text} is not a number")
    return parse_size(match[1], 1)


@_cached
def memory(text: str | None) -> int | None:
    if text is None or text in _BLANKS or text in _NO_LIMIT or text.endswith("?"):
        return None
    try:
        return parse_size(text, MIB)
    except ValueError:
        raise ValueError(f"{text} is not a size") from None


def measured(text: str | None) -> int | None:
    """A step's use, in bytes. It is zero where the site does not gather it, and ends in ? where Slurm garbled it."""
    if text is None or text in _BLANKS or text.endswith("?"):
        return None
    if text[-1] == "K" and text[:-1].isdecimal():  # By far the commonest, and too varied to cache.
        return int(text[:-1]) << 10 or None
    try:
        return parse_size(text, 1) or None
    except ValueError:
        raise ValueError(f"{text} is not a size") from None


@_cached
def duration(text: str | None) -> timedelta | None:
    if text is None or text in _BLANKS or text in _NO_LIMIT:
        return None
    if not (match := _DURATION.fullmatch(text)):
        raise ValueError(f"{text} is not a duration")
    days, hours, minutes, seconds = match.groups("0")
    return timedelta(int(days), int(hours) * 3600 + int(minutes) * 60 + float(seconds))


@_cached
def hosts(text: str | None) -> tuple[str, ...]:
    return expand(text) if text and node_list(text) else ()


@_cached
def names(text: str | None) -> tuple[str, ...]:
    return () if text is None or text in _BLANKS else tuple(filter(None, text.split(",")))


class Gres(NamedTuple):
    gpus: int
    types: tuple[str, ...]
    others: tuple[str, ...]


@_cached
def gres(text: str | None) -> Gres:
    """gpu:8, gpu:a100:4(S:0-1), gres:gpu:1 or gres/gpu:a100=2."""
    gpus, types, others = 0, [], []
    for item in names(given(text) and re.sub(r"\([^)]*\)", "", text or "")):
        if match := _GPU.fullmatch(item.replace("::", ":")):
            gpus += int(match[2] or 1)
            types += [match[1]] if match[1] else []
        else:
            others.append(item)
    return Gres(gpus, tuple(types), tuple(others))


class Tres(NamedTuple):
    cpus: int | None
    memory: int | None
    gpus: int | None


@_cached
def tres(text: str | None) -> Tres:
    counts = dict(item.split("=", 1) for item in names(text) if "=" in item)
    # One GPU may be listed twice, as gres/gpu and under its type.
    typed = [integer(count) or 0 for name, count in counts.items() if name.startswith("gres/gpu:")]
    gpus = integer(counts["gres/gpu"]) if "gres/gpu" in counts else sum(typed) if typed else None
    return Tres(integer(counts.get("cpu")), memory(counts.get("mem")), gpus)


def task_count(tasks: str) -> int | None:
    """The tasks in 3-10%2 or 1,5-31:2. None if Slurm cut the list short."""
    total = 0
    for part in tasks.partition("%")[0].split(","):
        if not (match := re.fullmatch(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", part)):
            return None
        total += (int(match[2] or match[1]) - int(match[1])) // int(match[3] or 1) + 1
    return total


@_cached
def node_list(text: str | None) -> str | None:
    """Empty where Slurm says that there are none, and None where it does not say."""
    return text and ("" if text in _BLANKS or text.lower() == "none assigned" else text)


def exit_status(text: str | None) -> tuple[int | None, int | None]:
    """The exit code and signal in 3:0, or in a wait status such as 768."""
    if text is None or text in _BLANKS:
        return None, None
    code, colon, signal = text.partition(":")
    if colon:
        return int(code), int(signal) or None
    return (None, None) if int(text) >= NO_VAL else (int(text) >> 8 & 255, int(text) & 127 or None)
