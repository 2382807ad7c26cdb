"""Machines, put together from the ads of their slots."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from hpcvitals.model import Node, NodeState
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.htcondor.ads import Ad, each
from hpcvitals.schedulers.htcondor.attributes import SlotAd
from hpcvitals.schedulers.htcondor.daemons import NODES_AT, hosts_in, version_of
from hpcvitals.schedulers.htcondor.jobs import MIB, POOL, job_id
from hpcvitals.schedulers.interface import Reading

# slot1_2@, and not the name of a startd with one slot, such as glidein_12_34@.
_SLOT_PREFIX = re.compile(r"^[^@\d]*[A-Za-z]\d+(?:_\d+)?@")


class _Resource(NamedTuple):
    """A slot's amounts of one resource."""

    name: str
    left: Callable[[SlotAd], float | None]
    of_slot: Callable[[SlotAd], float | None]
    of_startd: Callable[[SlotAd], float | None]
    in_use: Callable[[SlotAd], float | None]


_RESOURCES = [
    _Resource(name, *(attrgetter(prefix + name) for prefix in ("", "totalslot", "total", "totalinuse")))
    for name in ("cpus", "memory", "gpus")
]


def _dynamic(slot: SlotAd) -> bool:
    return slot.slottype == "Dynamic" or bool(slot.dynamicslot)


def _partitionable(slot: SlotAd) -> bool:
    return slot.slottype == "Partitionable" or bool(slot.partitionableslot)


def _claimed(slot: SlotAd) -> bool:
    return slot.state in ("Claimed", "Preempting") and not _partitionable(slot)


def _sum(values: Iterable[float | None]) -> int | None:
    known = [value for value in values if value is not None]
    return round(sum(known)) if known else None


def _total(slots: list[SlotAd], resource: _Resource) -> float | None:
    """Of one startd."""
    if (total := resource.of_startd(slots[0])) is not None:
        return total
    if slots[0].machineresources is not None and resource.name not in slots[0].machineresources.lower():
        return 0
    whole = [resource.of_slot(slot) for slot in slots if not _dynamic(slot) and not slot.backfillslot]
    return _sum(whole if whole and None not in whole else map(resource.left, slots))


def _assigned(slots: list[SlotAd], resource: _Resource) -> float | None:
    """Of one startd. What a partitionable slot has left is surer than its children's ads, which lag."""
    if not slots[0].state:
        return resource.in_use(slots[0])
    if all(resource.left(slot) is None for slot in slots):
        return 0 if _total(slots, resource) == 0 else None
    slots = [slot for slot in slots if not slot.backfillslot]
    parents = [slot for slot in slots if resource.of_slot(slot) is not None and _partitionable(slot)]
    carved = sum((resource.of_slot(slot) or 0) - (resource.left(slot) or 0) for slot in parents)
    counted = {slot.slotid for slot in parents}
    others = [slot for slot in slots if not (slot.slotid in counted and _dynamic(slot))]
    return carved + sum(resource.left(slot) or 0 for slot in others if _claimed(slot) and slot.activity != "Suspended")


def _state(slots: list[SlotAd], busy: bool) -> tuple[NodeState, str | None, int | None]:
    """With its reason and since when."""
    if all(slot.absent for slot in slots):
        return "down", "absent from the collector", slots[0].mycurrenttime
    if all(slot.offline for slot in slots):
        return "off", None, None
    out: NodeState = "draining" if busy else "drained"
    parents = [slot for slot in slots if not _dynamic(slot)] or slots
    if all(slot.draining or slot.state == "Drained" for slot in parents):
        reason = parents[0].drainreason or None
        if not (reason or "").lower().startswith("defrag"):  # condor_defrag drains machines as a routine.
            return out, reason, parents[0].lastdrainstarttime
    elif all(slot.start is False for slot in parents):
        return out, "START is false", None
    return "up", None, None


