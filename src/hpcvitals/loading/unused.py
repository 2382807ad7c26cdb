"""What an inventory gives that applies to nothing in the data, as after a slip of the hand."""

from collections.abc import Iterator

from hpcvitals.inventory import Plan
from hpcvitals.inventory.site import Site
from hpcvitals.inventory.variables import EXPECTATIONS
from hpcvitals.model import Cluster
from hpcvitals.text import fold, listing
from hpcvitals.text.hostlist import expand_typed
from hpcvitals.text.hostnames import name_matcher


def mismatch(site: Site, clusters: list[Cluster]) -> str | None:
    """Expected nodes that nothing was compared with must not pass for present."""
    schedulers = {cluster.scheduler for cluster in clusters}
    if any(head.scheduler in schedulers for head in site.heads):
        return None
    found = listing(sorted(schedulers), 3)
    for head in site.heads:
        if head.plan.listed:
            return f"the inventory expects the nodes of a {head.scheduler} cluster, and the data is from {found}"
    return None


def _names(cluster: Cluster) -> set[str]:
    return {name for node in cluster.nodes for name in (node.name, node.machine)}


def _waivers(site: Site, plan: Plan, cluster: Cluster, clusters: list[Cluster]) -> Iterator[str]:
    known = {name.lower() for other in clusters for name in (other.name, other.own_name) if name}
    if strange := sorted({w.cluster for w in plan.waivers if w.cluster and w.cluster.lower() not in known}):
        yield f"the waivers for {listing(strange, 3)} were not used, since this cluster is {cluster.name}"
    ranges = {waiver.nodes for waiver in plan.waivers if waiver.nodes}
    if ranges and all(other.source("nodes").whole for other in clusters):
        names = set(site.hosts.ours).union(*map(_names, clusters))
        match = name_matcher(names)
        for text in sorted(ranges - names):
            if names.isdisjoint(map(match, expand_typed(text))):
                yield f"the waiver for {text} names no node; `nodes` takes a range such as n[01-04]"


def unused(site: Site, plan: Plan, cluster: Cluster, clusters: list[Cluster]) -> Iterator[str]:
    if site.heads and all(head.scheduler != cluster.scheduler for head in site.heads):
        yield f"the inventory has no {cluster.scheduler} head, so its heads' node lists and settings were not used"
    if len(site.heads) > len(clusters):  # What fits nothing here may be for one of the others.
        return
    yield from _waivers(site, plan, cluster, clusters)
    expected = {host for host, settings in plan.hosts.items() if not EXPECTATIONS.keys().isdisjoint(settings)}
    if not expected or cluster.listed or not cluster.source("nodes").whole:  # A listed node is reported as missing.
        return
    if all(expected.isdisjoint(_names(other)) for other in clusters):
        yield f"the inventory's hardware for {fold(expected, most=60)} was not used: no node has such a name"
