"""What the tables share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hpcvitals.model import Cluster, Job

Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    sources: tuple[str, ...]  # Any one of them gives rows.
    rows: Callable[[Cluster], Iterator[Row]]
    keys: list[str]
    brief: list[str]  # The columns that fit a terminal.


def fields(record: object, keys: str, **others: Any) -> Row:
    return {key: others[key] if key in others else getattr(record, key) for key in keys.split()}


def counted(jobs: tuple[Job, ...], cluster: Cluster) -> Row:
    known = cluster.source("jobs").status == "ok"
    return {
        "running": sum(job.state == "running" for job in jobs) if known else None,
        "waiting": sum(job.state in ("pending", "held") for job in jobs) if known else None,
    }


def table(sources: str, rows: Callable[[Cluster], Iterator[Row]], keys: str, brief: str | None = None) -> Table:
    return Table(tuple(sources.split()), rows, keys.split(), (brief or keys).split())
