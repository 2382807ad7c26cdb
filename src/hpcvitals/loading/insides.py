"""Adding to a cluster what its probes saw."""

from collections.abc import Mapping
from dataclasses import replace

from msgspec.structs import replace as replace_fields

from hpcvitals.capture.recording import Recording
from hpcvitals.inventory.tree import Variables
from hpcvitals.model import Cluster, Node, Probe, Source
from hpcvitals.model.probe import NOT_ASKED, Mount
from hpcvitals.probes.reader import read_probe
from hpcvitals.probes.storage import path_of
from hpcvitals.text import count


def _filled(node: Node, probe: Probe | None) -> Node:
    if probe is None or probe.problem:
        return node
    used = node.memory_used
    if used is None and probe.memory and probe.memory_used is not None:
        # The scheduler is told of less memory than there is, or of one vnode's. The share in use is what carries over.
        used = probe.memory_used * (node.memory or probe.memory) // probe.memory
    return replace_fields(
        node, memory_used=used, kernel=node.kernel or probe.kernel, booted=node.booted or probe.booted
    )


def _with_unasked(probe: Probe, wishes: Variables) -> Probe:
    """An inventory that is given with a snapshot may list more than was probed."""
    seen = {mount.path for mount in probe.mounts}
    paths = [path for path in map(path_of, wishes.get("mounts", ())) if path not in seen]
    units = tuple(unit for unit in wishes.get("units", ()) if unit not in (probe.units or ()))
    if probe.problem or not (paths or units):
        return probe
    mounts = (*probe.mounts, *(Mount(path=path, state="unknown", detail=NOT_ASKED) for path in paths))
    return replace_fields(probe, mounts=mounts, units_not_asked=units)


def _source(cluster: Cluster, recording: Recording) -> Source:
    nodes = cluster.source("nodes")
    if recording.probes is None:
        how = "use --probe on a live run or recording, or set hpcvitals_probe=true"
        return Source(name="probes", status="absent", detail=f"nothing was probed; {how}")
    if not cluster.probes and nodes.status == "failed":
        return replace_fields(nodes, name="probes", detail=f"there is no list of nodes to probe: {nodes.detail}")
    if not cluster.probes:
        return Source(name="probes", status="absent", detail="none of the nodes that were to be probed is up")
    left = sum(node.running and cluster.probe(node) is None for node in cluster.nodes)
    return Source(name="probes", detail=f"{count(left, 'running node')} not probed" if left else None)


def with_insides(cluster: Cluster, recording: Recording, wishes: Mapping[str, Variables]) -> Cluster:
    """`wishes` are the inventory's variables for each probe's host."""
    if "probes" in recording.left_out:
        return cluster
    if recording.probes:
        probes = (read_probe(output, cluster.now) for output in recording.probes)
        probed = replace(cluster, probes=tuple(_with_unasked(probe, wishes.get(probe.name, {})) for probe in probes))
        cluster = replace(probed, nodes=tuple(_filled(node, probed.probe(node)) for node in cluster.nodes))
    return replace(cluster, sources={**cluster.sources, "probes": _source(cluster, recording)})
