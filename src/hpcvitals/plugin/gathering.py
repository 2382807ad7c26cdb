"""Adding the items' tallies up to the results."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from hpcvitals import __version__
from hpcvitals.loading import Target
from hpcvitals.plugin.catalogue import selector
from hpcvitals.plugin.judging import Tally
from hpcvitals.plugin.views.cluster import cluster_view
from hpcvitals.results import WORST_FIRST, CheckResult, Finding, Gap, Results, SourceResult, Status
from hpcvitals.text import count, listing, natural_key, printable


class Totals:
    def __init__(self) -> None:
        self._checks: dict[str, CheckResult] = {}
        self._findings: list[Finding] = []
        self._waved_through: Counter[str] = Counter()
        self._skips: Counter[tuple[str, str, str]] = Counter()
        self._gaps: dict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, tally: Tally) -> None:
        new = tally.check
        total = self._checks.setdefault(new.id, replace(new, passed=0, failed=0, skipped=0, unknown=0))
        total.passed += new.passed
        total.failed += new.failed
        total.skipped += new.skipped
        total.unknown += new.unknown
        self._waved_through[new.id] += tally.waved_through
        hollow = self._waved_through[new.id] if total.skipped else 0
        total.judged = total.failed > 0 or total.passed > hollow
        self._findings += tally.findings
        self._skips.update({(tally.cluster, new.id, reason): n for reason, n in tally.skips.items()})
        if tally.not_covered:
            self._gaps[tally.cluster, printable(tally.not_covered)].add(new.id)

    def _not_covered(self, targets: list[Target], ids: Collection[str]) -> Iterator[Gap]:
        gaps = defaultdict(set, {key: set(checks) for key, checks in self._gaps.items()})
        for (cluster, check, reason), times in self._skips.items():
            noun = self._checks[check].subject.replace("_", " ")
            gaps[cluster, f"{reason} ({count(times, noun)})"].add(check)
        for target in targets:
            for reason in _gaps_in_data(target, ids):
                gaps.setdefault((target.cluster.name, printable(reason)), set())
        for (cluster, reason), checks in sorted(gaps.items(), key=lambda gap: (not gap[1], gap[0])):
            yield Gap(cluster=cluster, reason=reason, checks=sorted(checks))

    def results(
        self,
        targets: list[Target],
        ids: Collection[str],
        errors: list[str],
        rerun: list[str],
        scope: str | None,
    ) -> Results:
        """`ids` are all the checks that were loaded, chosen or not."""
        gaps = list(self._not_covered(targets, ids))
        # A damaged file keeps the run from passing even if no check needed it.
        errors = errors + list(dict.fromkeys(printable(e) for target in targets for e in target.cluster.damaged_files))
        if not errors and not any(check.judged or check.unknown for check in self._checks.values()):
            why = next((f" ({gap.reason})" for gap in gaps if gap.checks), "")
            errors = [f"nothing was judged, since no check had both its data and a subject{why}"]
        seen = {finding.status for finding in self._findings} | ({"unknown"} if errors else set())
        verdicts: tuple[Status, ...] = ("critical", "unknown", "warning")
        return Results(
            status=next((verdict for verdict in verdicts if verdict in seen), "ok"),
            taken_at=max(target.cluster.now for target in targets),
            sources=[source for target in targets for source in _sources(target)],
            checks=[replace(check, selector=selector(key, ids)) for key, check in sorted(self._checks.items())],
            findings=sorted(
                self._findings,
                key=lambda f: (
                    WORST_FIRST.index(f.status),
                    f.cluster,
                    f.check,
                    natural_key(f.subject),
                    f.message,
                ),
            ),
            errors=errors,
            not_covered=gaps,
            clusters=[cluster_view(target.cluster, self._findings, None) for target in targets],
            rerun=rerun,
            scope=scope,
            version=__version__,
        )


def _sources(target: Target) -> Iterator[SourceResult]:
    for name, source in target.cluster.sources.items():
        if source.status != "absent":
            error = source.detail if source.status == "failed" else listing(source.unreadable, 3)
            yield SourceResult(
                cluster=target.cluster.name, name=name, ok=not error, error=printable(error or "") or None
            )


def _gaps_in_data(target: Target, ids: Collection[str]) -> Iterator[str]:
    for source in target.cluster.sources.values():
        if source.gap and source.name != "inventory":
            yield source.gap
    if target.ignored_files:
        yield f"files that hpcvitals does not read: {listing(target.ignored_files, 12)}"
    if missing := [check for check in target.site_checks if check not in ids]:
        yield f"the site's own checks, which ran at capture and need --checks: {listing(missing)}"
