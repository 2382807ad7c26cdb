"""One ClassAd, with its values as JSON gives them and its names in lower case."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from operator import attrgetter
from typing import Any, Protocol, TypeVar

import msgspec

from hpcvitals.schedulers.htcondor.attributes import (
    LIMIT,
    UNEVALUATED,
    Flag,
    JobAd,
    Number,
    SlotAd,
    Text,
    Whole,
    kind_of,
)
from hpcvitals.schedulers.htcondor.expressions import (
    EXPRESSION,
    NOW,
    Scalar,
    evaluate,
    is_expression,
    plain,
    references,
)

_Record = TypeVar("_Record")
_Typed = TypeVar("_Typed", bound=msgspec.Struct)
_RECORDS: dict[str | None, type[JobAd | SlotAd]] = {"jobs": JobAd, "nodes": SlotAd}
Condensed = tuple[dict[str, Any], str | None, JobAd | SlotAd | None]  # An ad's values, its problem and its record.


class Origin(Protocol):
    """Output of which only some attributes were read."""

    names: set[str]

    def whole(self, index: int) -> dict[str, Any]: ...

    def position(self, index: int) -> str: ...


class Ad:
    __slots__ = ("_index", "_origin", "_record", "problem", "values")

    def __init__(
        self,
        values: dict[str, Any],
        origin: Origin | str,
        index: int,
        problem: str | None = None,
        record: JobAd | SlotAd | None = None,
    ) -> None:
        """`origin` is the words before its number, where all its attributes were read."""
        self.values, self._origin, self._index, self.problem, self._record = values, origin, index, problem, record

    def __contains__(self, name: str) -> bool:
        return name in self.values

    @property
    def kind(self) -> str | None:
        if self._record is None:
            return kind_of(self.values)
        return "jobs" if type(self._record) is JobAd else "nodes"

    def condensed(self) -> Condensed:
        """A sound job's or slot's ad shrinks to its record. Its values keep only the requests that gave no number."""
        values = self.values
        if not self.problem and "accumulatedusage1" not in values and (kind := _RECORDS.get(kind_of(values))):
            try:
                record = self.typed(kind)
            except (ValueError, OverflowError):  # It is reported when it is read again.
                return values, None, None
            return {n: values[n] for n in _layout(kind)[2] if n in values and getattr(record, n) is None}, None, record
        return values, self.problem, None

    @property
    def position(self) -> str:
        origin = self._origin
        return f"{origin} {self._index + 1}" if isinstance(origin, str) else origin.position(self._index)

    def whole_ad(self) -> dict[str, Any]:
        return self.values if isinstance(self._origin, str) else self._origin.whole(self._index)

    def get(self, name: str) -> Scalar:
        value = self.values.get(name)
        return self._evaluated(name) if is_expression(value) else plain(value)

    def _evaluated(self, name: str) -> Scalar:
        values, needed, waiting = self.values, {}, [name]
        while waiting:
            if (key := waiting.pop()) in needed:
                continue
            if key == NOW:  # The answer must not depend on the day of the replay.
                needed[key] = plain(values.get("servertime", values.get("mycurrenttime")))
                continue
            if key not in values and not isinstance(self._origin, str) and key not in self._origin.names:
                values = self.whole_ad() if values is self.values else values
            value = needed[key] = plain(values.get(key))
            if type(value) is str and value.startswith(EXPRESSION):
                waiting += references(value)
        return evaluate(name, tuple(needed.items()))

    def text(self, name: str) -> str | None:
        value = self.get(name)
        return value if isinstance(value, str) and value else None

    def number(self, name: str) -> float | None:
        value = self.get(name)
        return None if value is None or isinstance(value, str | bool) or abs(value) > LIMIT else value

    def whole(self, name: str) -> int | None:
        value = self.number(name)
        return None if value is None else int(value)

    def flag(self, name: str) -> bool:
        return self.get(name) is True

    def typed(self, kind: type[_Typed]) -> _Typed:
        """With expressions evaluated. A value of the wrong type counts as none."""
        if isinstance(self._record, kind):
            return self._record
        values, (readers, texts, requests) = self.values, _layout(kind)
        for name in requests:
            if type(values.get(name)) is str:
                values = values.copy() if values is self.values else values
                values[name] = self.get(name)
        try:
            record = msgspec.convert(values, kind)
            if EXPRESSION not in "".join(filter(None, texts(record))):
                return record
        except msgspec.ValidationError:
            pass
        unevaluated = {name: values.get(name) for name in UNEVALUATED if name in kind.__struct_fields__}
        return kind(**{name: read(self, name) for name, read in readers.items() if name in values}, **unevaluated)


_Reader = Callable[[Ad, str], object]


@cache
def _layout(kind: type[msgspec.Struct]) -> tuple[dict[str, _Reader], Callable[[Any], Any], list[str]]:
    """How to read each field, what gets a record's texts, and the fields that are often expressions."""
    by_type: dict[object, _Reader] = {Whole: Ad.whole, Number: Ad.number, Text: Ad.text, Flag: Ad.flag}
    readers = {name: by_type[hint] for name, hint in kind.__annotations__.items() if name not in UNEVALUATED}
    texts = attrgetter(*(name for name, read in readers.items() if read is Ad.text))
    return readers, texts, [name for name in readers if name.startswith("request") or name == "memoryusage"]


def ad_of(record: object, origin: str, index: int) -> Ad:
    if not isinstance(record, dict):
        return Ad({}, origin, index, "it is not an ad")
    return Ad({name.lower(): value for name, value in record.items()}, origin, index)


def each(ads: Iterable[Ad], convert: Callable[[Ad], _Record], unreadable: list[str]) -> Iterator[_Record]:
    """Converts the ads that can be, and notes where the others are."""
    for ad in ads:
        try:
            if ad.problem:
                raise ValueError(ad.problem)
            yield convert(ad)
        except (ValueError, OverflowError) as error:
            unreadable.append(f"{ad.position}: {error}")
