"""The run in one line."""

from collections import Counter

from hpcvitals.results import WORST_FIRST, Results
from hpcvitals.text import count, listing, printable


def cluster_names(results: Results) -> str:
    return printable(listing([cluster.name for cluster in results.clusters], 3)) or "cluster"


def tally(results: Results) -> str:
    counts = Counter(finding.status for finding in results.findings)
    parts = [
        count(counts[status], status) if status in ("warning", "notice") else f"{counts[status]:,} {status}"
        for status in WORST_FIRST
        if counts[status]
    ]
    return ", ".join(parts) or "no findings"


def checks_judged(results: Results) -> int:
    return sum(check.judged for check in results.checks)


def status_line(results: Results) -> str:
    """As Nagios expects it: the status first, and no `|`, which would start performance data."""
    parts = results.errors[:1] if results.status == "unknown" else []
    if results.findings or not parts:
        breadth = "" if results.findings else f" from {checks_judged(results)} of {count(len(results.checks), 'check')}"
        parts.append(tally(results) + breadth)
        if any(cluster.some_nodes_only for cluster in results.clusters):
            parts.append("only part of the node list")
        elif results.clusters and all(cluster.nodes for cluster in results.clusters):
            nodes = [node for cluster in results.clusters for node in cluster.nodes or ()]
            parts.append(f"{sum(node.state == 'up' for node in nodes):,} of {count(len(nodes), 'node')} up")
        elif all(source.ok for source in results.sources):
            parts.append("no node list")
    if results.fixed:
        parts.append(f"{len(results.fixed):,} fixed")
    if returning := sum(len(r.nodes) + len(r.held_back) for r in results.fit_to_resume):
        parts.append(f"{sum(len(r.nodes) for r in results.fit_to_resume):,} of {returning:,} fit to resume")
    if failed := [source.name for source in results.sources if not source.ok]:
        parts.append(f"could not read {listing(list(dict.fromkeys(failed)), 3)}")
    if results.scope:
        parts.append(f"only {results.scope}")
    return printable(f"{results.status.upper()}: {cluster_names(results)}: {'; '.join(parts)}").replace("|", "/")
