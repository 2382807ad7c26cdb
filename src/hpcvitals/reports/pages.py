"""Rendering the Jinja templates."""

import re
from collections import Counter, defaultdict
from datetime import UTC
from functools import cache
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from hpcvitals.files import bundled
from hpcvitals.reports import groups, resuming, verdict
from hpcvitals.results import WORST_FIRST, ClusterView, NodeView, Results
from hpcvitals.text import count, fold, printable, size

_MOST_ROWS = 6000  # In the whole report, to keep it small. results.json has every finding.
_MOST_RACKS = 40


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(bundled("reports/templates")),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Whatever the data holds, control characters reach no page and no mail.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(
        count=count,
        size=size,
        fold=fold,
        short_name=_short_name,
        label=groups.label,
        shorten=groups.shorten,
        number=lambda value: f"{value:,}",
        utc=lambda moment: f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC",
    )
    return environment


def _short_name(name: str) -> str:
    """Without its domain, which on a map only takes room."""
    return name if name[:1].isdigit() else re.sub(r"\.[\w.-]+", "", name, count=1)


def _racks(cluster: ClusterView) -> list[tuple[str, list[NodeView]]]:
    """The node map's rows. Nodes whose names start alike usually stand together."""
    nodes = cluster.nodes or []
    for pattern in (r"(.*?)\d+\D*$", r"(\D*\d+)\D+\d", r"(\D*)"):
        rows = defaultdict(list)
        for node in nodes:
            rows[match[1] if (match := re.match(pattern, _short_name(node.name))) else ""].append(node)
        if len(rows) <= min(_MOST_RACKS, max(3, len(nodes) // 4)):
            return [(groups.shorten(fold(_short_name(node.name) for node in row), 24), row) for row in rows.values()]
    return [("all", nodes)]


def _context(results: Results) -> dict[str, Any]:
    found = groups.group_findings(results)
    flagged: dict[tuple[str, str], str] = {}
    for finding in sorted(results.findings, key=lambda finding: WORST_FIRST.index(finding.status)):
        if finding.kind == "node" and not finding.severity:
            flagged.setdefault((finding.cluster, finding.subject), finding.status)
    return {
        "results": results,
        "groups": found,
        "urgent": [group for group in found if group.status in ("critical", "unknown", "warning")],
        "statuses": Counter(group.status for group in found),
        "checks": {check.id: check for check in results.checks},
        "flagged": flagged,
        "names": verdict.cluster_names(results),
        "tally": verdict.tally(results),
        "status_line": verdict.status_line(results),
        "judged": verdict.checks_judged(results),
        "several": len(results.clusters) > 1,
        "most_rows": min(500, max(10, _MOST_ROWS // max(1, sum(1 + len(g.consequences) for g in found)))),
        "racks": _racks,
        "fixed": groups.by_cause(results.fixed, 5),
        "remarks": lambda group: groups.remarks(group, results),
        "held_back": resuming.held_back,
        "assurance": lambda resumable: resuming.assurance(resumable, results),
        "remedies": lambda group: groups.remedies(group, results),
        "rerun": lambda group: groups.rerun_command(group, results),
    }


def render(results: Results, *templates: str, **extra: Any) -> list[str]:
    context = _context(results) | extra
    return [_environment().get_template(name).render(context) for name in templates]
