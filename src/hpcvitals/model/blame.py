"""Which node answers for which ended jobs."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from hpcvitals.model.cluster import Cluster
from hpcvitals.model.job import Job
from hpcvitals.model.usage import run_time


@dataclass
class Record:
    """How jobs fared on one node."""

    quick: list[Job] = field(default_factory=list)  # They failed as soon as they started.
    ended: list[Job] = field(default_factory=list)  # Those too.
    # By user: quick failures less other jobs, among them those that still run.
    balance: Counter[str | None] = field(default_factory=Counter)

    @property
    def users(self) -> set[str]:
        return {job.user for job in self.quick if job.user}

    @property
    def failing(self) -> bool:
        """Most jobs fail here, and not just one user's."""
        return bool(self.quick) and self.balance.total() >= 0 and len(self.users) > 1


def _failed_within(job: Job, seconds: float) -> bool:
    if job.outcome != "failed":
        return job.outcome == "start_failed"
    return (span := run_time(job)) is not None and span.total_seconds() <= seconds


class QuickFailures:
    """The window's jobs that failed within `seconds` of starting, each held against one node."""

    def __init__(self, cluster: Cluster, seconds: float) -> None:
        self.on: dict[str, Record] = defaultdict(Record)
        touched = Counter(name for job in cluster.recent if _failed_within(job, seconds) for name in job.nodes)
        for job in cluster.recent:
            quick = _failed_within(job, seconds)
            # One bad node brings down a parallel job: the one that most such failures have in common.
            for name in [max(job.nodes, key=touched.__getitem__)] if quick and job.nodes else job.nodes:
                record = self.on[name]
                record.ended.append(job)
                record.balance[job.user] += 1 if quick else -1
                if quick:
                    record.quick.append(job)
        for job in cluster.jobs:
            if job.state == "running" and job.elapsed and job.elapsed.total_seconds() > seconds:
                for name in job.nodes:
                    self.on[name].balance[job.user] -= 1
        self.on = dict(self.on)
        self._failing_nodes = sum(record.failing for record in self.on.values())
        self._tried = Counter(user for record in self.on.values() for user in record.balance)
        self._failed = Counter(user for r in self.on.values() for user, balance in r.balance.items() if balance >= 0)

    def _fails_elsewhere(self, user: str | None, here: Record) -> bool:
        return 2 * (self._failed[user] - (here.balance[user] >= 0)) > self._tried[user] - 1

    def of_black_hole(self, name: str, jobs: int, users: int, percent: float) -> list[Job]:
        """The jobs that the node ate, if it is a black hole.

        What goes on elsewhere is counted in nodes, since a second black hole can eat most of a cluster's jobs.
        """
        here = self.on.get(name)
        if not here or len(here.quick) < max(jobs, 1) or len(here.users) < users:
            return []
        everywhere = 2 * (self._failing_nodes - here.failing) > len(self.on) - 1
        if everywhere or 100 * len(here.quick) < percent * len(here.ended):
            return []
        # A broken array and another user's stray failure make two users, and still no black hole.
        surprising = sum(not self._fails_elsewhere(job.user, here) for job in here.quick)
        return here.quick if 2 * surprising >= jobs else []


@cache
def quick_failures(cluster: Cluster, seconds: float) -> QuickFailures:
    return QuickFailures(cluster, seconds)


def _has_failed_since(name: str, job: Job, cluster: Cluster) -> bool:
    node = cluster.node(name)
    if node is None:
        return False
    rebooted = node.booted and job.started and job.ended and job.started < node.booted <= job.ended
    return node.state == "down" or bool(rebooted)


def _culprits(job: Job, cluster: Cluster, certain: set[str], touched: Counter[str]) -> Iterable[str]:
    """For a parallel job, where the scheduler does not say which of its nodes failed."""
    if found := [name for name in job.nodes if name in certain or _has_failed_since(name, job, cluster)]:
        return found
    most = max(touched[name] for name in job.nodes)
    common = [name for name in job.nodes if touched[name] == most]
    return common if len(common) == 1 else ()


@cache
def lost_jobs(cluster: Cluster) -> tuple[dict[str, list[Job]], set[str]]:
    """The window's lost jobs by the node that failed, and the nodes of those for which it is not known."""
    start = cluster.now - cluster.window
    retried = [job for job in cluster.jobs if job.lost_on and (job.started is None or start <= job.started)]
    lost: dict[str, list[Job]] = defaultdict(list)
    unclear = []
    for job in (*cluster.recent, *retried):
        if job.lost_on or (job.outcome == "node_failed" and len(job.nodes) <= 1):
            for name in dict.fromkeys(job.lost_on or job.nodes):
                lost[name].append(job)
        elif job.outcome == "node_failed":
            unclear.append(job)
    certain, touched = set(lost), Counter(name for job in unclear for name in job.nodes)
    suspects: set[str] = set()
    for job in unclear:
        culprits = _culprits(job, cluster, certain, touched)
        suspects.update(() if culprits else job.nodes)
        for name in culprits:
            lost[name].append(job)
    return dict(lost), suspects
