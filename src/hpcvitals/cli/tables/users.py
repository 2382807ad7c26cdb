"""Users and fairshare."""

from collections.abc import Iterator

from hpcvitals.cli.tables.table import Row, counted, fields, table
from hpcvitals.model import Cluster

_SHARE = "kind name usage parent usage_share target"
_USER = "name running waiting cpus ended"


def _users(cluster: Cluster) -> Iterator[Row]:
    for user in cluster.users:
        cpus = sum(job.cpus or 0 for job in user.jobs if job.state == "running")
        yield fields(user, _USER, cpus=cpus, ended=len(user.history), **counted(user.jobs, cluster))


USERS = table("jobs accounting", _users, _USER)
FAIRSHARE = table("fairshare", lambda cluster: (fields(share, _SHARE) for share in cluster.shares), _SHARE)
