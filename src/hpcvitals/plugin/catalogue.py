"""What a check's signature, marks and docstring say about it."""

import difflib
import inspect
import re
import typing
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pytest

from hpcvitals.errors import InputError, suggest
from hpcvitals.inventory import variables
from hpcvitals.model import SOURCES
from hpcvitals.model.figures import FIGURES
from hpcvitals.text.reading import parse_flag

# Each subject's fixture, and the sources that its subjects come from.
SUBJECTS = {
    "cluster": (),
    "service": ("services",),
    "queue": ("queues",),
    "node": ("nodes",),
    "expected_node": ("inventory", "nodes"),
    "baseline_node": ("baseline", "nodes"),
    "baseline_queue": ("baseline", "queues"),
    "probe": ("probes",),
    "job": ("jobs",),
    "user": ("jobs",),
}
MARKERS = (
    "severity(level): critical, warning (the default) or notice",
    "needs(*sources, optional=(), instead=False): data that the check needs beyond, or instead of, its subject's own",
    "reads(*figures): figures that it cannot judge without, and that some schedulers lack",
    "hurts_jobs: a fault of this node or queue is shown to the users whose jobs are in it",
    "remedy(**commands): which of the scheduler's commands a report offers, and when to use each",
)
_MARKS = [re.split("[(:]", marker)[0] for marker in MARKERS]
_SEVERITY = variables.one_of("critical", "warning", "notice")


def kind_of(subject: str) -> str:
    return "node" if subject == "probe" else subject.rpartition("_")[2]


@dataclass(frozen=True)
class Setting:
    default: Any
    read: Callable[[Any], Any]


@dataclass(frozen=True)
class Check:
    id: str
    subject: str
    settings: dict[str, Setting]  # With `enabled` and `severity`.
    needs: tuple[str, ...]
    optional: tuple[str, ...]  # Sources whose failure makes it unknown, but whose absence does not stop it.
    figures: tuple[str, ...]
    hurts_jobs: bool
    remedies: dict[str, str]
    meaning: str
    advice: str
    notes: str
    path: Path

    @property
    def on_nodes(self) -> bool:
        return self.kind == "node"

    @property
    def kind(self) -> str:
        """What its findings are about."""
        return kind_of(self.subject)


def _signed(value: Any) -> float:
    negative = str(value).startswith("-")
    return -variables.number(str(value)[1:]) if negative else variables.number(value)


def _reader(default: Any, annotation: Any) -> Callable[[Any], Any]:
    if typing.get_origin(annotation) is Literal:
        return variables.one_of(*typing.get_args(annotation))
    kinds = {annotation, *typing.get_args(annotation)} if default is None else {type(default)}
    if bool in kinds:
        return parse_flag
    if kinds & {int, float}:
        if default is not None and default < 0:
            return _signed
        if annotation is int:
            return variables.whole_number
        return lambda value: int(n) if (n := variables.number(value)).is_integer() and float not in kinds else n
    return variables.names if kinds & {list, tuple, set, frozenset} else variables.word


def subject_of(function: Callable[..., Any], not_ours: Container[str] = ()) -> str | None:
    """None for a test that is no check. `cluster` is the subject only where no other is named."""
    parameters = inspect.signature(function).parameters.values()
    named = [p.name for p in parameters if p.name in SUBJECTS and p.name not in not_ours and p.default is p.empty]
    return next((name for name in named if name != "cluster"), "cluster") if named else None


def _settings(check_id: str, function: Callable[..., Any], severity: Any) -> dict[str, Setting]:
    try:
        hints = typing.get_type_hints(function)
    except (NameError, TypeError):
        hints = {}
    try:
        settings = {"enabled": Setting(True, parse_flag), "severity": Setting(_SEVERITY(severity), _SEVERITY)}
    except ValueError as error:
        raise InputError(f"the severity of {check_id} is {severity}, and must be {error}") from error
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.default is not parameter.empty:
            if name in settings:
                raise InputError(f"{check_id} has a parameter {name}, which is a setting of every check")
            settings[name] = Setting(parameter.default, _reader(parameter.default, hints.get(name)))
    return settings


def describe(function: Callable[..., Any], subject: str, definition: pytest.Function) -> Check:
    check_id = definition.originalname.removeprefix("test").removeprefix("_")
    marks = list(definition.iter_markers("needs"))
    needs = [source for mark in marks for source in mark.args]
    optional = [source for mark in marks for source in variables.names(mark.kwargs.get("optional", ()))]
    for source in needs + optional:
        if not isinstance(source, str) or source not in SOURCES:
            raise InputError(f"{check_id} needs {source}, which is no source; {suggest(str(source), SOURCES)}")
    figures = [figure for mark in definition.iter_markers("reads") for figure in mark.args]
    for figure in figures:
        if not isinstance(figure, str) or figure not in FIGURES:
            raise InputError(f"{check_id} reads {figure}, which is no figure; {suggest(str(figure), FIGURES)}")
    own = () if any(mark.kwargs.get("instead") for mark in marks) else SUBJECTS[subject]
    for mark in definition.iter_markers():
        if mark.name not in _MARKS and difflib.get_close_matches(mark.name, _MARKS, cutoff=0.75):
            raise InputError(f"{check_id} has the unknown mark {mark.name}; {suggest(mark.name, _MARKS)}")
    severity = definition.get_closest_marker("severity")
    level = next(iter((*severity.args, *severity.kwargs.values())), None) if severity else "warning"
    summary, _, notes = (inspect.getdoc(function) or "").partition("\n\n")
    meaning, *advice = re.split(r"(?<=[.?!]) ", " ".join(summary.split()), maxsplit=1)
    return Check(
        id=check_id,
        subject=subject,
        settings=_settings(check_id, function, level),
        needs=tuple(dict.fromkeys((*own, *needs))),
        optional=tuple(optional),
        figures=tuple(figures),
        hurts_jobs=definition.get_closest_marker("hurts_jobs") is not None,
        remedies={k: str(v) for mark in definition.iter_markers("remedy") for k, v in mark.kwargs.items()},
        meaning=meaning,
        advice="".join(advice),
        notes=" ".join(notes.split()),
        path=definition.path,
    )


def selector(check_id: str, ids: Iterable[str]) -> str:
    """The -k expression for one check alone. Like pytest's, it matches parts of ids."""
    return " and not ".join([check_id, *(other for other in ids if check_id in other and other != check_id)])
