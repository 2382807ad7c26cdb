"""Values in Slurm's JSON. Their shapes change between releases, so we branch on the shape."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.slurm.values import MIB, NO_VAL

_Record = TypeVar("_Record")
_Item = TypeVar("_Item")


class Wrapped(Struct, gc=False, frozen=True):
    set: bool = True
    infinite: bool = False
    number: int | float | None = None


Number = int | float | str | Wrapped | None
Words = str | tuple[str, ...] | None


def real(value: Number) -> float | None:
    """None for unset and for infinite."""
    if isinstance(value, Wrapped):
        value = value.number if value.set and not value.infinite else None
    if isinstance(value, str):
        value = float(value) if value else None
    return value if value is not None and value >= 0 and math.isfinite(value) else None


def whole(value: Number) -> int | None:
    if type(value) is Wrapped:
        value = value.number if value.set and not value.infinite else None
    if type(value) is int:  # By far the commonest, and this runs millions of times.
        return value if 0 <= value < NO_VAL else None
    if value is None:
        return None
    number = real(value)
    return None if number is None or number >= NO_VAL else int(number)


def mebibytes(value: Number) -> int | None:
    return None if (count := whole(value)) is None else count * MIB


def joined(value: Words) -> str:
    return ",".join(value) if isinstance(value, tuple) else value or ""


def each(
    records: Iterable[Raw], shape: type[_Record], reading: Reading, read: Callable[[_Record], _Item]
) -> Iterator[_Item]:
    """A record that cannot be read is noted in `reading`, and the others are kept."""
    decode = msgspec.json.Decoder(shape).decode
    for number, raw in enumerate(records, 1):
        try:
            try:
                record = decode(raw)
            except (UnicodeDecodeError, msgspec.DecodeError):  # Slurm passes a name's bytes through, valid or not.
                record = decode(bytes(raw).decode(errors="replace"))
            yield read(record)
        except (msgspec.DecodeError, ValueError, OverflowError, RecursionError) as error:
            reading.unreadable.append(f"record {number}: {error}")
