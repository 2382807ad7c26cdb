"""Who used the cluster, and how well."""

from hpcvitals.model import Cluster
from hpcvitals.results.usage import UsageView


def usage_view(cluster: Cluster, only_user: str | None) -> UsageView | None:
    return None
