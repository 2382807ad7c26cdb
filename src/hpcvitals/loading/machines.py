"""Matching the inventory's hosts to the scheduler's nodes."""

from collections.abc import Callable, Sequence

from hpcvitals.model import Node
from hpcvitals.text.hostnames import name_matcher


def node_matcher(nodes: Sequence[Node]) -> Callable[[str], str]:
    """Maps a host to the node of that name, or else to the machine that some nodes are part of."""
    names = {node.name for node in nodes}
    by_name, by_machine = name_matcher(names), name_matcher({node.machine for node in nodes})
    return lambda host: name if (name := by_name(host)) in names else by_machine(host)
