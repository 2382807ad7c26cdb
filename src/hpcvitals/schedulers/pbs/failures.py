"""Commands that gave no answer, and error messages that were saved in place of one."""

import re

from hpcvitals.capture.recording import Output
from hpcvitals.schedulers.interface import Reading, failure_of
from hpcvitals.schedulers.pbs.questions import NO_LOG
from hpcvitals.schedulers.pbs.reading import SERVER

MESSAGE = re.compile(rb"^(?:\S*/)?(qstat|pbsnodes|pbs_rstat|pbsfs): .*", re.MULTILINE)
REFUSED = re.compile(r"cannot connect to server|End of File|Communication failure", re.IGNORECASE)

# The server answered, and turned this user or host away.
_TURNED_AWAY = re.compile(r"=(?:15007|15008|15019)\b")
_NO_PRIVILEGE = re.compile(
    rb"Must be run by|Permission denied|Unable to access fairshare|^sudo: |not allowed to exec|" + NO_LOG.encode(),
    re.IGNORECASE | re.MULTILINE,
)
_SOURCES = {
    b"qstat": ("jobs",),
    b"pbsnodes": ("nodes",),
    b"pbs_rstat": ("reservations",),
    b"pbsfs": ("fairshare",),
}


def message_in(data: bytes) -> re.Match[bytes] | None:
    """Output that was saved with 2>&1 has it before or after the empty document."""
    return MESSAGE.search(data) if len(data) < 2000 and b" = " not in data else None


def failed(output: Output) -> list[Reading]:
    """Nothing if the output is an answer."""
    problem = failure_of(output)
    message = MESSAGE.search(output.stderr) or message_in(output.stdout)
    said = message[0].strip().decode(errors="replace")[:300] if message else ""
    # With exit code 0, a complaint counts if there is no data beside it.
    if not problem and not (message and (len(output.stdout) < 200 or message.string is output.stdout)):
        return []
    detail = said if said and output.started and output.timeout is None else problem
    sources: tuple[str, ...] = (output.source,) if output.source else _SOURCES[message[1]] if message else ()
    if "Server has no node list" in said:
        return [Reading("nodes")]
    if "not configured to maintain job history" in said and output.source != "jobs":
        return [Reading("accounting", "absent", detail)]
    if output.started and sources in (("fairshare",), ("accounting",)):
        # pbsfs is in sbin, and only on the server's host.
        missing = output.exit_code == 127 and output.label == "pbsfs"
        lacks = missing or _NO_PRIVILEGE.search(output.stderr + output.stdout[:2000])
        return [Reading(sources[0], "absent" if lacks else "failed", detail)]
    unanswered = output.timeout is not None or (REFUSED.search(said) and not _TURNED_AWAY.search(said))
    silent = SERVER if output.started and unanswered else None
    if sources == ("services",):
        sources += ("config",)
    return [Reading(source, "failed", detail, silent) for source in sources]
