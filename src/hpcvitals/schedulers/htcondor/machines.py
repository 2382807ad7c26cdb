"""Machines, put together from the ads of their slots."""

import re
from collections import defaultdict
from collections.abc import Iterable

from hpcvitals.model import Node, NodeState
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.htcondor.ads import Ad, each
from hpcvitals.schedulers.htcondor.daemons import NODES_AT, hosts_in, version_of
from hpcvitals.schedulers.htcondor.jobs import MIB, POOL, job_id
from hpcvitals.schedulers.interface import Reading

# slot1_2@, and not the name of a startd with one slot, such as glidein_12_34@.
_SLOT_PREFIX = re.compile(r"^[^@\d]*[A-Za-z]\d+(?:_\d+)?@")


def _is(slot: Ad, kind: str) -> bool:
    return slot.text("slottype") == kind or slot.flag(f"{kind.lower()}slot")


def _claimed(slot: Ad) -> bool:
    return slot.text("state") in ("Claimed", "Preempting") and not _is(slot, "Partitionable")


def _sum(values: Iterable[float | None]) -> int | None:
    known = [value for value in values if value is not None]
    return round(sum(known)) if known else None


def _total(slots: list[Ad], resource: str) -> float | None:
    """Of one startd."""
    if (total := slots[0].number(f"total{resource}")) is not None:
        return total
    if "machineresources" in slots[0] and resource not in (slots[0].text("machineresources") or "").lower():
        return 0
    whole = [slot for slot in slots if not _is(slot, "Dynamic") and not slot.flag("backfillslot")]
    if whole and all(f"totalslot{resource}" in slot for slot in whole):
        return _sum(slot.number(f"totalslot{resource}") for slot in whole)
    return _sum(slot.number(resource) for slot in slots)


def _assigned(slots: list[Ad], resource: str) -> float | None:
    """Of one startd. What a partitionable slot has left is surer than its children's ads, which lag."""
    if "state" not in slots[0]:
        return slots[0].number(f"totalinuse{resource}")
    if not any(resource in slot for slot in slots):
        return 0 if _total(slots, resource) == 0 else None
    slots = [slot for slot in slots if not slot.flag("backfillslot")]
    parents = [slot for slot in slots if _is(slot, "Partitionable") and f"totalslot{resource}" in slot]
    carved = sum((slot.number(f"totalslot{resource}") or 0) - (slot.number(resource) or 0) for slot in parents)
    counted = {slot.whole("slotid") for slot in parents}
    others = [slot for slot in slots if not (_is(slot, "Dynamic") and slot.whole("slotid") in counted)]
    return carved + sum(s.number(resource) or 0 for s in others if _claimed(s) and s.text("activity") != "Suspended")


def _state(slots: list[Ad], busy: bool) -> tuple[NodeState, str | None, int | None]:
    """With its reason and since when."""
    if all(slot.flag("absent") for slot in slots):
        return "down", "absent from the collector", slots[0].whole("mycurrenttime")
    if all(slot.flag("offline") for slot in slots):
        return "off", None, None
    out: NodeState = "draining" if busy else "drained"
    parents = [slot for slot in slots if not _is(slot, "Dynamic")] or slots
    if all(slot.flag("draining") or slot.text("state") == "Drained" for slot in parents):
        reason = parents[0].text("drainreason")
        if not (reason or "").lower().startswith("defrag"):  # condor_defrag drains machines as a routine.
            return out, reason, parents[0].whole("lastdrainstarttime")
    elif all(slot.raw("start") is False for slot in parents):
        return out, "START is false", None
    return "up", None, None


def _node(name: str, slots: list[Ad], clock: Clock) -> Node:
    slots = sorted(slots, key=lambda slot: -(slot.whole("mycurrenttime") or 0))
    by_startd = defaultdict(list)
    for slot in slots:
        by_startd[_SLOT_PREFIX.sub("", slot.text("name") or "") if "state" in slot else slot.position].append(slot)
    startds, newest = list(by_startd.values()), slots[0]
    total = {key: _sum(_total(own, key) for own in startds) for key in ("cpus", "memory", "gpus")}
    used = {key: _sum(_assigned(own, key) for own in startds) for key in total}
    claimed = [slot for slot in slots if _claimed(slot)]
    state, reason, since = _state(slots, busy=bool(claimed or used["cpus"]))
    changes = [slot.whole(key) or 0 for slot in slots for key in ("enteredcurrentactivity", "numdynamicslotstime")]
    words = {f"{slot.text('state')}/{slot.text('activity') or '?'}" for slot in slots if slot.text("state")}
    held = [(job_id(job), slot.whole("cpus") or 0) for slot in claimed if (job := slot.text("globaljobid"))]
    by_job: dict[str, int] = defaultdict(int)
    for job, cpus in sorted(held):
        by_job[job] += cpus
    models = {slot.text("gpus_devicename") or slot.text("cudadevicename") for slot in slots}
    # A pilot on a corner of someone else's machine reports the whole machine's load.
    guest = (newest.number("detectedcpus") or 0) > 2 * (total["cpus"] or 0) > 0
    return Node(
        name=name,
        state=state,
        flags=tuple(sorted(words)),
        reason=reason,
        since=clock.past(since),
        reserved=state == "up" and all(slot.text("state") in ("Owner", "Drained") for slot in slots),
        cpus=total["cpus"],
        cpus_used=used["cpus"],
        cpus_by_job=tuple(by_job.items()),
        cpu_type=newest.text("microarch") or newest.text("arch"),
        load=None if guest else newest.number("totalloadavg"),
        memory=total["memory"] and total["memory"] * MIB,
        memory_assigned=used["memory"] and used["memory"] * MIB,
        gpus=total["gpus"],
        gpus_used=used["gpus"],
        gpu_types=tuple(sorted(filter(None, models))),
        queues=(POOL,),
        kernel=newest.text("utsnamerelease"),
        daemon_version=version_of(newest),
        last_busy=clock.past(max(changes)),
    )


def read_machines(ads: list[Ad], clock: Clock) -> Reading:
    """From slot ads, or from the one ad that each startd has for itself."""
    reading = Reading("nodes")

    def placed(ad: Ad) -> tuple[str, Ad]:
        if not (name := ad.text("machine") or (ad.text("name") or "").rpartition("@")[2]):
            raise ValueError("the ad names no machine")
        for key in ("mycurrenttime", "lastdrainstarttime", "enteredcurrentactivity", "numdynamicslotstime"):
            clock.past(ad.whole(key))
        return name, ad

    machines: dict[str, dict[str, Ad]] = defaultdict(dict)
    for name, ad in each(ads, placed, reading.unreadable):
        machines[name][ad.text("name") or ad.position] = ad
    reading.nodes = [_node(name, list(slots.values()), clock) for name, slots in machines.items()]
    for collectors in {ad.text("collector_host_string") for ad in ads}:
        reading.facts |= {NODES_AT + host: "yes" for host in hosts_in(collectors)}
    if ads and not any("state" in ad for ad in ads):
        reading.detail = "these ads give no states; save `condor_status -json`, without -startd"
        reading.trust = -1
    return reading
