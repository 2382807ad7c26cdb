"""What the default tables of qhost and qstat share. They are read by words, since pasting spoils their columns."""

import re

from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.gridengine.records import Host, Instance, Row
from hpcvitals.schedulers.gridengine.values import whole

SLOTS = r"(?:(?P<reserved>\d{1,9})/)?(?P<used>\d{1,9})/(?P<slots>\d{1,9})"
JOB = re.compile(
    r"(?P<number>\d+)\s+(?:-?\d+\.\d+|-?nan)\s+(?P<name>\S+)\s+(?P<user>\S+)\s+(?P<state>[A-Za-z]+)\s+"
    r"(?P<month>\d\d)/(?P<day>\d\d)/(?P<year>\d{4})\s+(?P<time>\d\d:\d\d:\d\d)(?:\.\d+)?(?P<rest>\s.*|)"
)
LIKE_A_JOB = re.compile(r"\d+(?:\s+-?\d\S*(?:\s|$)|$|[-,][\d,:-]*$)")  # Or like its last column, wrapped.
WHOLE_HOSTS = "`qhost -xml -j -q -F` gives the whole"
CUT_NAMES = "this table cuts job names, and hides owners whose names have 12 letters or more"
_RESOURCE = re.compile(r"(?:Host Resource\(s\):\s*)?([ghq][lLcfFv]):(\w+)=(.*)")
_USER_WIDTH = 12


def lines_from(data: bytes, header: re.Pattern[bytes]) -> list[tuple[int, str]]:
    """Numbered and trimmed, without blank ones and whatever stands above the table."""
    start = found.start() if (found := header.search(data)) else 0
    lines = enumerate(data[start:].decode(errors="replace").split("\n"), data.count(b"\n", 0, start) + 1)
    return [(position, text) for position, line in lines if (text := line.strip())]


def is_unterminated(data: bytes) -> bool:
    """Cut inside a line, or only pasted without its last line break."""
    return not data[-200:].rstrip(b" \t").endswith(b"\n")


def instance_of(line: re.Match[str]) -> Instance:
    return Instance(int(line["slots"]), int(line["used"]), line["state"] or "", whole(line["reserved"]))


def note_resource(host: Host, line: str) -> tuple[str, str] | None:
    """For a line of -F, its name and value."""
    if found := _RESOURCE.fullmatch(line):
        host.note(found[2], found[3], found[1])
        return found[2], found[3]
    return None


def row_of(line: re.Match[str], clock: Clock) -> Row:
    name, user, state = line.group("name", "user", "state")
    # Some sites mask others' names. And two users must not pass for one, nor get each other's mail.
    row = Row(line["number"], None, state, name=name if name.strip("*") else None)
    row.user = user if user.strip("*") and len(user) != _USER_WIDTH else None
    time = clock.past("{}-{}-{}T{}".format(*line.group("year", "month", "day", "time")))
    row.submitted, row.started = (time, None) if row.waiting else (None, time)
    return row
