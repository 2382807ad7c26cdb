"""Which daemons answer, from the fate of every command."""

from msgspec.structs import replace

from hpcvitals.model import Service, Source
from hpcvitals.schedulers.interface import Draft, Reading
from hpcvitals.schedulers.pbs_family import values
from hpcvitals.schedulers.torque.failures import AUTHORISER, FROM_SCHEDULER, SCHEDULER, SERVER

_LISTS = ("nodes", "jobs", "queues")


def _silence(readings: list[Reading], service: str) -> str | None:
    return next((reading.detail for reading in readings if reading.silent_service == service), None)


def _server(draft: Draft, live: bool, has_scheduler: bool) -> list[Service]:
    lists = [reading for reading in draft.readings if reading.source in _LISTS]
    answered = any(reading.status == "ok" for reading in lists)
    host = draft.facts.get("server")
    if not answered:  # One slow listing is no outage.
        for name in (AUTHORISER, SERVER):
            if problem := _silence(lists or draft.readings, name):
                return [Service(name=name, role="controller", host=host, responding=False, problem=problem)]
    if not host and not (live and answered):
        return []
    # The switch only stops the server's calls to pbs_sched. Maui and Moab poll regardless.
    scheduling = None if has_scheduler else values.flag(draft.facts.get("scheduling"))
    jobs = draft.facts.get("total_jobs", "")
    server = Service(
        name=SERVER,
        role="controller",
        host=host,
        responding=True,
        scheduling=scheduling,
        paused_because="the server has scheduling = False" if scheduling is False else None,
        job_count=int(jobs) if jobs.isdecimal() else None,
    )
    return [server]


def _scheduler(draft: Draft, live: bool) -> list[Service]:
    asked = [reading for reading in draft.readings if reading.source in FROM_SCHEDULER]
    if any(reading.status == "ok" for reading in asked):
        return [Service(name=SCHEDULER, role="scheduler", responding=True)] if live else []
    problem = _silence(asked, SCHEDULER)
    return [Service(name=SCHEDULER, role="scheduler", responding=False, problem=problem)] if problem else []


def complete_services(draft: Draft, live: bool) -> None:
    scheduler = _scheduler(draft, live)
    has_scheduler = bool(scheduler) or "maui.cfg" in draft.facts or any(map(draft.has, FROM_SCHEDULER))
    server = _server(draft, live, has_scheduler)
    failed = [r.detail for r in draft.readings if r.source in _LISTS and r.status == "failed"]
    if scheduler and failed and not server:
        server = [Service(name=SERVER, role="controller", problem=failed[0])]
    draft.services = server + scheduler
    down = {service.name for service in draft.services if service.responding is False}
    for name, source in draft.sources.items():
        if source.silent_service and source.silent_service not in down:
            draft.sources[name] = replace(source, silent_service=None)
    if "services" in draft.sources:  # The site leaves it out.
        draft.services = []
    elif draft.services:
        draft.sources["services"] = Source(name="services")
    elif failed:
        draft.sources["services"] = Source(name="services", status="failed", detail=failed[0])
