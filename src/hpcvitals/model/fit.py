"""Whether a waiting job's request fits nodes. Every doubt counts as "does not fit"."""

import re
from collections.abc import Sequence

from hpcvitals.model.job import Job
from hpcvitals.model.node import Node


def request_of(job: Job) -> tuple[object, ...]:
    """All that `can_start` reads of a job: jobs with equal requests fit the same nodes."""
    per_node = (job.cpus_per_node, job.memory_per_node, job.gpus_per_node, job.gpu_type, job.features)
    return (*per_node, job.cpus, job.memory, job.gpus, job.node_count, job.required_nodes, job.excluded_nodes)


def _has_features(node: Node, wanted: str) -> bool:
    if re.fullmatch(r"[^&,\[\]()*]+", wanted):
        return any(feature in node.features for feature in wanted.split("|"))
    # An expression with brackets or counts leaves pieces that are no node's feature.
    return all(feature in node.features for feature in re.split("[&,]", wanted))


def suits(job: Job, node: Node) -> bool:
    return (
        (job.cpus_per_node or 0) <= (node.cpus or 0)
        and (job.memory_per_node or 0) <= (node.memory or 0)
        and (job.gpus_per_node or 0) <= (node.gpus or 0)
        and (not job.gpu_type or job.gpu_type in node.gpu_types)
        and (not job.features or _has_features(node, job.features))
    )


def one_of_each_build(nodes: Sequence[Node]) -> list[Node]:
    return list({(n.cpus, n.memory, n.gpus, n.gpu_types, n.features): n for n in nodes}.values())


def can_start(job: Job, empty_nodes: Sequence[Node]) -> list[Node]:
    """The nodes that suit `job`, if together they could start it; else none."""
    excluded = set(job.excluded_nodes)
    suitable = [node for node in empty_nodes if node.name not in excluded and suits(job, node)]
    wanted = job.node_count or 1
    if len(suitable) < wanted or not {node.name for node in suitable}.issuperset(job.required_nodes):
        return []
    required = set(job.required_nodes)
    best = sorted(suitable, key=lambda n: (n.name not in required, -(n.gpus or 0), -(n.memory or 0)))[:wanted]
    fits = (
        (job.cpus or 0) <= sum(node.cpus or 0 for node in best)
        and (job.memory or 0) <= sum(node.memory or 0 for node in best)
        and (job.gpus or 0) <= sum(node.gpus or 0 for node in best)
    )
    return suitable if fits else []
