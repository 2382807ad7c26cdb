"""Ads as `-long` prints them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import compress, pairwise
from sys import intern
from typing import Any

from hpcvitals.schedulers.cores import shared_out
from hpcvitals.schedulers.htcondor.ads import Ad, Condensed
from hpcvitals.schedulers.htcondor.long_patterns import usual_ad, wanted_line
from hpcvitals.schedulers.htcondor.projection import projection_of, sample_of
from hpcvitals.schedulers.interface import Damaged
from hpcvitals.schedulers.lines import Lines

_WORDS = {"true": True, "false": False, "undefined": None, "error": None}
_STRING = re.compile(r'"((?:[^"]|(?<=\\)")*+)"')
_ANY_ATTRIBUTE = re.compile(rb"(?m)^\w+ = .*")
_BANNER = re.compile(rb"\n(?:\*\*\*|-- (?:Schedd|Submitter):).*")
_UNTIDY = re.compile(r"\n(?:[ \t]|\*\*\*|-- S)")
_NO_ATTRIBUTE = re.compile(r"\n(?!\w+ = |\n|\Z)")
_DOUBLE_SPACED = re.compile(rb"\n*(?:\w+ = .*\n\n){3}")
_SENTENCES = re.compile(rb"(?=[^=]*(?:\w[ ,.!?]+\w|[,.!?]))[^=]*")
_TEXT, _BLANK_LINE = re.compile(rb"[^\n]"), re.compile(rb"\n\n")
_IDENTITY = ("globaljobid", "clusterid", "procid", "name", "machine")
_NO_PROJECTION = 25  # More attributes than anyone names by hand.
_MOST_REMEMBERED = 20_000
_PORTION = 1 << 20


def _value(text: str) -> Any:
    if text[:1] == '"':
        if text.count('"') == 2 and text[-1] == '"':
            return text[1:-1]
        if string := _STRING.fullmatch(text):
            return string[1].replace('\\"', '"')  # This syntax escapes nothing else.
    elif (unsigned := text.lstrip("-"))[:1].isdigit():
        with suppress(ValueError):
            return int(text) if unsigned.isdigit() else float(text)
    elif text.lower() in _WORDS:
        return _WORDS[text.lower()]
    return f"/Expr({text})/"


@lru_cache(maxsize=4096)
def _name(spelling: bytes) -> str:
    return intern(spelling.decode("utf-8", "replace").lower())


class _Values(dict[bytes, Any]):
    """Most recur in many ads."""

    def __missing__(self, text: bytes) -> Any:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        value = self[text] = (
            int(text) if text.isdigit() and len(text) < 20 else _value(text.decode("utf-8", "replace").strip())
        )
        return value


class _Attributes(dict[bytes, tuple[str, Any]]):
    """The name and value on each line."""

    def __init__(self) -> None:
        self.value = _Values().__getitem__

    def __missing__(self, line: bytes) -> tuple[str, Any]:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        name, _, text = line.partition(b" = ")
        attribute = self[line] = _name(name), self.value(text)
        return attribute


class _Text:
    """An ad's index here is the byte at which it starts."""

    def __init__(self, data: bytes, sample: str) -> None:
        self._data, self._lines, self._attribute = data, Lines(data), (attributes := _Attributes()).__getitem__
        self._value = attributes.value
        self._flawed = bool(_NO_ATTRIBUTE.search(sample))
        self.names = {name for name in projection_of(sample) if len(name) < 100 and name.isascii()}
        self._wanted, self._usual = wanted_line(self.names), usual_ad(sample, self.names)

    def end(self, start: int) -> int:
        blank = _BLANK_LINE.search(self._data, start)
        return blank.start() if blank else len(self._data) - self._data.endswith(b"\n")

    def portions(self, start: int) -> list[tuple[int, int]]:
        cuts = [start]
        while cuts[-1] < self.end(len(self._data)):
            cuts.append(self.end(cuts[-1] + _PORTION))
        return list(pairwise(cuts))

    def condensed(self, portions: Sequence[tuple[int, int]]) -> list[tuple[int, Condensed]]:
        ads = []
        for end, stop in portions:
            while text := _TEXT.search(self._data, end, stop):
                start = text.start()
                if self._usual and (usual := self._usual[0].match(self._data, start)):
                    texts = usual.groups()
                    names, values = compress(self._usual[1], texts), map(self._value, filter(None, texts))
                    ad = Ad(dict(zip(names, values, strict=False)), self, start)
                    end = usual.end()
                else:
                    ad = self._searched(start, end := self.end(start))
                ads.append((start, ad.condensed()))
        return ads

    def _searched(self, start: int, end: int) -> Ad:
        text = b"\n" + self._data[start:end]
        values = dict(map(self._attribute, found := self._wanted.findall(text)))
        # Lines are counted only on suspicion. Where a flaw has joined two ads, their attributes repeat.
        suspect = self._flawed or len(found) > len(values)
        whole = not suspect or text.count(b"\n") <= text.count(b" = ")
        problem = None if whole else "the ad has a line that is not an attribute"
        if suspect and any(name in _IDENTITY and values[name] != value for name, value in map(self._attribute, found)):
            problem = "several ads run together, with no blank line between them"
        return Ad(values, self, start, problem)

    def whole(self, index: int) -> dict[str, Any]:
        return dict(map(self._attribute, _ANY_ATTRIBUTE.findall(self._data[index : self.end(index)])))

    def position(self, index: int) -> str:
        return f"line {self._lines.at(index)}"


def _stops_short(ads: list[Ad], last_line: bytes) -> bool:
    """Whether the last ad, which no blank line ends, lacks its end. `last_line` is one with no line break."""
    if last_line:
        value = last_line.partition(b" = ")[2].strip()
        if not value or value.count(b"(") > value.count(b")") or value.replace(b'\\"', b"").count(b'"') % 2:
            return True
    names = list(ads[-1].whole_ad())
    in_order = [name[0] for name in names] == sorted(name[0] for name in names)
    if len(ads) > 1 and next(reversed(ads[-2].whole_ad()), "") in names:
        return bool(last_line) and not in_order and len(names) < len(ads[-2].whole_ad()) * 0.8
    if len(ads) > 1 or not names:
        return True
    # Newer tools sort the names, and a whole ad has User, UpdateSequenceNumber or Weighted... near its end.
    return names[-1] < "u" if len(names) >= _NO_PROJECTION and in_order else False


def _tidied(data: bytes, start: int) -> bytes:
    """Without indentation and banners. Each line keeps its number."""
    return b"\n" * data.count(b"\n", 0, start) + _BANNER.sub(b"\n", re.sub(rb"\n[ \t]+", b"\n", data[start:]))


def from_long(data: bytes, start: int, source: str) -> list[Ad]:
    """`source` is what damage would spoil."""
    if _UNTIDY.search(sample := sample_of(data)):
        data, start = _tidied(data, start), 0
    if _DOUBLE_SPACED.match(data, start):
        data, start = data[start:].replace(b"\n\n", b"\n"), 0
    text = _Text(data, sample)
    found = shared_out(text.condensed, text.portions(start), len(data))
    # What someone wrote below the output.
    while found and _SENTENCES.fullmatch(data, last := found[-1][0], min(text.end(last), last + 500)):
        found.pop()
    ads = [Ad(values, text, at, problem, record) for at, (values, problem, record) in found]
    # The tools end each ad with a blank line, but an editor may have trimmed the last.
    ended = not ads or data.startswith(b"\n\n", text.end(found[-1][0]))
    if not ended and _stops_short(ads, data[data.rfind(b"\n") + 1 :]):
        raise Damaged("is cut off", source)
    return ads