def _node(name: str, slots: list[SlotAd], clock: Clock) -> Node:
    slots = sorted(slots, key=lambda slot: -(slot.mycurrenttime or 0))
    by_startd = defaultdict(list)
    for slot in slots:
        by_startd[_SLOT_PREFIX.sub("", slot.name or "") if slot.state else id(slot)].append(slot)
    startds, newest = list(by_startd.values()), slots[0]
    total = {r.name: _sum(_total(own, r) for own in startds) for r in _RESOURCES}
    used = {r.name: _sum(_assigned(own, r) for own in startds) for r in _RESOURCES}
    claimed = [slot for slot in slots if _claimed(slot)]
    state, reason, since = _state(slots, busy=bool(claimed or used["cpus"]))
    changes = [max(slot.enteredcurrentactivity or 0, slot.numdynamicslotstime or 0) for slot in slots]
    words = {f"{slot.state}/{slot.activity or '?'}" for slot in slots if slot.state}
    held = [(job_id(job), int(slot.cpus or 0)) for slot in claimed if (job := slot.globaljobid)]
    by_job: dict[str, int] = defaultdict(int)
    for job, cpus in sorted(held):
        by_job[job] += cpus
    models = {slot.gpus_devicename or slot.cudadevicename for slot in slots}
    # A pilot on a corner of someone else's machine reports the whole machine's load.
    guest = (newest.detectedcpus or 0) > 2 * (total["cpus"] or 0) > 0
    return Node(
        name=name,
        state=state,
        flags=tuple(sorted(words)),
        reason=reason,
        since=clock.past(since),
        reserved=state == "up" and all(slot.state in ("Owner", "Drained") for slot in slots),
        cpus=total["cpus"],
        cpus_used=used["cpus"],
        cpus_by_job=tuple(by_job.items()),
        cpu_type=newest.microarch or newest.arch or None,
        load=None if guest else newest.totalloadavg,
        memory=total["memory"] and total["memory"] * MIB,
        memory_assigned=used["memory"] and used["memory"] * MIB,
        gpus=total["gpus"],
        gpus_used=used["gpus"],
        gpu_types=tuple(sorted(filter(None, models))),
        queues=(POOL,),
        kernel=newest.utsnamerelease or None,
        daemon_version=version_of(newest.condorversion),
        last_busy=clock.past(max(changes)),
    )


@lru_cache
def _titled(*words: str | None) -> tuple[str | None, ...]:
    """ClassAds compare strings in any case."""
    return tuple(word and word.title() for word in words)


def read_machines(ads: list[Ad], clock: Clock) -> Reading:
    """From slot ads, or from the one ad that each startd has for itself."""
    reading = Reading("nodes")

    def placed(ad: Ad) -> tuple[str, SlotAd]:
        slot = ad.typed(SlotAd)
        if not (name := slot.machine or (slot.name or "").rpartition("@")[2]):
            raise ValueError("the ad names no machine")
        if slot.state and not slot.state.isalpha():
            raise ValueError(f"{slot.state[:60]} is not a slot's state")
        slot.state, slot.activity, slot.slottype = _titled(slot.state, slot.activity, slot.slottype)
        times = slot.mycurrenttime, slot.lastdrainstarttime, slot.enteredcurrentactivity, slot.numdynamicslotstime
        if known := [time for time in times if time]:
            clock.time(min(known))  # If either is no time, the ad is reported here.
            clock.past(max(known))
        return name, slot

    machines: dict[str, dict[object, SlotAd]] = defaultdict(dict)
    for name, slot in each(ads, placed, reading.unreadable):
        machines[name][slot.name or id(slot)] = slot
    reading.nodes = [_node(name, list(slots.values()), clock) for name, slots in machines.items()]
    for collectors in {slot.collector_host_string for slots in machines.values() for slot in slots.values()}:
        reading.facts |= {NODES_AT + host: "yes" for host in hosts_in(collectors)}
    if ads and not any(ad.kind == "nodes" or "state" in ad for ad in ads):
        reading.detail = "these ads give no states; save `condor_status -json`, without -startd"
        reading.trust = -1
    return reading
