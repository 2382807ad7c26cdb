"""Cutting jobs' environments out, and the qsub command lines that can spell them with -v."""

import re
from functools import cache

# Each pattern has a word that it needs, which is far quicker to look for.
_CUTS = [
    # A value can hold line breaks, so the list runs to the next padded label.
    (b"env_list: ", rb"(\n[ \t]*env_list:) .*(?:\n(?![ \t]*(?:[a-z][a-z_ ]*\d*:  |={20})).*)*"),
    (b"submit_cmd", rb"(\n[ \t]*submit_cmd:?) .*"),
    (b"submit_cmd", rb'("submit_cmd_line": ?")(?:[^"\\\n]|\\.)*'),
    # A field of Univa's accounting file, which writes a colon inside a field as another byte.
    (b" -v ", rb"(q(?:sub|rsh|login|sh) (?:[^:\n<]* )?-v )[^:\n<]*"),
]


def _emptied(data: bytes, tag: bytes) -> bytes:
    """The line breaks stay, so that a bad record's position is the one in the admin's file."""
    opening, closing, kept, done = b"<%s>" % tag, b"</%s>" % tag, [], 0
    while (start := data.find(opening, done)) >= 0:
        end = len(data) if (end := data.find(closing, start)) < 0 else end + len(closing)
        kept += [data[done:start], b"<%s/>" % tag, b"\n" * data.count(b"\n", start, end)]
        done = end
    return b"".join([*kept, data[done:]]) if kept else data


def scrub(data: bytes) -> bytes:
    for tag in (b"JB_env_list", b"JB_submission_command_line"):
        data = _emptied(data, tag)
    holds = cache(data.__contains__)
    for needed, pattern in _CUTS:
        if holds(needed):
            data = re.sub(pattern, rb"\1", data)
    return data
