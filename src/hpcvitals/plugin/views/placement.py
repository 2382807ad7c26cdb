"""The cores of each node that has a placement finding."""

from hpcvitals.model import Cluster
from hpcvitals.results import Finding
from hpcvitals.results.placement import PlacementView


def placement_views(cluster: Cluster, findings: list[Finding]) -> list[PlacementView]:
    return []
