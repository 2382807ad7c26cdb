"""The picture of a cluster that reports draw."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from hpcvitals.results.placement import PlacementView
from hpcvitals.results.usage import UsageView


class NodeView(Struct, gc=False, kw_only=True):
    name: str
    host: str | None = None  # The machine, where it differs from the name.
    state: str
    reason: str | None = None
    cpus: int | None = None
    cpus_used: int | None = None
    slots: int | None = None
    gpus: int | None = None
    load: float | None = None


class Capacity(Struct, kw_only=True):
    """CPUs, or GPUs, by what can be done with them."""

    used: int = 0
    free: int = 0
    resting: int = 0  # In maintenance or powered down.
    lost: int = 0

    @property
    def total(self) -> int:
        return self.used + self.free + self.resting + self.lost


class QueueView(Struct, kw_only=True):
    name: str
    open: bool | None
    state: str | None
    nodes: int
    cpus: Capacity | None
    gpus: Capacity | None
    running: int | None
    waiting: int | None


class DemandView(Struct, kw_only=True):
    """Jobs that ask for the same."""

    cpus: int | None
    memory: int | None
    disk: int | None
    gpus: int
    owners: str
    waiting: int
    running: int
    could_start: int | None
    fits_no_node: bool


class ClusterView(Struct, kw_only=True):
    name: str
    scheduler: str
    scheduler_title: str = ""
    version: str | None
    taken_at: Annotated[datetime, Meta(tz=True)]
    time_from: str
    nodes: list[NodeView] | None  # None where the data was not to be had.
    some_nodes_only: bool = False
    queues: list[QueueView] | None
    cpus: Capacity | None
    jobs: dict[str, int] | None  # By state.
    waiting_for: list[DemandView] = []
    usage: UsageView | None = None
    placements: list[PlacementView] = []
    commands: dict[str, str] = {}
    separator: str | None = None  # Between subjects in a command. None: commas, with nodes folded.
