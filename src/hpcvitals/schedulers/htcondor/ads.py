"""ClassAds as `-json` and `-long` print them. Attribute names are kept in lower case."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from hpcvitals.schedulers.htcondor.expressions import Scalar, evaluate, is_expression, names_in, plain

_Record = TypeVar("_Record")
_WORDS = {"true": True, "false": False, "undefined": None, "error": None}
_STRING = re.compile(r'"((?:[^"]|(?<=\\)")*)"')
_BETWEEN_ADS = re.compile(r"[\s,\[\]]*")
_NEXT_AD = re.compile(r"^\{", re.MULTILINE)
_BANNER = re.compile(r"^(?:\*\*\*|-- (?:Schedd|Submitter):).*", re.MULTILINE)
_NO_PROJECTION = 25  # More attributes than anyone names by hand.


class CutOff(Exception):
    pass


class Ad:
    """Holds values as JSON gives them."""

    __slots__ = ("position", "problem", "values")

    def __init__(self, values: dict[str, Any], position: str, problem: str | None = None) -> None:
        self.values, self.position, self.problem = values, position, problem

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def raw(self, name: str) -> Any:
        return self.values.get(name)

    def source(self, name: str) -> str:
        """The attribute in ClassAd syntax."""
        value = self.raw(name)
        if is_expression(value):
            return str(value[6:-2])
        return "undefined" if plain(value) is None else json.dumps(value, ensure_ascii=False)

    def get(self, name: str) -> Scalar:
        value = self.raw(name)
        if value is None or type(value) is int:
            return value
        return self._evaluated(name) if is_expression(value) else plain(value)

    def _evaluated(self, name: str) -> Scalar:
        needed, waiting = {}, [name]
        while waiting:
            if (next_name := waiting.pop()) not in needed and next_name in self.values:
                needed[next_name] = self.source(next_name)
                if is_expression(self.raw(next_name)):
                    waiting += sorted(names_in(needed[next_name]))
        text = "; ".join(f"{key} = {value}" for key, value in needed.items())
        if "time" in names_in(text):  # The answer must not depend on the day of the replay.
            now = self.source("servertime" if "servertime" in self else "mycurrenttime")
            text = re.sub(r"(?i)\btime\(\s*\)", lambda _: now, text)
        return evaluate(name, f"[{text}]")

    def text(self, name: str) -> str | None:
        value = self.get(name)
        return value if isinstance(value, str) and value else None

    def number(self, name: str) -> float | None:
        value = self.get(name)
        return None if value is None or isinstance(value, str | bool) or abs(value) > 2**63 else value

    def whole(self, name: str) -> int | None:
        value = self.number(name)
        return None if value is None else int(value)

    def flag(self, name: str) -> bool:
        return self.get(name) is True


class LongAd(Ad):
    """Holds each value's text, and reads only those that are asked for."""

    __slots__ = ()

    def raw(self, name: str) -> Any:
        if (text := self.values.get(name)) is None:
            return None
        text = text.strip()
        if text[:1] == '"':
            if string := _STRING.fullmatch(text):
                return string[1].replace('\\"', '"')  # This syntax escapes nothing else.
        elif text.lower() in _WORDS:
            return _WORDS[text.lower()]
        elif text.lstrip("-")[:1].isdigit():
            with suppress(ValueError):
                return int(text) if text.lstrip("-").isdigit() else float(text)
        return f"/Expr({text})/"


def ad_of(record: object, position: str) -> Ad:
    if not isinstance(record, dict):
        return Ad({}, position, "it is not an ad")
    return Ad({name.lower(): value for name, value in record.items()}, position)


def from_json(text: str) -> list[Ad]:
    """One array, several in a row as older releases print for several schedds, or one ad to a line."""
    if text.lstrip()[:1] == "[" and not re.search(r"\]\s*\Z", text[-200:]):
        raise CutOff
    decoder, at = json.JSONDecoder(strict=False), 0
    ads: list[Ad] = []
    while (gap := _BETWEEN_ADS.match(text, at)) and (at := gap.end()) < len(text):
        position = f"ad {len(ads) + 1}"
        try:
            record, at = decoder.raw_decode(text, at)
            ads.append(ad_of(record, position))
        except (ValueError, RecursionError):
            ads.append(Ad({}, position, "it is not valid JSON"))
            following = _NEXT_AD.search(text, at + 1)
            if not following and not re.search(r"\}\s*\]?\s*\Z", text[-200:]):
                raise CutOff from None
            at = following.start() if following else len(text)
    return ads


def without_banners(text: str) -> str:
    return _BANNER.sub("", text) if "*** " in text or "-- S" in text else text


def _stops_short(ads: list[Ad]) -> bool:
    """Whether the last ad, which no blank line ends, lacks its last attributes."""
    names = list(ads[-1].values)
    if len(ads) > 1:
        return next(reversed(ads[-2].values), "") not in ads[-1]
    # Newer tools sort the names, and a whole ad has User, UpdateSequenceNumber or Weighted... near its end.
    return len(names) >= _NO_PROJECTION and names[-1] < "u" and [n[0] for n in names] == sorted(n[0] for n in names)


def from_long(text: str) -> list[Ad]:
    if not text.endswith("\n"):
        raise CutOff
    ads: list[Ad] = []
    line = 1
    for block in text.split("\n\n"):
        if body := block.strip("\n"):
            pairs = [row.partition(" = ") for row in body.split("\n")]
            values = {name.lower(): value for name, equals, value in pairs if equals and name}
            whole = len(values) == len(pairs) or all(equals for _, equals, _ in pairs)
            position = f"line {line + len(block) - len(block.lstrip(chr(10)))}"
            ads.append(LongAd(values, position, None if whole else "the ad has a line that is not an attribute"))
        line += block.count("\n") + 2
    # The tools end each ad with a blank line, but an editor may have trimmed the last.
    if ads and not text.endswith("\n\n") and _stops_short(ads):
        raise CutOff
    return ads


def each(ads: Iterable[Ad], convert: Callable[[Ad], _Record], unreadable: list[str]) -> Iterator[_Record]:
    """Converts the ads that can be, and notes where the others are."""
    for ad in ads:
        try:
            if ad.problem:
                raise ValueError(ad.problem)
            yield convert(ad)
        except (ValueError, OverflowError) as error:
            unreadable.append(f"{ad.position}: {error}")
