"""The nodes that --limit stands for."""

import re

from hpcvitals.errors import InputError, suggest
from hpcvitals.inventory import Site
from hpcvitals.model import Cluster
from hpcvitals.text.hostlist import expand_typed
from hpcvitals.text.hostnames import name_matcher


def limited(limit: str, site: Site | None, clusters: list[Cluster]) -> frozenset[str]:
    names = {node.name for cluster in clusters for node in cluster.nodes}
    names.update(*(cluster.listed for cluster in clusters))
    names.update(node.name for cluster in clusters for node in cluster.baseline_nodes)
    names.update(probe.name for cluster in clusters for probe in cluster.probes)
    try:
        wanted = (limit,) if limit in names else expand_typed(limit)  # A name such as n1[0] is not a range.
    except ValueError as error:
        raise InputError(f"--limit {error}") from error
    groups = site.groups if site else {}
    hosts = (host for name in wanted for host in ([name] if name in names else groups.get(name, [name])))
    match = name_matcher(names)
    nodes = frozenset(map(match, hosts)) & names
    for cluster in clusters:  # A machine stands for all its vnodes.
        machines = {node.machine for node in cluster.nodes if node.name in nodes and "[" not in node.name} | nodes
        nodes |= {part.name for host in machines for part in cluster.parts_of(host)}
        nodes |= {probe.name for node in cluster.nodes if node.name in nodes and (probe := cluster.probe(node))}
    if any(cluster.source("nodes").status == "failed" for cluster in clusters):
        return nodes
    if not nodes:
        raise InputError(f"--limit {limit} matches no node")
    # A range may have gaps, but a name that was typed out must exist.
    for name in re.findall(r"(?:^|,)([\w.-]+)(?=,|$)", re.sub(r"\[.*?\]", "[]", re.sub(r"\s+", ",", limit))):
        if name not in groups and match(name) not in names:
            raise InputError(f"{name} in --limit matches no node; {suggest(name, names)}")
    return nodes
