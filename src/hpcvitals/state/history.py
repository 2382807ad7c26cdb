"""The memory, as the results show it."""

from collections import defaultdict
from functools import cache

from msgspec.structs import replace

from hpcvitals.results import WORST_FIRST, Results
from hpcvitals.results.history import URGENCY, History, Past, Point
from hpcvitals.state.memory import Record, moment
from hpcvitals.state.tracking import Step

_MOST_RUNS = 72
_MOST_EARLIER = 500


def _past(record: Record) -> Past:
    return Past(
        finding=replace(record.finding, first_seen=moment(record.first_seen)),
        last_seen=moment(record.last_seen),
        resolved_at=None if record.resolved_at is None else moment(record.resolved_at),
    )


def _points(step: Step) -> list[Point]:
    """Each run's counts, added up over its clusters."""
    own, runs = set(step.names.values()), defaultdict(list)
    for run in step.memory.runs:
        if run.cluster in own:
            runs[run.at].append((run.critical, run.unknown, run.warning))
    totals = ((at, map(sum, zip(*counts, strict=True))) for at, counts in sorted(runs.items()))
    return [Point(at=moment(at), critical=c, unknown=u, warning=w) for at, (c, u, w) in totals]


def _worst_of_each_day(points: list[Point]) -> list[Point]:
    by_weight = sorted(points, key=lambda point: (point.critical, point.unknown, point.warning))
    return sorted({point.at.date(): point for point in by_weight}.values(), key=lambda point: point.at)


def with_history(results: Results, step: Step, notes: list[str]) -> Results:
    records, when, points = step.records(), cache(moment), _points(step)
    history = History(runs=points[-_MOST_RUNS:], days=_worst_of_each_day(points), notes=notes)
    absent = [(key, record) for key, record in records.items() if key not in step.present]
    absent.sort(key=lambda pair: (-(pair[1].resolved_at or 0), WORST_FIRST.index(pair[1].finding.status), pair[0]))
    for key, record in absent:
        if key in step.resolved:
            history.resolved.append(_past(record))
        elif record.finding.status not in URGENCY:
            continue
        elif record.resolved_at is None:
            history.unconfirmed.append(_past(record))
        elif len(history.resolved_earlier) < _MOST_EARLIER:
            history.resolved_earlier.append(_past(record))
    findings = [
        replace(finding, first_seen=when(records[key].first_seen), change="new" if key in step.fresh else "ongoing")
        for finding in results.findings
        for key in [step.key(finding)]
    ]
    return replace(results, findings=findings, history=history)
