"""Reading the document that `survey` printed."""

import json
from typing import Any

import msgspec

from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.htcondor import daemons
from hpcvitals.schedulers.htcondor.ads import Ad, ad_of
from hpcvitals.schedulers.htcondor.document import MOST_HISTORY, SOURCES, Document, Part
from hpcvitals.schedulers.htcondor.jobs import read_jobs
from hpcvitals.schedulers.htcondor.machines import read_machines
from hpcvitals.schedulers.htcondor.shares import read_shares
from hpcvitals.schedulers.interface import Damaged, Reading

_MAIN = ("schedds", "jobs")  # The questions by which a collector and a schedd are judged to answer.


def _failed(part: Part, error: str, silent: set[str]) -> list[Reading]:
    service = daemons.schedd(part.daemon) if part.kind in ("jobs", "accounting") else daemons.collector(part.daemon)
    if part.kind in _MAIN:
        sources = ("jobs",) if part.kind == "jobs" else ("jobs", "statistics", "accounting")
        return [daemons.failure(source, service, error, part.asked) for source in sources]
    cause = service.name if service.name in silent else None
    if part.kind == "accounting" and "HISTORY undefined" in error:
        return [Reading("accounting", "absent", f"{part.daemon} keeps no history")]
    return [Reading(part.kind, "failed", f"{service.name}: {error}", cause)]


def _ads(part: Part) -> list[Ad]:
    origin = f"{part.daemon} ad"
    try:
        records = msgspec.json.decode(part.ads, type=list[dict[str, Any]])
    except (msgspec.MsgspecError, ValueError):  # It is stricter about strings and numbers than what wrote them.
        records = json.loads(bytes(part.ads).decode(errors="replace"))
        return [ad_of(record, origin, index) for index, record in enumerate(records)]
    return [Ad(record, origin, index) for index, record in enumerate(records)]  # Their names are in lower case.


def _answered(part: Part, clock: Clock) -> Reading:
    ads = _ads(part)
    if part.kind == "fairshare":
        return read_shares(ads)
    if part.kind == "nodes":
        reading = read_machines(ads, clock)
        reading.facts[daemons.NODES_AT + part.daemon] = "yes" if ads else ""
    elif part.kind == "schedds":
        reading = daemons.read_schedds(ads, clock)
        reading.facts |= {daemons.COLLECTORS_OF + service.name: part.daemon for service in reading.services}
        reading.services.insert(0, daemons.collector(part.daemon))
    else:
        reading = read_jobs(ads, part.kind, clock)
        if part.kind == "jobs":
            reading.services = [daemons.schedd(part.daemon)]
            reading.facts = {daemons.FLOCKS + part.daemon: "yes"} if part.flocks else {}
        elif len(ads) >= MOST_HISTORY:
            reading.detail = f"{part.daemon} gave only its last {MOST_HISTORY:,} jobs"
    return reading


def read_document(data: bytes, clock: Clock) -> list[Reading]:
    try:
        parts = msgspec.json.decode(data, type=Document).parts
        main = [r for p in parts if p.error and p.kind in _MAIN for r in _failed(p, p.error, set())]
        silent = {reading.silent_service for reading in main if reading.silent_service}
        readings = []
        for number, part in enumerate(parts):
            for reading in _failed(part, part.error, silent) if part.error else [_answered(part, clock)]:
                # Collectors that mirror each other may be a moment apart. A reading with a caveat speaks first.
                reading.trust = 1 + len(parts) - number + (len(parts) if reading.detail else 0)
                readings.append(reading)
    except (ValueError, TypeError, RecursionError, msgspec.MsgspecError) as error:
        raise Damaged("is cut off or damaged", *SOURCES) from error
    found = {reading.source for reading in readings}
    unasked = [source for source in ("jobs", "accounting") if source not in found]
    if any(part.excluded for part in parts):
        return readings + [Reading(source, "absent", "every schedd is excluded") for source in unasked]
    # A collector forgets a dead schedd, which must not pass for an empty queue.
    no_schedd = "the collectors list no schedd; if the pool has none, set hpcvitals_skip_sources=jobs,accounting"
    return readings + [Reading(source, "failed", no_schedd) for source in unasked]
