"""Each user's usage and target, both as parts of the whole cluster."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from hpcvitals.model.cluster import Cluster


class Standing(NamedTuple):
    usage: float | None = None
    target: float | None = None


def _total(parts: Iterable[float | None]) -> float | None:
    known = [part for part in parts if part is not None]
    return sum(known) if known else None


@cache
def standings(cluster: Cluster) -> dict[str, Standing]:
    """By the name that their jobs carry. A user who is in several accounts has the sum of them."""
    owners = {user.name for user in cluster.users}
    rows = defaultdict(list)
    for share in cluster.shares:
        if share.kind == "user":
            rows[share.name if share.name in owners else share.name.partition("@")[0]].append(share)
    found = {}
    for name, shares in rows.items():
        # Maui and Moab can list a user overall, and again under each account.
        overall = [share for share in shares if share.parent is None]
        aimed = [share for share in overall if share.target] or shares
        usage = _total(share.usage_share for share in overall or shares)
        found[name] = Standing(usage, _total(share.target for share in aimed) or None)
    return found
