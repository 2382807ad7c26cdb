"""A finding, and the statuses."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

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
    severity: FindingStatus | None = None  # What a known or waived finding would otherwise be.
    note: str | None = None  # The waiver's reason, or how it was in the baseline.
    first_seen: datetime | None = None  # With --state.
    change: Literal["new", "ongoing"] | None = None  # With --state.
