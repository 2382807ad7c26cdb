"""hpcvitals explain."""

import textwrap
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import fields

from hpcvitals.capture.recording import Recording
from hpcvitals.cli.printing import for_people
from hpcvitals.cli.progress import capture, progress
from hpcvitals.cli.subjects import Subject, find_subjects, related
from hpcvitals.cli.tables.users import USERS
from hpcvitals.loading import Origin, Target, load
from hpcvitals.loading.comparison import Comparison
from hpcvitals.model import Cluster, Job, Node, User
from hpcvitals.plugin.isolated import Judged, Suite
from hpcvitals.plugin.selection import Selection, name_of
from hpcvitals.plugin.settings import parse_overrides, validate
from hpcvitals.plugin.work import Work
from hpcvitals.reports.groups import label
from hpcvitals.results import WORST_FIRST, CheckResult, Finding, Results
from hpcvitals.schedulers import scheduler_named
from hpcvitals.text import listing, printable

_MOST_JOBS = 3  # Of a user's, whose raw text is shown.
_MOST_LINES = 400  # Of one output.


def _facts(subject: Subject, cluster: Cluster) -> Iterator[str]:
    if isinstance(subject, Node) and not cluster.node(subject.name):
        yield "The scheduler's node list does not have it."
        return
    if isinstance(subject, User):
        row = next(row for row in USERS.rows(cluster) if row["name"] == subject.name)
        facts = {key: value for key, value in row.items() if value not in (None, (), {})}
        unreported = [key for key, value in row.items() if value is None]
    else:
        values = {field.name: (getattr(subject, field.name), field.default) for field in fields(subject)}
        facts = {key: value for key, (value, default) in values.items() if value != default or key == "state"}
        unreported = [key for key, (value, _) in values.items() if value is None]
    if isinstance(subject, Node):
        facts["cpus_by_job"] = dict(subject.cpus_by_job)
        expected = cluster.expectations.get(subject.name) or cluster.expectations.get(subject.machine)
        for field in fields(expected)[1:] if expected else ():
            facts[f"expected {field.name}"] = getattr(expected, field.name) or None
    del facts["id" if isinstance(subject, Job) else "name"]
    facts = {key: value for key, value in facts.items() if value not in (None, {})}
    width = max(map(len, facts), default=0)
    yield from (f"{key:<{width}}  {for_people(key, value)}" for key, value in facts.items())
    yield from textwrap.wrap(f"Not set or not reported: {', '.join(unreported)}", 100) if unreported else ()


def _verdict(check: CheckResult, findings: list[Finding], results: Results, sound: bool) -> tuple[str, str]:
    if findings:
        first = findings[0]
        follows = f" (follows from {first.caused_by.check} on {first.caused_by.subject})" if first.caused_by else ""
        return first.status, first.message + follows + (f" ({first.note})" if first.note else "")
    if check.passed:
        return ("passed", "") if sound else ("not judged", "a state such as down or in maintenance hides it")
    reason = next((gap.reason for gap in results.not_covered if check.id in gap.checks), None)
    return ("skipped" if check.skipped else "not covered", reason) if reason else ("not judged", "it does not apply")


def _verdicts(subject: Subject, cluster: Cluster, judged: Judged, checks: set[str]) -> Iterator[str]:
    if isinstance(subject, Job) and subject.state == "ended":
        yield "An ended job has none of its own. It counts in the checks of its owner and its nodes."
        return
    results, found = judged.results, defaultdict(list)
    names = {name_of(subject), subject.machine if isinstance(subject, Node) else name_of(subject)}
    for finding in results.findings:
        found[finding.check].append(finding)
    sound = {check for check in checks for name in names if judged.cleared(cluster.name, check, name)}
    rows = [(*_verdict(c, found[c.id], results, c.id in sound), c.id) for c in results.checks if c.id in checks]
    order = (*WORST_FIRST, "passed", "skipped", "not covered", "not judged")
    width = max((len(check) for _, _, check in rows), default=0)
    for verdict, why, check in sorted(rows, key=lambda row: order.index(row[0])):
        shown = verdict.upper() if verdict in WORST_FIRST else verdict
        yield f"{shown:<12}{check:<{width}}  {why}".rstrip()


def _related(subject: Subject, cluster: Cluster, everything: Results) -> Iterator[str]:
    groups = related(subject, cluster)
    for title, (_, names) in groups.items():
        if names:
            yield f"{title}: {listing(names, 12)}"
    near = {(other, name) for other, names in groups.values() for name in names}
    findings = [f for f in everything.findings if (f.kind, f.subject) in near]
    for finding in findings[:15]:
        yield f"{finding.status.upper():<12}{label(finding)} {finding.message}  [{finding.check}]"
    if len(findings) > 15:
        yield f"and {len(findings) - 15:,} more findings"


def _raw(subject: Subject, recording: Recording) -> Iterator[str]:
    scheduler = scheduler_named(recording.scheduler)
    wanted: list[Subject] = [subject]
    if isinstance(subject, User):
        wanted += (*subject.jobs, *reversed(subject.history))[:_MOST_JOBS]
    for output in recording.outputs:
        found = dict.fromkeys(piece for one in wanted for piece in scheduler.excerpts(output.stdout, one))
        if lines := b"\n".join(found).decode(errors="replace").expandtabs().split("\n") if found else []:
            yield f"From {' '.join(output.argv)[:100] or output.label}:"
            yield from (f"  {line}" for line in lines[:_MOST_LINES])
            if len(lines) > _MOST_LINES:
                yield f"  and {len(lines) - _MOST_LINES:,} more lines"


def _section(title: str, lines: Iterator[str]) -> None:
    print(f"\n{title}")
    for line in list(lines) or ["None."]:
        print(f"  {printable(line)}")


def explain(options: Namespace) -> int:
    origin, suite = Origin.from_options(options), Suite(options.checks)
    validate(suite.checks, origin.site, options.set or ())
    comparison, overrides = Comparison.from_options(options, origin), parse_overrides(options.set or ())
    with progress() as say:
        recordings = capture(origin, say)
        targets = comparison.apply(load(recordings, origin))

    def judged(target: Target, selection: Selection, checks: set[str] | None) -> Judged:
        return suite.run(Work([target], selection, overrides, checks))

    for number, (position, kind, subject) in enumerate(find_subjects(options.name, [t.cluster for t in targets])):
        target, name = targets[position], name_of(subject)
        cluster, checks = target.cluster, {check.id for check in suite.checks.values() if check.kind == kind}
        alone = (
            Selection(nodes=frozenset({name, subject.machine}))
            if isinstance(subject, Node)
            else Selection(subject=name)
        )
        when = f"{cluster.now:%Y-%m-%d %H:%M:%S %Z}, from {cluster.now_from}"
        print("\n" * bool(number) + printable(f"{kind} {name} of {cluster.name}, at {when}"))
        _section("Facts", _facts(subject, cluster))
        _section("Verdicts", _verdicts(subject, cluster, judged(target, alone, checks), checks))
        _section("Related", _related(subject, cluster, judged(target, Selection(), None).results))
        _section("Raw text", _raw(subject, recordings[position]))
    return 0
