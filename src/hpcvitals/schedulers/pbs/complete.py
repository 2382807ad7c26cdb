"""What takes more than one output to work out."""

from msgspec.structs import replace

from hpcvitals.capture.recording import Recording
from hpcvitals.model import Service, Source
from hpcvitals.schedulers.interface import Draft
from hpcvitals.schedulers.pbs import placement
from hpcvitals.schedulers.pbs.failures import REFUSED
from hpcvitals.schedulers.pbs.reading import SERVER, PbsReading
from hpcvitals.schedulers.pbs_family import history, outages, values

_CORE = ("services", "nodes", "jobs", "queues")
_LIMITED = "query_other_jobs is off, so only a manager or operator sees others' jobs"


def _nodes_run_jobs(draft: Draft) -> bool:
    lists = (r for r in draft.readings if isinstance(r, PbsReading) and r.source == "nodes")
    named = any(said.get("jobs") for reading in lists for said in reading.attributes.values())
    return named or any("job-busy" in node.flags for node in draft.nodes)


def _judge_job_list(draft: Draft, recording: Recording) -> None:
    """An empty or short list may be a failure, or all that this user may see."""
    if not draft.has("jobs"):
        return
    source = draft.sources["jobs"]
    readings = [reading for reading in draft.readings if reading.source == "jobs" and reading.status == "ok"]
    limited = recording.user != "root" and values.flag(draft.facts.get("query_other_jobs")) is False
    refusal = next((reading for reading in draft.readings if reading.silent_service), None)
    if all(isinstance(reading, PbsReading) and reading.doubtful for reading in readings):
        errors = (r for r in draft.readings if r.status == "failed" and (r.source == "jobs" or r.silent_service))
        if error := next(errors, None):
            source = Source(name="jobs", status="failed", detail=error.detail, silent_service=error.silent_service)
        elif limited:
            source = replace(source, detail=_LIMITED)
        elif _nodes_run_jobs(draft):
            source = Source(name="jobs", status="failed", detail="the job list is empty, yet nodes are running jobs")
        elif not any(map(draft.has, ("services", "nodes", "queues"))):
            # Alone it leaves nothing to judge. Beside a log, which needs no server, it would pass as healthy.
            beside = any(map(draft.has, ("accounting", "fairshare")))
            detail = "it is empty, which is also what qstat prints when the server is down"
            source = replace(source, status="failed" if beside else "ok", detail=detail)
    elif refusal and not any(r.jobs for r in readings) and not any(map(draft.has, ("services", "nodes", "queues"))):
        # A wrapper can lose both the message and the exit code.
        source = Source(name="jobs", status="failed", detail=refusal.detail, silent_service=SERVER)
    elif limited:
        source = replace(source, detail=_LIMITED)
    draft.sources["jobs"] = source


def _judge_server(draft: Draft) -> None:
    silent = [source for source in draft.sources.values() if source.silent_service == SERVER]
    refused = [source for source in silent if source.status == "failed" and REFUSED.search(source.detail or "")]
    # One slow listing is no outage.
    if silent and not draft.has("services") and (refused or not any(map(draft.has, _CORE))):
        problem = (refused or silent)[0].detail
        draft.services = [Service(name=SERVER, role="controller", responding=False, problem=problem)]
        draft.sources["services"] = Source(name="services")
        for name in ("nodes", "jobs", "queues"):
            draft.sources.setdefault(name, Source(name=name, status="failed", detail=problem, silent_service=SERVER))
        return
    for source in silent:
        draft.sources[source.name] = replace(source, silent_service=None)


def _prefer_vnodes(draft: Draft) -> None:
    lists = [r for r in draft.readings if isinstance(r, PbsReading) and r.source == "nodes" and not r.summed]
    if lists:
        vnodes = [node for reading in lists for node in reading.nodes]
        hosts = {node.host for node in vnodes} - {node.name for node in vnodes}
        draft.nodes = [node for node in draft.nodes if node.name not in hosts]


def _note_hidden_comments(draft: Draft) -> None:
    lists = [reading for reading in draft.readings if reading.source == "nodes" and reading.status == "ok"]
    if lists and isinstance(lists[0], PbsReading) and lists[0].nodes and not lists[0].attributes:  # The table.
        reasons = {node.name: node.reason for reading in lists[1:] for node in reading.nodes}  # From pbsnodes -l.
        draft.nodes = [replace(node, reason=reasons.get(node.name)) for node in draft.nodes]
        draft.sources["nodes"] = replace(draft.sources["nodes"], hides_reasons=not any(reasons.values()))


def _time_stranded_jobs(draft: Draft) -> None:
    """The used walltime freezes when a job's node goes down."""
    down = {node.name for node in draft.nodes if node.state == "down"}
    draft.jobs = [
        replace(job, elapsed=draft.now - job.started)
        if job.state == "running" and job.started and job.started < draft.now and down.intersection(job.nodes[:1])
        else job
        for job in draft.jobs
    ]


def complete(draft: Draft, recording: Recording) -> None:
    draft.name = draft.facts.get("pbs_server", "").partition(".")[0] or None
    draft.version = draft.facts.get("pbs_version")
    history.take_last_attempts(draft)
    history.mark_default_limits(draft)
    _prefer_vnodes(draft)
    placement.fill_queues(draft)
    placement.mark_maintenance(draft)
    placement.fill_jobs_on_nodes(draft)
    placement.mark_whole_nodes(draft)
    placement.spread_over_vnodes(draft)
    _time_stranded_jobs(draft)
    _judge_job_list(draft, recording)
    _judge_server(draft)
    outages.note_missing_nodes(draft)
    _note_hidden_comments(draft)
    draft.sources.setdefault("statistics", Source(name="statistics", status="absent", detail="PBS reports none"))
    if draft.has("jobs"):  # A PBS job cannot exclude nodes, so none are missed.
        draft.sources.setdefault("exclusions", Source(name="exclusions"))
