"""Calling a check on its subjects. Both ways of running go through here, so they cannot disagree."""

import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from types import FunctionType
from typing import Any

import pytest
from msgspec import Struct

from hpcvitals.model import SOURCES, Job
from hpcvitals.plugin.batches import Batch
from hpcvitals.plugin.excuses import Outcome, excused
from hpcvitals.plugin.selection import name_of
from hpcvitals.plugin.settings import Values
from hpcvitals.results import CheckResult, Finding, FindingStatus, Reference
from hpcvitals.text import printable
from hpcvitals.verdicts import CannotTell, Masked, Verdict

_CAUGHT = (Exception, SystemExit, pytest.skip.Exception, pytest.fail.Exception)


class Tally(Struct):
    """One item's verdicts. It rides on the item's report, from an xdist worker too."""

    cluster: str
    check: CheckResult
    findings: list[Finding] = []
    skips: dict[str, int] = {}
    not_covered: str | None = None
    waved_through: int = 0  # Passes of nodes that are down or off, to which most checks do not apply.
    is_past: bool = False
    # Subjects; from an xdist worker, their names.
    taken: Sequence[Any] = ()
    unjudged: list[Any] = []  # They have no finding, and were not shown to be sound.


def start_tally(batch: Batch) -> Tally:
    check = batch.check
    result = CheckResult(
        id=check.id,
        subject=check.subject,
        needs=list(check.needs),
        meaning=check.meaning,
        advice=check.advice,
        remedies=check.remedies,
    )
    tally = Tally(
        batch.cluster.name,
        result,
        not_covered=batch.not_covered,
        unjudged=list(batch.switched_off),
        is_past=batch.is_past,
        taken=batch.subjects,
    )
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


def _outcome(batch: Batch, subject: Any, error: BaseException, in_check: bool = True) -> Outcome:
    """Only the check itself can find a fault."""
    check, name = batch.check, name_of(subject)
    said = error if isinstance(error, Verdict) else Verdict("")
    status: FindingStatus = "unknown"
    if in_check and isinstance(error, AssertionError | pytest.fail.Exception):
        status = batch.settings(name if check.on_nodes else None)["severity"]
        message = str(error) if isinstance(error, Verdict) else _assertion_message(error, check.meaning)
    else:
        message = str(error) if isinstance(error, CannotTell) else _crash_message(error)
    job = subject if isinstance(subject, Job) else None
    finding = Finding(
        cluster=batch.cluster.name,
        check=check.id,
        subject=name,
        kind=check.kind,
        status=status,
        message=printable(message),
        cause=printable(said.cause) if said.cause else None,
        caused_by=Reference(*said.caused_by) if said.caused_by else None,
        owner=job.user if job else None,
        job_name=job.name if job else None,
        array_id=job.array_id if job and job.tasks != 1 else None,
    )
    return finding, said.extent


def _in_baseline(past: Batch, function: Callable[..., Any], arguments: dict[str, Any], name: str) -> Outcome | None:
    if (subject := past.by_name.get(name)) is None:
        return None
    then = {"cluster": past.cluster} if "cluster" in arguments else {}
    try:
        function(**arguments | then | {past.check.subject: subject})
    except (pytest.skip.Exception, Masked):
        return None
    except _CAUGHT as error:
        return _outcome(past, subject, error)
    return None


def _count_skips(tally: Tally, message: str | None, times: int) -> None:
    reason = printable(str(message or "skipped"))
    tally.skips[reason] = tally.skips.get(reason, 0) + times
    tally.check.skipped += times


def record(
    tally: Tally,
    batch: Batch,
    subject: Any,
    error: BaseException,
    in_check: bool = True,
    in_baseline: Callable[[], Outcome | None] | None = None,
) -> None:
    """Count the exception that ended one subject's verdict."""
    if isinstance(error, pytest.skip.Exception):
        _count_skips(tally, error.msg, 1)
        tally.unjudged.append(subject)
        return
    outcome = _outcome(batch, subject, error, in_check)
    if outcome[0].status == "unknown":
        tally.check.unknown += 1
    else:
        tally.check.failed += 1
    tally.findings.append(excused(outcome, batch.waivers, in_baseline))


def _runs(batch: Batch) -> Iterator[tuple[Values, Iterable[Any]]]:
    """The subjects, in runs that share their settings."""
    if not batch.settings_vary:
        return iter([(batch.settings(None), batch.subjects)])
    return groupby(batch.subjects, key=lambda node: batch.settings(node.name))


def _caller(function: Callable[..., Any], kind: str, arguments: dict[str, Any]) -> Callable[[Any], Any]:
    """The check as a function of its subject alone. A call by keyword would cost more than most checks do."""
    if type(function) is FunctionType:
        code = function.__code__
        first, *rest = code.co_varnames[: code.co_argcount] or [""]
        if first == kind and not code.co_kwonlyargcount and {kind, *rest} == {kind, *arguments}:
            defaults = tuple(arguments[name] for name in rest)
            return FunctionType(code, function.__globals__, None, defaults, function.__closure__)
    return lambda subject: function(**arguments | {kind: subject})


def judge(batch: Batch, function: Callable[..., Any], fixtures: dict[str, Any], tally: Tally) -> BaseException | None:
    """Returns the last exception, for a one-subject item to raise again with its traceback."""
    kind, own = batch.check.subject, batch.check.settings.keys() - {"enabled", "severity"}
    skips: list[str | None] = []
    last: BaseException | None = None
    raised = set()
    for settings, subjects in _runs(batch):
        arguments = fixtures | {name: settings[name] for name in own}
        call = _caller(function, kind, arguments)
        for subject in subjects:
            try:
                if (returned := call(subject)) is None:
                    continue
                raise CannotTell(f"the check returned a {type(returned).__name__}; it should assert")
            except Masked:
                tally.unjudged.append(subject)
                continue
            except pytest.skip.Exception as skip:
                skips.append(skip.msg)
                tally.unjudged.append(subject)
                last = skip
            except _CAUGHT as error:
                name = name_of(subject)
                earlier = partial(_in_baseline, batch.past, function, arguments, name) if batch.past else None
                record(tally, batch, subject, error, in_baseline=earlier)
                last = error
            if kind == "node":
                raised.add(id(subject))
    for reason, times in Counter(skips).items():
        _count_skips(tally, reason, times)
    tally.check.passed += len(batch.subjects) - len(skips) - len(tally.findings)
    if kind == "node":
        resting = [
            n for n in batch.subjects if (n.state != "up" or n.transition or n.in_maintenance) and id(n) not in raised
        ]
        tally.waved_through += sum(not node.running for node in resting)
        tally.unjudged += [node for node in resting if node.state == "down" or node.in_maintenance]
    return last
