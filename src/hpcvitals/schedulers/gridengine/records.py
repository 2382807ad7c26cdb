"""What each output says of hosts and jobs. No one output is whole, so these are merged before the model is built."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from hpcvitals.schedulers.gridengine.values import number, size
from hpcvitals.schedulers.interface import Reading

Place = tuple[str, str]  # A queue instance: its queue and its host.

_COUNTS = ("num_proc", "m_core", "m_thread", "m_gpu", "load_avg", "np_load_avg")
_SIZES = ("mem_total", "mem_used", "swap_total")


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
    def used(self) -> int | None:
        counts = [instance.used for instance in self.instances.values() if instance.used is not None]
        return sum(counts) if counts else None


@dataclass(slots=True)
class Request:
    resources: dict[str, str] = field(default_factory=dict)
    queues: list[str] = field(default_factory=list)
    parallel: str | None = None
    waits_for: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Row:
    """A job, one started task of an array, or an array's waiting tasks."""

    number: str
    tasks: str | None
    state: str
    name: str | None = None
    user: str | None = None
    project: str | None = None
    slots: int | None = None
    places: dict[Place, int] = field(default_factory=dict)
    master_only: bool = False  # All its slots are shown where its master runs.
    submitted: datetime | None = None
    started: datetime | None = None
    cpu_time: timedelta | None = None
    request: Request | None = None

    @property
    def id(self) -> str:
        return f"{self.number}.{self.tasks}" if self.tasks else self.number


@dataclass(slots=True)
class Task:
    status: int = 0
    started: datetime | None = None
    usage: dict[str, float] = field(default_factory=dict)
    message: str | None = None


@dataclass(slots=True)
class Details:
    """One job in qstat -j."""

    fields: dict[str, str] = field(default_factory=dict)
    request: Request = field(default_factory=Request)
    consumable: dict[str, str] = field(default_factory=dict)  # "1" for each slot, "2" for each job.
    tasks: dict[str, Task] = field(default_factory=dict)
    slots: int | None = None
    submitted: datetime | None = None
    begins: datetime | None = None
    messages: list[str] = field(default_factory=list)  # The scheduler's, if schedd_job_info is on.


@dataclass
class Listing(Reading):
    hosts: dict[str, Host] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    details: dict[str, Details] = field(default_factory=dict)
    held: set[str] | None = None  # Job numbers, in an answer about one kind of hold.
    epochs: bool = False  # Its times are right whatever the zone.


@contextmanager
def one_record(reading: Reading, line: object) -> Iterator[None]:
    """A record that cannot be read is reported, and costs no other."""
    try:
        yield
    except ValueError as error:
        reading.unreadable.append(f"line {line}: {error}")


def place_of(name: str | None) -> Place:
    queue, _, host = (name or "").strip().partition("@")
    if not (queue and host):
        raise ValueError("it names no queue instance")
    return queue, host
