"""Undoing the margin and the double spacing that a ticket or a mail gives to pasted output."""

import re

_HEAD = 16384
_FIRST_LINE = re.compile(
    rb"^([ \t>]*+)(?:(?:Job Id|Queue|Server|Resv ID): *\S+[ \t]*\n[\s>]*+\S+ = "
    rb"|[^\s=]++[ \t]*\n[\s>]*+(?:Mom|Host|state|ntype) = |Job I[Dd] +(?:Name|Username) |Job id +Name |vnode +state "
    rb"|\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d+)?;|FSInterval +%|TREEROOT *:|(?i:active jobs)-{5}|<Jobinfo>"
    rb'|\{\s*\n[\s>]*+"(?:timestamp|pbs_version)"|[\w.\[\]-]+ +(?:down|offline|state-unknown)[, \n])',
    re.MULTILINE,
)
_ADJOINING_LINES = re.compile(rb"[^\s>][ \t]*\n[ \t>]*+[^\s>]")


def without_margin(data: bytes) -> bytes:
    if not (first := _FIRST_LINE.search(data, 0, _HEAD)):
        return data
    # A selection that starts at the first letter leaves the margin to the second record.
    second = _FIRST_LINE.search(data, first.end(), _HEAD)
    trimmed = second and not re.search(rb"\n[^\s>]", data[first.start() : _HEAD])
    if margin := first[1] or (second[1] if second and trimmed else b""):
        # A blank line keeps only what is visible of a quoting margin.
        data = re.sub(rb"(?m)^(?:%s|%s$)" % (re.escape(margin), re.escape(margin.rstrip())), b"", data)
    if not _ADJOINING_LINES.search(data, first.start(), first.start() + 500):
        data = data.replace(b"\n\n", b"\n")
    return data
