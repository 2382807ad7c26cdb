"""The `hpcvitals` key of results.json: all that reports know."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from hpcvitals.errors import InputError
from hpcvitals.files import read_file
from hpcvitals.text.reading import as_utf8

FORMAT = 1

Status = Literal["ok", "warning", "critical", "unknown"]
FindingStatus = Literal["critical", "unknown", "warning", "notice", "known", "waived"]
WORST_FIRST: tuple[FindingStatus, ...] = ("critical", "unknown", "warning", "notice", "known", "waived")
EXIT_CODES: dict[Status, int] = {"ok": 0, "warning": 1, "critical": 2, "unknown": 3}


class Reference(Struct, frozen=True, gc=False):
    check: str
    subject: str


class Finding(Struct, frozen=True, gc=False, kw_only=True):
    cluster: str
    check: str
    subject: str
    status: FindingStatus
    message: str
    kind: str = "node"  # What the subject is; "source" where missing data stopped the check.
    cause: str | None = None
    caused_by: Reference | None = None
    owner: str | None = None
    job_name: str | None = None
    array_id: str | None = None


class CheckResult(Struct, kw_only=True):
    id: str
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    unknown: int = 0
    judged: bool = True  # It reached a verdict on something that had the data.
    subject: str = "node"
    meaning: str = ""
    advice: str = ""
    remedies: dict[str, str] = {}  # A key of ClusterView.commands, and when to use it.
    selector: str | None = None  # The -k expression that picks this check alone.


class SourceResult(Struct, kw_only=True):
    cluster: str
    name: str
    ok: bool
    error: str | None = None


class Gap(Struct, kw_only=True):
    """Something that was not checked, and is no failure."""

    cluster: str
    reason: str
    checks: list[str] = []


class NodeView(Struct, gc=False, kw_only=True):
    name: str
    state: str
    reason: str | None = None
    cpus: int | None = None
    cpus_used: int | None = None
    slots: int | None = None
    gpus: int | None = None
    load: float | None = None


class Capacity(Struct, kw_only=True):
    """CPUs, or GPUs, by what can be done with them."""

    used: int = 0
    free: int = 0
    resting: int = 0  # In maintenance or powered down.
    lost: int = 0

    @property
    def total(self) -> int:
        return self.used + self.free + self.resting + self.lost


class QueueView(Struct, kw_only=True):
    name: str
    open: bool | None
    state: str | None
    nodes: int
    cpus: Capacity | None
    gpus: Capacity | None
    running: int | None
    waiting: int | None


class DemandView(Struct, kw_only=True):
    """Jobs that ask for the same."""

    cpus: int | None
    memory: int | None
    disk: int | None
    gpus: int
    owners: str
    waiting: int
    running: int
    could_start: int | None
    fits_no_node: bool


class ClusterView(Struct, kw_only=True):
    name: str
    scheduler: str
    scheduler_title: str = ""
    version: str | None
    taken_at: Annotated[datetime, Meta(tz=True)]
    time_from: str
    nodes: list[NodeView] | None  # None where the data was not to be had.
    queues: list[QueueView] | None
    cpus: Capacity | None
    jobs: dict[str, int] | None  # By state.
    waiting_for: list[DemandView] = []
    commands: dict[str, str] = {}
    separator: str | None = None  # Between subjects in a command. None: commas, with nodes folded.


class Results(Struct, kw_only=True):
    format: int = FORMAT
    status: Status
    taken_at: Annotated[datetime, Meta(tz=True)]
    sources: list[SourceResult]
    checks: list[CheckResult]
    findings: list[Finding]
    errors: list[str] = []  # What keeps the run from passing, beyond its findings.
    not_covered: list[Gap] = []
    clusters: list[ClusterView] = []
    rerun: list[str] = []  # The command that repeats the run, without its selection.
    scope: str | None = None  # The selection, if the run did not take everything.
    version: str = ""


class _Version(Struct):
    format: int


class _File(Struct):
    hpcvitals: msgspec.Raw = msgspec.Raw()


def read_results(path: Path) -> Results:
    try:
        ours = msgspec.json.decode(as_utf8(read_file(path)), type=_File).hpcvitals
        if not ours:
            raise InputError(f"{path} has no key hpcvitals: it is not from `hpcvitals run` or `pytest checks`")
        if (found := msgspec.json.decode(ours, type=_Version).format) != FORMAT:
            raise InputError(f"{path} has format {found}, and this hpcvitals reads format {FORMAT}: upgrade it")
        return msgspec.json.decode(ours, type=Results)
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise InputError(f"{path} is not a whole results file: {error}") from error
