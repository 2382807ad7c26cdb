"""What each output says of hosts and jobs. No one output is whole, so these are merged before the model is built."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

import msgspec

from hpcvitals.schedulers.gridengine.values import number, size
from hpcvitals.schedulers.interface import Reading

Place = tuple[str, str]  # A queue instance: its queue and its host. Either is empty where a table has cut it.

_COUNTS = ("num_proc", "m_core", "m_thread", "m_gpu", "load_avg", "np_load_avg")
_SIZES = ("mem_total", "mem_used", "swap_total")


def is_noted(name: str, dominance: str) -> bool:
    """Whether `Host.note` may have a use for it."""
    return name in _COUNTS or name in _SIZES or dominance.endswith("c")


@dataclass(slots=True)
class Instance:
    """One queue on one host."""

    slots: int | None
    used: int | None
    state: str
    reserved: int | None = None
    max_time: timedelta | None = None
    messages: tuple[str, ...] = ()


@dataclass(slots=True)
class Host:
    figures: dict[str, float] = field(default_factory=dict)
    instances: dict[str, Instance] = field(default_factory=dict)
    consumables: set[str] = field(default_factory=set)
    arch: str | None = None
    silent: bool | None = None  # qhost shows no load for it.
    slots_left: int | None = None  # Of the host's own limit. Below zero where that is exceeded.
    slot_limit: int | None = None

    def note(self, name: str, text: str | None, dominance: str = "hl") -> None:
        """`dominance` is the level (global, host, queue), then the kind (load, fixed, consumable)."""
        if dominance.endswith("c"):
            self.consumables.add(name)
            if name == "slots" and dominance == "hc" and (left := number(text)) is not None:
                self.slots_left = int(left)
        elif dominance.startswith("h"):
            value = number(text) if name in _COUNTS else size(text) if name in _SIZES else None
            if value is not None:
                self.figures[name] = value

    @property
    def has_load(self) -> bool:
        return "load_avg" in self.figures or "np_load_avg" in self.figures

    @property
    def used(self) -> int | None:
        counts = [instance.used for instance in self.instances.values() if instance.used is not None]
        return sum(counts) if counts else None


class Request(NamedTuple):
    """Many jobs make the same one, so what follows from it is worked out once."""

    resources: tuple[tuple[str, str], ...] = ()
    queues: tuple[str, ...] = ()
    parallel: str | None = None
    waits_for: tuple[str, ...] = ()
    counting: tuple[tuple[str, str], ...] = ()  # How a resource is consumed: "0" not, "1" by slot, "2" by job.


class Row(msgspec.Struct, gc=False):
    """A job, one started task of an array, or an array's waiting tasks."""

    number: str
    tasks: str | None
    state: str
    name: str | None = None
    user: str | None = None
    project: str | None = None
    slots: int | None = None
    places: dict[Place, int] = {}
    master_only: bool = False  # All its slots are shown where its master runs.
    submitted: datetime | None = None
    started: datetime | None = None
    cpu_time: timedelta | None = None
    request: Request | None = None

    @property
    def id(self) -> str:
        return f"{self.number}.{self.tasks}" if self.tasks else self.number

    @property
    def waiting(self) -> bool:
        return "q" in self.state or "w" in self.state


class Task(msgspec.Struct, gc=False):
    status: int = 0
    started: datetime | None = None
    usage: dict[str, float] = {}
    has_parts: bool = False  # The usage includes that of parallel tasks on other hosts.
    message: str | None = None


class Details(msgspec.Struct, gc=False):
    """One job in qstat -j."""

    name: str | None = None
    user: str | None = None
    group: str | None = None
    project: str | None = None
    reservation: str | None = None
    array: bool = False
    throttled: bool = False  # Only so many of its tasks may run at once.
    interactive: bool = False
    request: Request = Request()
    tasks: dict[str, Task] = {}
    slots: int | None = None
    submitted: datetime | None = None
    begins: datetime | None = None
    messages: tuple[str, ...] = ()  # The scheduler's, if schedd_job_info is on.


@dataclass
class Listing(Reading):
    hosts: dict[str, Host] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    details: dict[str, Details] = field(default_factory=dict)
    requests: dict[str, Request] = field(default_factory=dict)  # Those of ended jobs, by id.
    held: set[str] | None = None  # Job numbers, in an answer about one kind of hold.
    one_users: bool = False  # It may have only the jobs of whoever ran the command.
    epochs: bool = False  # Its times are right whatever the zone.


@contextmanager
def one_record(reading: Reading, line: object) -> Iterator[None]:
    """A record that cannot be read is reported, and costs no other."""
    try:
        yield
    except ValueError as error:
        reading.unreadable.append(f"line {line}: {error}")


@lru_cache(maxsize=4096)
def place_of(name: str | None) -> Place:
    queue, _, host = (name or "").strip().partition("@")
    if not (queue and host):
        raise ValueError("it names no queue instance")
    return queue, host
