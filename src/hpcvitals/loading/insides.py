"""Adding to a cluster what its probes saw."""

from dataclasses import replace

from msgspec.structs import replace as replace_fields

from hpcvitals.capture.recording import Recording
from hpcvitals.model import Cluster, Node, Probe, Source
from hpcvitals.probes.reader import read_probe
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


def with_insides(cluster: Cluster, recording: Recording) -> Cluster:
    if "probes" in recording.left_out:
        return cluster
    if recording.probes:
        probed = replace(cluster, probes=tuple(read_probe(output, cluster.now) for output in recording.probes))
        cluster = replace(probed, nodes=tuple(_filled(node, probed.probe(node)) for node in cluster.nodes))
    return replace(cluster, sources={**cluster.sources, "probes": _source(cluster, recording)})
