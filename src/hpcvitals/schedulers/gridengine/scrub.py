"""Cutting jobs' environments out, and the qsub command lines that can spell them with -v."""

import re

_CUTS = [
    (re.compile(rb"<(JB_env_list|JB_submission_command_line)>.*?(?:</\1>|\Z)", re.DOTALL), rb"<\1/>"),
    (re.compile(rb"\n(env_list:|submit_cmd:?) .*"), rb"\n\1"),
    (re.compile(rb'("submit_cmd_line": ?")(?:[^"\\\n]|\\.)*'), rb"\1"),
    # A field of Univa's accounting file, which writes a colon inside a field as another byte.
    (re.compile(rb"(q(?:sub|rsh|login|sh) (?:[^:\n<]* )?-v )[^:\n<]*"), rb"\1"),
]


def scrub(data: bytes) -> bytes:
    for pattern, replacement in _CUTS:
        data = pattern.sub(replacement, data)
    return data
