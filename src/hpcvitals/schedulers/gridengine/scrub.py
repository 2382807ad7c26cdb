"""Cutting jobs' environments out, and the qsub command lines that can spell them with -v."""

import re

_IN_XML = re.compile(rb"<(JB_env_list|JB_submission_command_line)>.*?(?:</\1>|\Z)", re.DOTALL)
_CUTS = [
    # A value can hold line breaks, so the list runs to the next padded label.
    (re.compile(rb"\nenv_list: .*(?:\n(?![a-z][a-z_ ]*\d*:  |={20}).*)*"), rb"\nenv_list:"),
    (re.compile(rb"\n(submit_cmd:?) .*"), rb"\n\1"),
    (re.compile(rb'("submit_cmd_line": ?")(?:[^"\\\n]|\\.)*'), rb"\1"),
    # A field of Univa's accounting file, which writes a colon inside a field as another byte.
    (re.compile(rb"(q(?:sub|rsh|login|sh) (?:[^:\n<]* )?-v )[^:\n<]*"), rb"\1"),
]


def scrub(data: bytes) -> bytes:
    # The line breaks stay, so that a bad record's position is the one in the admin's file.
    data = _IN_XML.sub(lambda found: b"<%s/>" % found[1] + b"\n" * found[0].count(b"\n"), data)
    for pattern, replacement in _CUTS:
        data = pattern.sub(replacement, data)
    return data
