"""Nodes and queues."""

from collections.abc import Iterator

from hpcvitals.cli.tables.table import Row, counted, fields, table
from hpcvitals.model import Cluster

_NODE = (
    "name state reason cpus cpus_used memory gpus load flags reason_by since memory_assigned memory_used "
    "gpus_used features queues kernel daemon_version booted host slots cpu_type speed network cpus_free "
    "memory_free memory_free_per_cpu cpus_by_job"
)
_QUEUE = "name state open nodes nodes_up cpus cpus_used running waiting max_time"


def _total(figures: list[int | None]) -> int | None:
    return None if not figures or None in figures else sum(filter(None, figures))


def _nodes(cluster: Cluster) -> Iterator[Row]:
    for node in cluster.nodes:
        # A job over several nodes does not say how many of its CPUs are on each.
        held: dict[str, int | None] = dict(node.cpus_by_job) or {
            job.id: job.cpus if len(job.nodes) == 1 else None for job in cluster.jobs_on(node)
        }
        cpus, memory = (node.cpus_free, node.memory_free) if node.running else (None, None)
        each = memory // cpus if cpus and memory is not None else None
        yield fields(node, _NODE, cpus_free=cpus, memory_free=memory, memory_free_per_cpu=each, cpus_by_job=held)


def _queues(cluster: Cluster) -> Iterator[Row]:
    for queue in cluster.queues:
        nodes = cluster.nodes_in(queue)
        yield fields(
            queue,
            _QUEUE,
            nodes=len(queue.nodes),
            nodes_up=sum(node.state == "up" for node in nodes) if nodes else None,
            cpus=_total([node.cpus for node in nodes]),
            cpus_used=_total([node.cpus_used for node in nodes]),
            **counted(cluster.jobs_in(queue), cluster),
        )


NODES = table(
    "nodes",
    _nodes,
    _NODE,
    "name state cpus cpus_free load memory memory_free memory_free_per_cpu gpus cpu_type speed features "
    "cpus_by_job reason",
)
QUEUES = table("queues", _queues, _QUEUE)
