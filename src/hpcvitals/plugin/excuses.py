"""Findings that do not fail the run: those that are waived, and those that the baseline already had."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from hpcvitals.plugin.waiving import Waivers
from hpcvitals.results import Finding
from hpcvitals.text import printable
from hpcvitals.verdicts import Extent

Outcome = tuple[Finding, Extent | None]

_NOISE = 1.25  # A measurement is never twice the same.


def _is_worse(now: Extent | None, before: Extent | None) -> bool:
    if now is None or before is None:
        return False
    if isinstance(now, Collection) or isinstance(before, Collection):
        return not (isinstance(now, Collection) and isinstance(before, Collection) and set(now) <= set(before))
    return now > before * (_NOISE if isinstance(now, float) else 1)


def excused(outcome: Outcome, waivers: Waivers, in_baseline: Callable[[], Outcome | None] | None) -> Finding:
    """An unknown verdict is excused only along with the finding that it follows from."""
    finding, extent = outcome
    check = finding.check
    if finding.status == "unknown":
        if not finding.caused_by or finding.caused_by.subject != finding.subject:
            return finding
        check = finding.caused_by.check
    if waiver := waivers.find(check, finding):
        until = f"{waiver.expires:%Y-%m-%d}" if waiver.expires else None
        if not waivers.has_expired(waiver):
            note = printable(waiver.reason + (f", until {until}" if until else ""))
            return replace(finding, status="waived", severity=finding.status, note=note)
        finding = replace(finding, note=f"its waiver expired on {until}")
    if not in_baseline or not (earlier := in_baseline()):
        return finding
    before, extent_before = earlier
    if before.status != finding.status or (finding.status == "unknown" and before.caused_by != finding.caused_by):
        return finding
    if _is_worse(extent, extent_before):
        return replace(finding, note=f"worse than in the baseline: {before.message}")
    return replace(finding, status="known", severity=finding.status)
