"""Ads as `-json` prints them."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec

from hpcvitals.schedulers.cores import shared_out
from hpcvitals.schedulers.htcondor.ads import Ad, Condensed, ad_of
from hpcvitals.schedulers.htcondor.json_projection import portions, projected
from hpcvitals.schedulers.htcondor.projection import projection_of, sample_of
from hpcvitals.schedulers.interface import Damaged

_BETWEEN_ADS = re.compile(r"(?:[\s,\[\]]+|-- (?:Schedd|Submitter):.*)*")
_NEXT_AD = re.compile(r"^[ \t]*\{", re.MULTILINE)
# The bracket that closes the ads, with nothing after it but words.
_END = re.compile(rb'\}[\s,]*\](?=[^{"]*\Z)(?!\s*\[\s*\Z)')
_MOST_BAD = 1000


class _Array:
    def __init__(self, data: bytes | memoryview, names: set[str]) -> None:
        self._data, self.names = data, names

    @cached_property
    def _texts(self) -> list[msgspec.Raw]:
        return msgspec.json.decode(self._data, type=list[msgspec.Raw])

    def whole(self, index: int) -> dict[str, Any]:
        return ad_of(json.loads(bytes(self._texts[index]).decode(errors="replace"), strict=False), "ad", index).values

    def position(self, index: int) -> str:
        return f"ad {index + 1}"


def _projected(data: bytes, start: int, end: int) -> list[Ad]:
    array = _Array(view := memoryview(data)[start:end], projection_of(sample_of(data)))

    def condensed(spans: Sequence[tuple[int, int]]) -> list[Condensed]:
        ads = []
        for text, records in projected(view, spans, array.names):
            portion = _Array(text, array.names)
            ads += [Ad(values, portion, index).condensed() for index, values in enumerate(records)]
        return ads

    spans = portions(view)
    try:
        found = shared_out(condensed, spans, len(view))
    except msgspec.DecodeError:  # Two cores' shares may have met inside an ad.
        found = condensed(spans)
    return [Ad(values, array, index, problem, record) for index, (values, problem, record) in enumerate(found)]


def _one_by_one(text: str, source: str) -> list[Ad]:
    """Several arrays in a row as older releases print for several schedds, one ad to a line, or an array with flaws."""
    decoder, at, bad = json.JSONDecoder(strict=False), 0, 0
    ads: list[Ad] = []
    while (gap := _BETWEEN_ADS.match(text, at)) and (at := gap.end()) < len(text):
        try:
            record, at = decoder.raw_decode(text, at)
            ads.append(ad_of(record, "ad", len(ads)))
        except ValueError:
            ads.append(Ad({}, "ad", len(ads), "it is not valid JSON"))
            following = _NEXT_AD.search(text, text.find("{", at) + 1 or at + 1)
            if not following and not re.search(r"\}\s*\]?\s*\Z", text[-200:]):
                raise Damaged("is cut off", source) from None
            if (bad := bad + 1) > _MOST_BAD:
                raise Damaged("is not valid JSON", source) from None
            at = following.start() if following else len(text)
    return ads


def from_json(data: bytes, start: int, source: str) -> list[Ad]:
    """`source` is what damage would spoil."""
    end = len(data)
    if data[start : start + 1] == b"[":
        if not (closings := list(_END.finditer(data, max(start, end - 8192)))):
            raise Damaged("is cut off", source)
        end = closings[-1].end()  # The last ad may itself end in a list of ads.
    try:
        try:
            return _projected(data, start, end)
        except (msgspec.MsgspecError, ValueError):
            return _one_by_one(data[start:end].decode(errors="replace"), source)
    except RecursionError:
        raise Damaged("is nested too deeply to be HTCondor's output", source) from None
