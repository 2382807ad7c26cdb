"""The summary on a terminal or in a pipe."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from hpcvitals.reports.groups import Group, group_findings, label, shorten
from hpcvitals.reports.verdict import checks_judged, status_line
from hpcvitals.results import Results
from hpcvitals.text import count, listing, printable

_STYLES = {"ok": "green", "critical": "red", "unknown": "magenta", "warning": "yellow", "notice": "cyan"}
_MOST_LINES = 17  # With the lines around them, one screen.
_INDENT = " " * 10


def _line(status: str, text: str) -> Text:
    return Text.assemble((f"{status.upper():<10}", f"bold {_STYLES.get(status, '')}"), text)


def _group_lines(group: Group, prefix: str, everything: bool) -> Iterator[Text]:
    line = _line(group.status, prefix + group.headline)
    if group.first.kind != "source":
        line.append(f"  [{group.first.check}]", "dim")
    yield line
    shown = group.consequences if everything else group.consequences[:3]
    for member in (group, *shown):
        if member is not group:
            yield Text(f"{_INDENT}-> {member.headline}")
        for finding in member.findings if everything and len(member.findings) > 1 else ():
            yield Text(f"{_INDENT}   {label(finding)} {printable(finding.message)}", "dim")
    if hidden := group.consequences[len(shown) :]:
        yield Text(f"{_INDENT}-> and {count(sum(len(g.findings) for g in hidden), 'more finding')}")


def _wrapped(line: Text, console: Console) -> list[Text]:
    """At blanks and under its own start, on a terminal. In a pipe a finding stays one line."""
    width = console.width - len(_INDENT)
    if not console.is_terminal or width < 30:
        return [line]
    first, *rest = line[len(_INDENT) :].wrap(console, width)
    return [line[: len(_INDENT)] + first, *(Text(_INDENT) + row for row in rest)]


def _footer(results: Results) -> Iterator[str]:
    for source in results.sources:
        told = any(f.kind == "source" and f.cluster == source.cluster for f in results.findings[:1000])
        if not source.ok and not told:
            yield f"Could not read {source.name}: {source.error}"
    partial = [gap.reason for gap in results.not_covered if not gap.checks and not gap.reason.startswith("no data")]
    for reason in list(dict.fromkeys(partial))[:2]:
        yield f"Note: {shorten(reason, 150)}"
    for cluster in results.clusters:
        if cluster.time_from != "the capture":
            which = f" for {cluster.name}" if len(results.clusters) > 1 else ""
            yield f"Now{which} is {cluster.taken_at:%Y-%m-%d %H:%M:%S %Z}, from {cluster.time_from}."
    gaps = sorted({check for gap in results.not_covered for check in gap.checks})
    judged = f"{checks_judged(results)} of {count(len(results.checks), 'check')} had something to judge."
    yield judged + (f" Not covered, wholly or in part: {listing(gaps, 3)}." if gaps else "")


def print_summary(results: Results, console: Console, everything: bool = False) -> None:
    def show(text: Text) -> None:
        console.print(text, soft_wrap=not console.is_terminal)

    show(Text(status_line(results), f"bold {_STYLES[results.status]}"))
    lines: list[Text] = []
    groups = group_findings(results, len(results.findings) + 1 if everything else 4)
    for position, group in enumerate(groups):
        prefix = printable(f"{group.first.cluster}: ") if len(results.clusters) > 1 else ""
        more = [row for line in _group_lines(group, prefix, everything) for row in _wrapped(line, console)]
        if not everything and lines and len(lines) + len(more) > _MOST_LINES:
            rest = sum(1 for hidden in groups[position:] for _ in hidden.everything())
            lines.append(Text(f"{_INDENT}and {count(rest, 'more finding')}: see the report, or add --all"))
            break
        lines += more
    told_in_status = 1 if results.status == "unknown" else 0
    lines += [_line("unknown", printable(error)) for error in results.errors[told_in_status:]]
    if lines:
        show(Text("\n").join([Text(), *lines, Text()]))
    for note in _footer(results):
        show(Text(printable(note), "dim"))
    for gap in results.not_covered if everything else ():
        show(
            Text(
                printable(f"Not covered: {gap.reason}" + (f" [{', '.join(gap.checks)}]" if gap.checks else "")),
                "dim",
            )
        )
