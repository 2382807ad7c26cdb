"""From all of a cell's listings to the model."""

from datetime import timedelta

from msgspec.structs import replace

from hpcvitals.capture.recording import Recording
from hpcvitals.model import Job, Service, Source
from hpcvitals.schedulers.gridengine.formats import QMASTER
from hpcvitals.schedulers.gridengine.jobs import Holder, build_job, rows_from
from hpcvitals.schedulers.gridengine.merge import full_names, merge_hosts, merge_rows
from hpcvitals.schedulers.gridengine.nodes import build_nodes, build_queues
from hpcvitals.schedulers.gridengine.qhost import ONLY_STARTED
from hpcvitals.schedulers.gridengine.questions import ACCOUNTING_LINES, HOLDS
from hpcvitals.schedulers.gridengine.records import Listing
from hpcvitals.schedulers.gridengine.waits import Waits
from hpcvitals.schedulers.interface import Draft

_ONLY_DETAILS = "qstat -j leaves out an array's waiting tasks, and without schedd_job_info, holds and error states"


def _complete_services(draft: Draft, live: bool) -> None:
    asked = [reading for reading in draft.readings if reading.source != "accounting"]
    silent = [reading for reading in asked if reading.silent_service]
    answered = any(reading.status == "ok" for reading in asked if reading.source != "config")
    if silent and not answered:
        service = Service(name=QMASTER, role="controller", responding=False, problem=silent[0].detail)
    else:  # One slow listing is no outage.
        draft.sources.update({name: replace(source, silent_service=None) for name, source in draft.sources.items()})
        if not answered:
            if failed := next((reading for reading in asked if reading.status == "failed"), None):
                draft.sources.setdefault("services", Source(name="services", status="failed", detail=failed.detail))
            return
        if not (live or draft.has("config")):
            return
        scheduling = draft.facts["scheduler"] == "registered" if "scheduler" in draft.facts else None
        pause = "no scheduler is registered with it; qconf -at scheduler starts one" if scheduling is False else None
        service = Service(name=QMASTER, role="controller", responding=True, scheduling=scheduling, paused_because=pause)
    draft.services = [service]
    draft.sources.setdefault("services", Source(name="services"))


def _history(draft: Draft, full: dict[str, str], live: bool) -> list[Job]:
    jobs = [replace(job, nodes=tuple(full.get(name, name) for name in job.nodes)) for job in draft.jobs]
    if not live:
        return jobs
    since, recent, latest = draft.now - timedelta(days=1), [], None
    for job in jobs:
        # A failed start has no end. The file is in order of time, so its neighbours date it.
        latest = job.ended or max(filter(None, (latest, job.submitted)), default=None)
        if latest is None or latest >= since:
            recent.append(job)
    if int(draft.facts.get("accounting_lines", 0)) >= ACCOUNTING_LINES and len(recent) == len(jobs):
        detail = f"the last {ACCOUNTING_LINES:,} records cover less than a day"
        draft.sources["accounting"] = replace(draft.sources["accounting"], detail=detail)
    return recent


def _holders(listings: list[Listing]) -> tuple[dict[str, Holder], Holder | None]:
    """Who holds which job, and who holds any other."""
    answers = {listing.facts["holds"]: listing.held for listing in listings if listing.held is not None}
    holders: dict[str, Holder] = {}
    for name, numbers in answers.items():
        holder: Holder = "system" if name == "system_holds" else "admin"
        holders |= dict.fromkeys(numbers, holder)
    return holders, "owner" if answers.keys() == HOLDS.keys() else None


def complete(draft: Draft, recording: Recording) -> None:
    live = recording.taken_at is not None and any(output.source for output in recording.outputs)
    listings = [reading for reading in draft.readings if isinstance(reading, Listing)]
    full = full_names(listings)
    hosts, rows = merge_hosts(listings, full), merge_rows(listings, full)
    details = {number: job for listing in reversed(listings) for number, job in listing.details.items()}
    if details and "jobs" not in draft.sources:
        rows = list(rows_from(details))
        draft.sources["jobs"] = replace(draft.sources["job_details"], name="jobs", detail=_ONLY_DETAILS)
    elif details and draft.has("jobs") and draft.sources["jobs"].detail == ONLY_STARTED:
        started = {row.number for row in rows}
        rows += [row for row in rows_from(details) if "q" in row.state and row.number not in started]
        draft.sources["jobs"] = replace(draft.sources["jobs"], detail=_ONLY_DETAILS)
    queues = build_queues(hosts)
    draft.nodes = build_nodes(hosts, rows, queues)
    draft.queues = queues if draft.has("queues") else []

    history = {job.id: job for job in _history(draft, full, live)}
    holders, others = _holders(listings)
    waits = Waits(hosts, queues, rows, draft.now)
    draft.jobs = []
    for row in rows:
        # A job that failed to start, or was rescheduled, has a record and has not ended.
        earlier, own = history.pop(row.id, None), details.get(row.number)
        restarts = (earlier.restarts or 0) + 1 if earlier else 0 if draft.has("accounting") else None
        job = build_job(row, own, holders.get(row.number, others), hosts, restarts, draft.now)
        if job.cpus_per_node and (request := own.request if own else row.request):
            job = waits.explain(job, row, own, request)
        draft.jobs.append(job)
    waiting = {job.array_id for job in draft.jobs if job.array_id and not job.nodes}
    draft.jobs += [job for job in history.values() if job.outcome != "start_failed" or job.array_id not in waiting]
    _complete_services(draft, live)
