"""Which of a maintenance's nodes are fit to resume. Every doubt holds a node back."""

from collections.abc import Iterator

from hpcvitals.model import Cluster, Node
from hpcvitals.model.maintenance import reason_is_ours
from hpcvitals.plugin.catalogue import kind_of
from hpcvitals.plugin.coverage import Coverage
from hpcvitals.plugin.selection import Selection
from hpcvitals.results import Results, Resumable
from hpcvitals.schedulers import scheduler_named
from hpcvitals.text import listing, printable
from hpcvitals.text.commands import arguments_for

_OUT = ("down", "error", "draining", "drained")


def _doubt_about_all(cluster: Cluster, results: Results, left_out: list[str]) -> str | None:
    on_nodes = {check.id for check in results.checks if kind_of(check.subject) == "node"}
    for finding in results.findings:
        if finding.kind == "source" and finding.cluster == cluster.name and finding.check in on_nodes:
            return f"{finding.check} {finding.message}"
    if cluster.baseline and cluster.source("baseline").status != "ok":
        return cluster.source("baseline").detail
    if left_out:
        return f"not every check ran: {listing(left_out, 3)}"
    return next(iter(results.errors), None)


def _faults(cluster: Cluster, results: Results) -> dict[str, str]:
    """Each node's worst finding, of those that hold it back."""
    faults: dict[str, str] = {}
    for f in sorted(results.findings, key=lambda finding: finding.caused_by is not None):
        serious = f.status in ("critical", "unknown", "warning") or f.severity in ("critical", "unknown")
        if f.cluster == cluster.name and f.kind == "node" and serious:
            faults.setdefault(f.subject, f"{f.message} [{f.check}{f', {f.status}' if f.severity else ''}]")
    return faults


def _obstacles(node: Node, cluster: Cluster, faults: dict[str, str], unverified: dict[str, str]) -> Iterator[str]:
    before = cluster.baseline and cluster.baseline.node(node.name)
    if before and before.state in _OUT:
        yield f"{before.state.replace('error', 'in error')} in the baseline: {before.reason or 'no reason given'}"
    if before and "disabled" in (before.reason or ""):  # Resuming it would enable all its queues.
        yield f"partly closed in the baseline: {before.reason}"
    yield from (faults[name] for name in (node.name, node.machine) if name in faults)
    for part in cluster.baseline.parts_of(node.machine) if cluster.baseline else ():
        if part.name in faults and not cluster.node(part.name):
            yield f"{part.name} {faults[part.name]}"
    if node.reboot_pending:
        yield "its reboot is pending, and resuming it would cancel that"
    if node.state in _OUT and cluster.maintenance and not reason_is_ours(node, cluster.maintenance):
        yield f"{node.state} for another reason: {node.reason or 'none given'}"
    if not node.running or node.state == "error":
        yield f"it is {node.transition or ('off' if node.powered_down else node.state.replace('error', 'in error'))}"
    if node.name in unverified:
        yield f"{unverified[node.name]} had no data on it"


def _stragglers(fit: list[Node], cluster: Cluster) -> list[str]:
    if not (before := cluster.baseline):
        return []
    rebooted = {node.name for node in cluster.nodes if node.returning and node.booted and node.booted >= before.now}
    return [n.name for n in fit if rebooted and n.booted and n.name not in rebooted and not cluster.probe(n)]


def resumable(
    cluster: Cluster, results: Results, selection: Selection, coverage: Coverage, left_out: list[str]
) -> Resumable:
    """`left_out` are the checks that did not run."""
    doubt, faults = _doubt_about_all(cluster, results, left_out), _faults(cluster, results)
    unverified = {
        name: check.id
        for check in results.checks
        if "baseline" in check.needs and check.skipped
        for name in coverage.unjudged(cluster.name, check.id)
    }
    fit, held_back = [], {}
    for node in cluster.nodes:
        if node.returning and selection.takes_node(node.name):
            # The scheduler resumes a machine with all its vnodes.
            parts = [node, *(part for part in cluster.parts_of(node.machine) if part is not node)]
            found = (why for part in parts for why in _obstacles(part, cluster, faults, unverified))
            if why := next(found, doubt):
                held_back[node.name] = printable(why)
            else:
                fit.append(node)
    ours = cluster.maintenance
    assert ours
    named = {name for r in cluster.reservations if ours.search(r.name) for name in r.nodes}
    scheduler = scheduler_named(cluster.scheduler)
    out, template = [node.name for node in fit if node.state in _OUT], scheduler.remedies.get("resume_node")
    return Resumable(
        cluster=cluster.name,
        nodes=[node.name for node in fit],
        not_probed=[node.name for node in fit if not cluster.probe(node)],
        not_rebooted=_stragglers(fit, cluster),
        still_reserved=[node.name for node in fit if node.state not in _OUT and node.name in named],
        rebooting=[n.name for n in cluster.nodes if n.reboot_pending and n.name in held_back],
        closed_queues=[
            q.name for q in cluster.queues if q.open is False and any(n.returning for n in cluster.nodes_in(q))
        ],
        only_rebooted=[
            n.name for n in fit if n.unexpected_reboot and n.name not in named and not ours.search(n.reason or "")
        ],
        command=template.replace("{}", arguments_for(out, "node", scheduler.separator)[0])
        if out and template
        else None,
        held_back=held_back,
    )
