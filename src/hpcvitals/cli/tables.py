"""The rows of each table that `hpcvitals show` prints."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hpcvitals.cli.pressure import CSV_HEADER, pressure_rows
from hpcvitals.model import Cluster, Job
from hpcvitals.text import natural_key

Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    sources: tuple[str, ...]  # Any one of them gives rows.
    rows: Callable[[Cluster], Iterator[Row]]
    keys: list[str]
    brief: list[str]  # The columns that fit a terminal.


def _fields(record: object, keys: str, **others: Any) -> Row:
    return {key: others[key] if key in others else getattr(record, key) for key in keys.split()}


def _in_order(jobs: tuple[Job, ...]) -> list[Job]:
    return sorted(jobs, key=lambda job: natural_key(job.id))


_NODE = (
    "name state reason cpus cpus_used memory gpus load flags reason_by since memory_assigned memory_used "
    "gpus_used features queues kernel daemon_version booted host slots cpu_type speed network cpus_free "
    "memory_free memory_free_per_cpu cpus_by_job"
)
_JOB = (
    "id name user state cpus nodes account queues tasks reason memory gpus node_count submitted started "
    "elapsed time_limit"
)
_ENDED = (
    "id user outcome name group account queues exit_code signal cpus memory memory_used gpus nodes submitted "
    "started ended elapsed time_limit cpu_time"
)
_SHARE = "kind name usage parent usage_share target"
_QUEUE = "name state open nodes nodes_up cpus cpus_used running waiting max_time"
_USER = "name running waiting cpus ended"


def _counted(jobs: tuple[Job, ...], cluster: Cluster) -> Row:
    known = cluster.source("jobs").status == "ok"
    return {
        "running": sum(job.state == "running" for job in jobs) if known else None,
        "waiting": sum(job.state in ("pending", "held") for job in jobs) if known else None,
    }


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
        yield _fields(node, _NODE, cpus_free=cpus, memory_free=memory, memory_free_per_cpu=each, cpus_by_job=held)


def _queues(cluster: Cluster) -> Iterator[Row]:
    for queue in cluster.queues:
        nodes = cluster.nodes_in(queue)
        yield _fields(
            queue,
            _QUEUE,
            nodes=len(queue.nodes),
            nodes_up=sum(node.state == "up" for node in nodes) if nodes else None,
            cpus=_total([node.cpus for node in nodes]),
            cpus_used=_total([node.cpus_used for node in nodes]),
            **_counted(cluster.jobs_in(queue), cluster),
        )


def _users(cluster: Cluster) -> Iterator[Row]:
    for user in cluster.users:
        cpus = sum(job.cpus or 0 for job in user.jobs if job.state == "running")
        yield _fields(user, _USER, cpus=cpus, ended=len(user.history), **_counted(user.jobs, cluster))


def _table(sources: str, rows: Callable[[Cluster], Iterator[Row]], keys: str, brief: str | None = None) -> Table:
    return Table(tuple(sources.split()), rows, keys.split(), (brief or keys).split())


TABLES = {
    "nodes": _table(
        "nodes",
        _nodes,
        _NODE,
        "name state cpus cpus_free load memory memory_free memory_free_per_cpu gpus cpu_type speed features "
        "cpus_by_job reason",
    ),
    "jobs": _table(
        "jobs",
        lambda cluster: (_fields(job, _JOB) for job in _in_order(cluster.jobs)),
        _JOB,
        "id user state queues cpus elapsed nodes reason name",
    ),
    "history": _table(
        "accounting jobs",
        lambda cluster: (_fields(job, _ENDED) for job in _in_order(cluster.history)),
        _ENDED,
        "id user outcome exit_code cpus elapsed ended nodes name",
    ),
    "fairshare": _table("fairshare", lambda cluster: (_fields(share, _SHARE) for share in cluster.shares), _SHARE),
    "queues": _table("queues", _queues, _QUEUE),
    "pressure": _table(
        "jobs",
        pressure_rows,
        " ".join(CSV_HEADER),
        "cpus memory_gib disk_gib gpus idle active held could_start fits_no_node owners",
    ),
    "users": _table("jobs accounting", _users, _USER),
}
