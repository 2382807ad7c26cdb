"""`-F json` as the same records that the text gives. Releases print it invalid in several ways."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from hpcvitals.schedulers.interface import Damaged
from hpcvitals.schedulers.pbs_family.records import Record

_START = re.compile(r'\{\s*"(?:timestamp|pbs_version|pbs_server|Jobs|nodes|Queue|Server)"\s*:')
_STRING_LINE = re.compile(r'^([ \t]*"[^"\n]*":[ \t]*")(.*["\\].*)(",?[ \t]*)$', re.MULTILINE)
_ESCAPE_OR_QUOTE = re.compile(r'\\u[0-9a-fA-F]{4}|\\.?|"')
_STRING_OR_BARE = re.compile(r'"(?:[^"\\]++|\\.)*+"|(?<=:)[ \t]*([\w.+-]+)')
_RECORD_START = re.compile(r'^(?:\t\t| {8})"(.+)":\s*\{', re.MULTILINE)
_LONG_LIST = re.compile(r'"(?:Jobs|nodes)":[ \t]*\{(?=\n(\t\t| {8})")')
_QUICK = msgspec.json.Decoder(dict[str, Any], float_hook=str)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Old releases repeat "Jobs" for each job, and a queue repeats a key for each limit."""
    merged = dict(pairs)
    if len(merged) < len(pairs):
        merged = {}
        for key, value in pairs:
            if isinstance(value, dict) and isinstance(merged.get(key), dict):
                merged[key].update(value)
            else:
                merged[key] = value
    return merged


# Numbers stay as they were written: a job may be named 007 or 1e5.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_int=str, parse_float=str, parse_constant=str, strict=False
)


def _legal(match: re.Match[str]) -> str:
    piece = match[0]
    if piece == '"':
        return '\\"'
    if len(piece) > 2 or piece[1:] in tuple('"\\/bfnrt'):
        return piece
    return piece[1] if piece[1:] in (",", "'") else "\\" + piece


def _valid_token(match: re.Match[str]) -> str:
    if match[1]:
        return f'"{match[1]}"'
    return f'"{_ESCAPE_OR_QUOTE.sub(_legal, match[0][1:-1])}"' if "\\" in match[0] else match[0]


def _repaired(text: str) -> str:
    # With one value to a line, the line's last quote is the one that closes it.
    text = _STRING_LINE.sub(lambda line: line[1] + _ESCAPE_OR_QUOTE.sub(_legal, line[2]) + line[3], text)
    return _STRING_OR_BARE.sub(_valid_token, text)


def load(text: str, unreadable: list[str], *sources: str) -> dict[str, Any]:
    """The document, with every scalar as a string. It may follow a prompt or a table."""
    if not (start := _START.search(text)):
        raise Damaged("is not PBS's JSON", *sources)
    text = "\n" * text.count("\n", 0, start.start()) + text[start.start() :]
    for repair in (str, _repaired):
        try:
            document: dict[str, Any] = _DECODER.raw_decode(repair(text).lstrip("\n"))[0]
            return document
        except (ValueError, RecursionError):
            continue
    if not text.rstrip().endswith("\n}"):
        raise Damaged("is cut off", *sources)
    return _record_by_record(text, unreadable, sources)


def _record_by_record(text: str, unreadable: list[str], sources: tuple[str, ...]) -> dict[str, Any]:
    starts = list(_RECORD_START.finditer(text))
    section = re.search(r'"(Jobs|nodes|Queue|Server)":', text)
    if not starts or not section:
        raise Damaged("is damaged", *sources)
    found = {}
    for start, end in zip(starts, [*(start.start() for start in starts[1:]), len(text)], strict=True):
        try:
            found[start[1]] = _DECODER.raw_decode(_repaired(text[start.end() - 1 : end]))[0]
        except (ValueError, RecursionError):
            line = text.count("\n", 0, start.start()) + 1
            unreadable.append(f"line {line}: {start[1]} is not valid JSON")
    return dict(re.findall(r'"(timestamp|pbs_\w+)":\s*"?([^",\s]+)', text[: section.start()])) | {section[1]: found}


def _flat(value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        return {}
    for key, item in [pair for pair in value.items() if type(pair[1]) is not str]:
        if type(item) is dict:
            for name, part in value.pop(key).items():
                if part is not None:
                    value[f"{key}.{name}"] = str(part)
        elif item is None:
            del value[key]
        else:
            value[key] = ", ".join(map(str, item)) if type(item) is list else str(item)
    return value


def streamed(text: str, unreadable: list[str]) -> tuple[dict[str, Any], Iterator[Record]] | None:
    """A long list in PBS's own layout, record by record, so that only the invalid ones need repair.

    The document comes with its list empty. None: it is laid out in another way.
    """
    start, section = _START.search(text, 0, 65536), _LONG_LIST.search(text, 0, 65536)
    if not start or not section or text.find(section[0][:-1].rstrip(), section.end()) >= 0:
        return None
    closing = f"\n{section[1]}}}"
    end = text.rfind(closing) + len(closing)
    if not re.compile(r"\s*\}\s*\}").match(text, end):
        return None
    try:
        document = _DECODER.decode(text[start.start() : section.end()] + "}}")
    except (ValueError, RecursionError):
        return None
    return document, _each_record(text, section.end(), closing, unreadable)


def _each_record(text: str, at: int, closing: str, unreadable: list[str]) -> Iterator[Record]:
    line = text.count("\n", 0, at) + 2
    for end in re.compile(f"}}(?<={closing})").finditer(text, at):  # Braces are far fewer than lines.
        piece = "{" + text[at : (at := end.end())].lstrip(",") + "}"
        try:
            found = _decoded(piece)
        except (ValueError, RecursionError):
            key = re.search(r'"(.*?)"', piece)
            unreadable.append(f"line {line}: {key[1][:100] if key else 'a record'} is not valid JSON")
        else:
            for name, value in found.items():
                yield Record(name, _flat(value), line)
        line += piece.count("\n")


def _decoded(piece: str) -> Any:
    try:
        return _QUICK.decode(piece)
    except ValueError:
        return _DECODER.decode(_repaired(piece))


def records(text: str, section: Any) -> list[Record]:
    found, at, line = [], 0, 1
    for name, value in section.items() if isinstance(section, dict) else ():
        # Records come in order, so each is looked for a little way on from the last.
        if (position := text.find(f'"{name}":', at, at + 1_000_000)) >= 0:
            at, line = position, line + text.count("\n", at, position)
        found.append(Record(name, _flat(value), line))
    return found
