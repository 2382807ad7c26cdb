"""Why a job waits. Grid Engine gives no one reason, so it is worked out from the request and the cell."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from functools import cache, cached_property

from msgspec.structs import replace

from hpcvitals.model import Job, Queue, Wait
from hpcvitals.schedulers.gridengine.nodes import takes_jobs
from hpcvitals.schedulers.gridengine.records import Details, Host, Request, Row
from hpcvitals.schedulers.gridengine.requests import host_memory_of, other_needs_of
from hpcvitals.text import duration, size

_LIMIT = re.compile("exceeds limit|max_aj_instances|user limit|task concurrency|maxujobs")
_FORBIDDEN = re.compile("no permission|project")
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class _Offer:
    """What the queue instances that a job names can give it."""

    queues: tuple[str, ...]
    usable: bool
    memory: int | None  # Of the largest host that has reported any.
    max_time: timedelta | None
    slots: int


class Waits:
    def __init__(self, hosts: dict[str, Host], queues: list[Queue], rows: list[Row], now: datetime) -> None:
        self._hosts, self._rows, self._now = hosts, rows, now
        self._queues = {queue.name: queue for queue in queues}
        self._needs = cache(self._needs_of)
        self._offers: dict[tuple[str, ...], _Offer] = {}
        self._consumables = {name for host in hosts.values() for name in host.consumables}
        self._by_short_name = defaultdict(list)
        for name in hosts:
            self._by_short_name[name.partition(".")[0]].append(name)

    @cached_property
    def _busy_users(self) -> set[str | None]:
        return {row.user for row in self._rows if row.places}

    @cached_property
    def _started_arrays(self) -> set[str]:
        return {row.number for row in self._rows if row.places and row.tasks}

    def _hosts_matching(self, pattern: str) -> list[str]:
        if not pattern or pattern.startswith("@"):  # A host group's members are not listed.
            return list(self._hosts)
        if _WILDCARD.search(pattern):
            return [name for name in self._hosts if fnmatchcase(name, pattern)]
        return [pattern] if pattern in self._hosts else self._by_short_name[pattern.partition(".")[0]]

    def _offer(self, patterns: tuple[str, ...]) -> _Offer:
        if patterns not in self._offers:
            pairs = [pattern.partition("@")[::2] for pattern in patterns]
            named = [(queue, self._hosts[name]) for queue, where in pairs for name in self._hosts_matching(where)]
            found = [(q, i, h) for queue, h in named for q, i in h.instances.items() if fnmatchcase(q, queue)]
            hosts = [host for *_, host in found] or [host for _, host in named]
            limits = [instance.max_time for _, instance, _ in found]
            queues = [q for q, *_ in found] or [queue for queue, _ in pairs if not _WILDCARD.search(queue)]
            self._offers[patterns] = _Offer(
                queues=tuple(dict.fromkeys(queues)),
                usable=not found or any(takes_jobs(instance) for _, instance, _ in found),
                memory=int(max((host.figures.get("mem_total", 0) for host in hosts), default=0)) or None,
                max_time=max(filter(None, limits)) if limits and all(limits) else None,
                slots=sum(instance.slots or 0 for _, instance, _ in found),
            )
        return self._offers[patterns]

    def _why(self, job: Job, row: Row, details: Details | None, request: Request, offer: _Offer) -> Wait:
        said = " ".join(details.messages) if details else ""
        if details and details.begins and details.begins > self._now:
            return "begin_time"
        if job.reservation:
            return "reservation"
        throttled = details and details.throttled
        if _LIMIT.search(said) or (throttled and row.number in self._started_arrays):
            return "limit"
        if not offer.usable:
            closed = all(name in self._queues and not self._queues[name].open for name in offer.queues)
            return "queue_closed" if closed else "nodes_unavailable"
        # Only the scheduler's messages would show a quota that is used up, or a queue's access list.
        unseen = not said and (job.user in self._busy_users or (not request.queues and len(offer.queues) > 1))
        return "other" if unseen or _FORBIDDEN.search(said) else "turn"

    def _needs_of(
        self, request: Request, time: timedelta | None
    ) -> tuple[_Offer, tuple[str, ...], int | None, str | None]:
        """With the offer: the queues that would take it, the memory that a host must have, and its other needs."""
        offer = self._offer(request.queues or ("*",))
        limits = {name: queue.max_time for name in offer.queues if (queue := self._queues.get(name))}
        too_short = {name for name, limit in limits.items() if limit and time and time > limit}
        queues = tuple(name for name in offer.queues if name not in too_short) or offer.queues
        return offer, queues, host_memory_of(request, self._consumables), other_needs_of(request)

    def explain(self, job: Job, row: Row, details: Details | None, request: Request) -> Job:
        offer, queues, memory, other_needs = self._needs(request, job.time_limit)
        job = replace(job, queues=queues, memory_per_node=memory, other_needs=other_needs)
        if job.state != "pending":
            return job
        if memory and offer.memory and memory > offer.memory:
            obstacle = f"it needs {size(memory)} on a node, and the most is {size(offer.memory)}"
            return replace(job, wait="never", reason="more memory than any host has", obstacle=obstacle)
        if job.time_limit and offer.max_time and job.time_limit > offer.max_time:
            obstacle = f"it asks for {duration(job.time_limit)}, and its queues allow {duration(offer.max_time)}"
            return replace(job, wait="never", reason="more time than any queue allows", obstacle=obstacle)
        if details and details.slots and 0 < offer.slots < details.slots:
            obstacle = f"it needs {details.slots} slots, and its queues have {offer.slots}"
            return replace(job, wait="never", reason="more slots than its queues have", obstacle=obstacle)
        if request.waits_for and "h" in row.state:
            return replace(job, wait="dependency", reason=f"waits for job {', '.join(request.waits_for)}")
        wait = self._why(job, row, details, request, offer)
        reason = details.messages[0] if details and details.messages else None
        if wait in ("queue_closed", "nodes_unavailable"):
            reason = f"no instance of {', '.join(request.queues) or 'any queue'} takes jobs"
        eligible = max(filter(None, (job.submitted, details.begins if details else None)), default=None)
        return replace(job, wait=wait, reason=reason, eligible=None if wait == "begin_time" else eligible)
