"""Taking some attributes from a JSON array of ads, in whatever letter case each ad spells them."""

import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import UNSET, Raw

_Values = dict[str, Any]
_BETWEEN_OBJECTS = re.compile(rb'\}\s*+(,)\s*+\{\s*+"')
_PORTION = 1 << 17
_MOST_SPELLINGS = 2000


class _Decoder:
    """A struct of all the spellings seen so far reads quickly, and refuses a new one, which is then learnt."""

    def __init__(self, names: set[str]) -> None:
        self._names = names
        self._spellings: set[str] = set()
        self._quick: msgspec.json.Decoder[Any] | None = None

    def ads(self, array: bytes) -> list[_Values]:
        if self._quick:
            try:
                records = map(self._wanted, self._quick.decode(array))
                return [{k: v for k, v in zip(self._keys, own, strict=False) if v is not UNSET} for own in records]
            except msgspec.ValidationError:
                pass
        ads, decode = msgspec.json.decode(array, type=list[dict[str, Raw]]), msgspec.json.decode
        self._learn({spelling for ad in ads for spelling in ad if spelling.isidentifier()})
        return [{name: decode(raw) for key, raw in ad.items() if (name := key.lower()) in self._names} for ad in ads]

    def _learn(self, spellings: set[str]) -> None:
        if spellings <= self._spellings or len(spellings := spellings | self._spellings) > _MOST_SPELLINGS:
            return
        # In the order in which the tools print them, which is how msgspec finds a field soonest.
        fields = {f"f{number}": spelling for number, spelling in enumerate(sorted(spellings, key=str.lower))}
        wanted = {field: name for field, spelling in fields.items() if (name := spelling.lower()) in self._names}
        if len(wanted) > 1:
            types: list[Any] = [(field, Any if field in wanted else Raw, UNSET) for field in fields]
            ad: Any = msgspec.defstruct("Ad", types, rename=fields, forbid_unknown_fields=True, gc=False)
            self._spellings, self._quick = spellings, msgspec.json.Decoder(list[ad])
            self._keys, self._wanted = tuple(wanted.values()), attrgetter(*wanted)


def portions(array: memoryview) -> list[tuple[int, int]]:
    """An array is read in portions, so that a new spelling costs little and what is not wanted is soon freed."""
    spans, start = [], 0
    while cut := _BETWEEN_OBJECTS.search(array, start + _PORTION):
        spans.append((start, cut.start(1)))
        start = cut.end(1)
    return [*spans, (start, len(array))]


def projected(
    array: memoryview, spans: Sequence[tuple[int, int]], names: set[str]
) -> Iterator[tuple[bytes, list[_Values]]]:
    """Each portion as an array of its own, and its ads."""
    decoder, first, width = _Decoder(names), 0, 1
    while first < len(spans):
        last = min(first + width, len(spans)) - 1
        start, end = spans[first][0], spans[last][1]
        text = b"".join((b"[" if start else b"", array[start:end], b"]" if end < len(array) else b""))
        try:
            yield text, decoder.ads(text)
            first, width = last + 1, 1
        except msgspec.DecodeError as error:
            if last == len(spans) - 1 or isinstance(error, msgspec.ValidationError):
                raise
            width *= 2  # The cut may have been inside an ad.
