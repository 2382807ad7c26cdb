"""Calling a check on its subjects. Both ways of running go through here, so they cannot disagree."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from msgspec import Struct

from hpcvitals.model import SOURCES, Job
from hpcvitals.plugin.batches import Batch
from hpcvitals.plugin.selection import name_of
from hpcvitals.results import CheckResult, Finding, FindingStatus, Reference
from hpcvitals.text import printable
from hpcvitals.verdicts import CannotTell, Fault

_CAUGHT = (Exception, SystemExit, pytest.skip.Exception, pytest.fail.Exception)


class Tally(Struct):
    """One item's verdicts. It rides on the item's report, from an xdist worker too."""

    cluster: str
    check: CheckResult
    findings: list[Finding] = []
    skips: dict[str, int] = {}
    not_covered: str | None = None
    waved_through: int = 0  # Passes of nodes that are down or off, to which most checks do not apply.


def start_tally(batch: Batch) -> Tally:
    check = batch.check
    result = CheckResult(
        id=check.id,
        subject=check.subject,
        meaning=check.meaning,
        advice=check.advice,
        remedies=check.remedies,
    )
    tally = Tally(batch.cluster.name, result, not_covered=batch.not_covered)
    if source := batch.failed_source:
        result.unknown = 1
        what = ("all of " if source.unreadable else "") + SOURCES.get(source.name, source.name)
        finding = Finding(
            cluster=tally.cluster,
            check=check.id,
            subject=source.name,
            kind="source",
            status="unknown",
            message=printable(f"could not read {what}: {source.detail}"),
            cause=None if source.unreadable else printable(source.detail or ""),
            caused_by=Reference("service_down", source.silent_service) if source.silent_service else None,
        )
        tally.findings.append(finding)
    return tally


def _assertion_message(error: BaseException, meaning: str) -> str:
    text = str(error)
    if text.startswith("assert "):  # No message of its own: this is pytest's account of the expression.
        return f"{meaning} ({text.splitlines()[0]})" if meaning else text.splitlines()[0]
    message, explained, _ = text.rpartition("\nassert ")
    return (message.replace("\n  ", "\n") if explained else text) or meaning or "failed"


def _crash_message(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1:]
    place = f" at {Path(frame[0].filename).name}:{frame[0].lineno}" if frame else ""
    return f"the check raised {type(error).__name__}{place}: {error}"


def record(tally: Tally, batch: Batch, subject: Any, error: BaseException, in_check: bool = True) -> None:
    """Count the exception that ended one subject's verdict. Only the check itself can find a fault."""
    check = batch.check
    if isinstance(error, pytest.skip.Exception):
        reason = printable(str(error.msg or "skipped"))
        tally.skips[reason] = tally.skips.get(reason, 0) + 1
        tally.check.skipped += 1
        return
    name, cause, caused_by = name_of(subject), None, None
    status: FindingStatus = "unknown"
    if in_check and isinstance(error, AssertionError | pytest.fail.Exception):
        tally.check.failed += 1
        status = batch.settings(name if check.on_nodes else None)["severity"]
        if isinstance(error, Fault):
            message, cause, caused_by = str(error), error.cause, error.caused_by
        else:
            message = _assertion_message(error, check.meaning)
    else:
        tally.check.unknown += 1
        message = str(error) if isinstance(error, CannotTell) else _crash_message(error)
        if isinstance(error, CannotTell):
            cause, caused_by = error.cause, error.caused_by
    job = subject if isinstance(subject, Job) else None
    finding = Finding(
        cluster=tally.cluster,
        check=check.id,
        subject=name,
        kind="node" if check.on_nodes else check.subject,
        status=status,
        message=printable(message),
        cause=printable(cause) if cause else None,
        caused_by=Reference(*caused_by) if caused_by else None,
        owner=job.user if job else None,
        job_name=job.name if job else None,
        array_id=job.array_id if job and job.tasks != 1 else None,
    )
    tally.findings.append(finding)


def judge(batch: Batch, function: Callable[..., Any], fixtures: dict[str, Any], tally: Tally) -> BaseException | None:
    """Returns the last exception, for a one-subject item to raise again with its traceback."""
    kind, on_nodes = batch.check.subject, batch.check.on_nodes
    own = batch.check.settings.keys() - {"enabled", "severity"}
    settings = batch.settings(None)
    arguments = fixtures | {name: settings[name] for name in own}
    last = None
    for subject in batch.subjects:
        if on_nodes and (for_node := batch.settings(subject.name)) is not settings:
            settings = for_node
            arguments.update({name: settings[name] for name in own})
        arguments[kind] = subject
        try:
            if (returned := function(**arguments)) is not None:
                raise CannotTell(f"the check returned a {type(returned).__name__}; it should assert")
            tally.check.passed += 1
            if kind == "node" and not subject.running:
                tally.waved_through += 1
        except _CAUGHT as error:
            record(tally, batch, subject, error)
            last = error
    return last
