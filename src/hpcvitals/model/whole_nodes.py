"""Whether an ended job had its nodes to itself, also where there is no node list to say how large they are."""

from collections import defaultdict
from datetime import datetime
from functools import cache
from itertools import accumulate

from hpcvitals.model.cluster import Cluster
from hpcvitals.model.job import Job

_WITNESSES = 3  # So many users asking for the same CPUs a node is no coincidence.


def _per_node(job: Job) -> int:
    return (job.cpus or 0) // len(job.nodes)


@cache
def _guessed_sizes(cluster: Cluster) -> dict[str, int]:
    """The most CPUs ever seen in use on each node, if parallel jobs and several users ask for just so many."""
    changes: dict[str, list[tuple[datetime, int]]] = defaultdict(list)
    askers: dict[int, set[str | None]] = defaultdict(set)
    parallel = set()
    for job in cluster.history:
        if job.nodes and job.started and job.ended and (cpus := _per_node(job)) > 0:
            askers[cpus].add(job.user)
            if len(job.nodes) > 1 and cpus > 1:
                parallel.add(cpus)
            for name in job.nodes:
                changes[name] += [(job.started, cpus), (job.ended, -cpus)]
    usual = {cpus for cpus in parallel if len(askers[cpus]) >= _WITNESSES}
    peaks = {name: max(accumulate(cpus for _, cpus in sorted(moves))) for name, moves in changes.items() if usual}
    return {name: peak for name, peak in peaks.items() if peak in usual}


def has_whole_nodes(job: Job, cluster: Cluster) -> bool:
    if job.whole_nodes or not job.nodes:
        return job.whole_nodes
    sizes = [node.cpus if (node := cluster.node(name)) else _guessed_sizes(cluster).get(name) for name in job.nodes]
    return all(sizes) and sum(filter(None, sizes)) <= (job.cpus or 0)
