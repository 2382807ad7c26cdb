"""Users and fairshare."""

from collections import Counter
from collections.abc import Iterator

from hpcvitals.cli.tables.table import Row, counted, fields, table
from hpcvitals.model import Cluster, User
from hpcvitals.model.fairshare import Standing, standings
from hpcvitals.model.usage import commonest, failure_cause, has_failed, outcomes_told, rounded, usage_of

_SHARE = "kind name usage parent usage_share target"
_USER = (
    "name running waiting cpus ended failed failures cpu_hours cpu_efficiency wasted_cpu_hours memory_efficiency "
    "wasted_gib_hours usage_share target"
)
_BRIEF = (
    "name running waiting ended failed cpu_hours cpu_efficiency wasted_cpu_hours memory_efficiency usage_share "
    "target failures"
)


def _row(user: User, cluster: Cluster) -> Row:
    usage, standing = usage_of(user.history, cluster), standings(cluster).get(user.name, Standing())
    now = counted(user.jobs, cluster)
    held = [job.cpus for job in user.jobs if job.state == "running"]
    # Without accounting, no ended jobs means "not known".
    recorded = bool(user.history) or cluster.source("accounting").status == "ok"
    told = recorded and outcomes_told(user.history)
    causes = Counter(failure_cause(job) for job in user.history if has_failed(job) or job.outcome == "node_failed")
    return fields(
        user,
        _USER,
        **now,
        cpus=None if now["running"] is None or (held and not any(held)) else sum(filter(None, held)),
        ended=len(user.history) if recorded else None,
        failed=sum(map(has_failed, user.history)) if told else None,
        failures=dict(commonest(causes)) if told else None,
        cpu_hours=rounded(usage.cpu_hours),
        cpu_efficiency=rounded(usage.cpu.efficiency),
        wasted_cpu_hours=rounded(usage.cpu.wasted),
        memory_efficiency=rounded(usage.memory.efficiency),
        wasted_gib_hours=rounded(usage.memory.wasted),
        usage_share=rounded(standing.usage),
        target=rounded(standing.target),
    )


def _users(cluster: Cluster) -> Iterator[Row]:
    return (_row(user, cluster) for user in cluster.users)


USERS = table("jobs accounting", _users, _USER, _BRIEF)
FAIRSHARE = table("fairshare", lambda cluster: (fields(share, _SHARE) for share in cluster.shares), _SHARE)
