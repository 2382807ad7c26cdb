"""Which of Slurm's daemons answer, from the fate of every command and not from ping alone."""

from datetime import timedelta

from msgspec.structs import replace

from hpcvitals.model import Service, Source
from hpcvitals.schedulers.interface import Draft
from hpcvitals.schedulers.slurm.daemons_text import CONTROLLER, DATABASE

_CORE = ("nodes", "jobs", "queues")


def _fact(draft: Draft, name: str) -> int | None:
    value = draft.facts.get(name, "")
    return int(value) if value.isdecimal() else None


def _pause(facts: dict[str, str]) -> str | None:
    options = facts.get("SchedulerParameters", "").lower().split(",")
    backfills = facts.get("SchedulerType") == "sched/backfill"
    if "sched_interval=-1" in options and ("bf_interval=-1" in options or not backfills):
        return "SchedulerParameters has sched_interval=-1" + (" and bf_interval=-1" if backfills else "")
    return None


def _with_figures(service: Service, draft: Draft) -> Service:
    cycle, pause = _fact(draft, "schedule_cycle_mean"), _pause(draft.facts)
    pending, running = _fact(draft, "jobs_pending"), _fact(draft, "jobs_running")
    return replace(
        service,
        scheduling=pause is None if draft.has("config") else None,
        paused_because=pause,
        mean_cycle=None if cycle is None else timedelta(microseconds=min(cycle, 10**15)),
        accounting_backlog=_fact(draft, "dbd_agent_queue_size"),
        job_count=None if pending is None or running is None else pending + running,
        job_limit=_fact(draft, "MaxJobCount"),
    )


def _controllers(draft: Draft) -> list[Service]:
    asked = [draft.sources[name] for name in _CORE if name in draft.sources]
    asked = [source for source in asked if source.status != "absent"]
    silent = [source for source in draft.sources.values() if source.silent_service == CONTROLLER]
    # A controller that is stuck on its locks still answers ping, which takes none. One slow listing,
    # on the other hand, is no outage.
    stuck = bool(silent) and all(source.silent_service == CONTROLLER for source in asked)
    problem = min(silent, key=lambda source: source.name not in _CORE).detail if silent else None
    services = draft.services
    if not services and (stuck or (draft.has("statistics") and "services" not in draft.sources)):
        services = [Service(name=CONTROLLER, role="controller", responding=True)]
    active = next((service for service in services if service.responding), None)

    def judged(service: Service) -> Service:
        if service is active and not (stuck and (asked or not draft.services)):
            return _with_figures(service, draft)
        if service is active or not service.responding:
            return replace(service, responding=False, problem=problem if service is active or not active else None)
        return service

    return list(map(judged, services))


def _database(draft: Draft, live: bool) -> list[Service]:
    source = draft.sources.get("accounting")
    has_none = draft.has("config") and "slurmdbd" not in draft.facts.get("AccountingStorageType", "")
    if source and source.status == "failed" and has_none and live:
        source = Source(name="accounting", status="absent", detail="the cluster keeps no accounting")
        draft.sources["accounting"] = source
    if not source or source.status == "absent" or not (live or source.silent_service):
        return []
    responding = True if source.status == "ok" else False if source.silent_service else None
    host = draft.facts.get("AccountingStorageHost")
    return [Service(name=DATABASE, role="accounting", host=host, responding=responding, problem=source.detail)]


def complete_services(draft: Draft, live: bool) -> None:
    controllers = _controllers(draft)
    down = [service.name for service in controllers if not service.responding]
    for name, source in draft.sources.items():
        if source.silent_service == CONTROLLER:
            draft.sources[name] = replace(source, silent_service=down[0] if down else None)
    database = _database(draft, live)
    pinged = draft.sources.get("services")
    if pinged and pinged.status == "failed" and not controllers:
        if not any(service.responding is False for service in database):
            return  # One verdict for the failed source says it all.
        controllers = [Service(name=CONTROLLER, role="controller", problem=pinged.detail)]
    draft.services = controllers + database
    if draft.services and not draft.has("services"):
        detail = None if down else "controllers were not pinged, so backups are not covered"
        draft.sources["services"] = Source(name="services", detail=detail)
