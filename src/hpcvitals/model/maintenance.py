"""Which nodes belong to the maintenance that --maintenance names."""

import re
from dataclasses import replace

from msgspec.structs import replace as replace_fields

from hpcvitals.model.cluster import Cluster
from hpcvitals.model.node import Node


def reason_is_ours(node: Node, pattern: re.Pattern[str]) -> bool:
    """A reboot can overwrite the drain reason, so the scheduler's own note of one counts too."""
    reason = node.reason or ""
    overwritten = node.unexpected_reboot and reason.lower().startswith("node unexpectedly rebooted")
    return overwritten or bool(reason and pattern.search(reason))


def under_maintenance(cluster: Cluster, pattern: re.Pattern[str]) -> Cluster:
    named = [r for r in cluster.reservations if r.active is not False and pattern.search(r.name)]
    reserved = {name for reservation in named for name in reservation.nodes}
    # Grid Engine has no drain reasons, and a maintenance of the whole cluster disables every queue.
    if cluster.queues and all(q.open is False and pattern.search(q.state or "") for q in cluster.queues):
        reserved.update(cluster.names_in_queues)

    def marked(node: Node) -> Node:
        if node.name not in reserved and (node.state == "up" or not reason_is_ours(node, pattern)):
            return node
        state = "drained" if node.state == "down" and node.unexpected_reboot else node.state
        # No longer expected to be out, whatever reservation it is in.
        return replace_fields(node, returning=True, in_maintenance=False, state=state)

    return replace(cluster, nodes=tuple(map(marked, cluster.nodes)), maintenance=pattern)
