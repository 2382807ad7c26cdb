"""Why a command gave nothing: a daemon that is down, something that the site lacks, or another fault."""

import re

from hpcvitals.capture.recording import Output
from hpcvitals.schedulers.interface import Match, Reading, failure_of
from hpcvitals.schedulers.pbs_family.dialect import dialect
from hpcvitals.schedulers.torque.questions import LACKING, MAUI_CONFIG

SERVER, AUTHORISER, SCHEDULER = "pbs_server", "trqauthd", "Maui or Moab"
FROM_SCHEDULER = ("fairshare", "job_details")

_CLIENT_ERROR = re.compile(rb"^(?:\S*/)?(qstat|pbsnodes): (?!command not found).*", re.MULTILINE)
_SERVER_SILENT = re.compile(rb"cannot connect to (?:\w+ )?server|Unable to communicate with|End of File", re.IGNORECASE)
_SCHEDULER_SILENT = re.compile(
    rb"^ERROR: +(?:cannot (?:send request to server|connect to )|lost connection to server|communication error).*",
    re.MULTILINE,
)
_REFUSED = re.compile(rb"not authorized|Unauthorized|Permission denied|^sudo: |not allowed to exec", re.MULTILINE)
_MOST_IN_A_MESSAGE = 4096


def match_saved_error(data: bytes) -> Match:
    if len(data) > _MOST_IN_A_MESSAGE:
        return Match.NO
    if _CLIENT_ERROR.search(data):
        return {"torque": Match.SURE, "pbs": Match.NO, None: Match.MAYBE}[dialect(data)]
    return Match.MAYBE if _SCHEDULER_SILENT.search(data) else Match.NO


def _silent(source: str, said: bytes, timed_out: bool) -> str | None:
    if source in FROM_SCHEDULER:
        return SCHEDULER if timed_out or _SCHEDULER_SILENT.search(said) else None
    if _REFUSED.search(said):
        return None
    if b"connect to trqauthd" in said:
        return AUTHORISER
    return SERVER if timed_out or _SERVER_SILENT.search(said) else None


def saved_failure(output: Output) -> Reading:
    client = _CLIENT_ERROR.search(output.stdout)
    source = "fairshare" if not client else "jobs" if client[1] == b"qstat" else "nodes"
    line = client or _SCHEDULER_SILENT.search(output.stdout)
    detail = " ".join(line[0].decode(errors="replace").split()) if line else None
    return Reading(source, "failed", detail, _silent(source, output.stdout, timed_out=False))


def live_failure(output: Output, source: str) -> Reading | None:
    """None if the command answered. A wrapper may lose the exit code, so an error message alone is enough."""
    said = output.stderr + output.stdout[:_MOST_IN_A_MESSAGE]
    if not (detail := failure_of(output)):
        printed = output.stdout.strip()
        complaint = printed or output.stderr.strip()
        answered = printed and not (match_saved_error(output.stdout) or complaint.startswith(b"ERROR:"))
        if answered or not (match_saved_error(complaint) or _REFUSED.search(complaint) or b"ERROR" in complaint):
            return None
        detail = " ".join(complaint.decode(errors="replace").splitlines()[-1].split())[:300]
    if not output.started:
        return Reading(source, "failed", detail)
    from_files = source == "accounting" or output.name == MAUI_CONFIG
    if (from_files or source in FROM_SCHEDULER) and output.timeout is None:
        # A wrapper that the inventory names ought to be there; Maui need not be.
        uninstalled = output.exit_code == 127 and bool(output.argv)
        missing = from_files and output.exit_code != 127 and b"No such file" in output.stderr
        if output.exit_code == LACKING or uninstalled or missing or _REFUSED.search(output.stderr or said):
            return Reading(source, "absent", f"{output.label} is not on PATH" if uninstalled else detail)
    silent = None if from_files else _silent(source, said, output.timeout is not None)
    return Reading(source, "failed", detail, silent)
