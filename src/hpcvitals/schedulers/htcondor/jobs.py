"""Job ads, from a queue or from the history."""

import math
import re
from datetime import timedelta
from typing import Any, Literal

from hpcvitals.model import Job, JobState, Outcome
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.htcondor.ads import Ad, each
from hpcvitals.schedulers.htcondor.expressions import NO_BINDINGS, is_expression, library, names_in
from hpcvitals.schedulers.interface import Reading

POOL = "pool"
KIB, MIB = 1 << 10, 1 << 20
RUNNING, REMOVED, COMPLETED, HELD = 2, 3, 4, 5

STATES: dict[int | None, tuple[JobState, str]] = {
    1: ("pending", "Idle"),
    2: ("running", "Running"),
    REMOVED: ("ended", "Removed"),
    COMPLETED: ("ended", "Completed"),
    5: ("held", "Held"),
    6: ("exiting", "TransferringOutput"),
    7: ("suspended", "Suspended"),
}
_OFF_THE_POOL = (7, 9, 12)  # The scheduler, grid and local universes take no slot.
_DEFAULT_MEMORY = 128 * MIB  # Of newer releases. Older ones ask for what the job has used so far.
_STOPPED_FOR: dict[int | None, Outcome] = {34: "out_of_memory", 46: "timeout", 47: "timeout"}  # By hold code.
_BY_REQUEST, _SUBMITTED_ON_HOLD, _SPOOLING = 1, 15, 16
# All that condor_submit itself puts into Requirements.
_USUAL_REQUIREMENTS = names_in(
    "TARGET MY Arch OpSys Disk RequestDisk Memory RequestMemory Cpus RequestCpus GPUs RequestGPUs "
    "FileSystemDomain HasFileTransfer true"
)


def job_id(global_id: str) -> str:
    """Without the time of submission."""
    return re.sub(r"(#\d+\.\d+)#\d+$", r"\1", global_id)


def _identity(ad: Ad) -> str:
    if global_id := ad.text("globaljobid"):
        return job_id(global_id)
    cluster, process = ad.whole("clusterid"), ad.whole("procid")
    if cluster is None or process is None:
        raise ValueError("the ad has no job id")
    return f"{cluster}.{process}"


def _amount(ad: Ad, name: str, unit: int = 1) -> int | None:
    value = ad.number(name)
    return None if value is None or value < 0 else math.ceil(value * unit)


def _span(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(seconds=min(max(seconds, 0), 1e12))


def _holder(ad: Ad, owner: str | None) -> Literal["owner", "admin", "system"]:
    code = ad.whole("holdreasoncode")
    if by := re.search(r"\(by user ([^@)\s]+)[^)]*\)$", ad.text("holdreason") or ""):
        return "owner" if owner in (by[1], None) else "admin"
    return "owner" if code in (_BY_REQUEST, _SUBMITTED_ON_HOLD, _SPOOLING) else "system"


def _other_needs(ad: Ad) -> str | None:
    if limits := ad.text("concurrencylimits"):
        return f"concurrency limits {limits}"
    own = "requirements" in ad and not names_in(ad.source("requirements")) <= _USUAL_REQUIREMENTS
    return "its own requirements" if own or ad.raw("requiregpus") is not None else None


def _wait(ad: Ad, clock: Clock) -> dict[str, Any]:
    eligible = clock.time(ad.whole("enteredcurrentstatus") or ad.whole("qdate"))
    deferred = (ad.whole("deferraltime") or 0) > (ad.whole("servertime") or 0)
    return {
        "wait": "begin_time" if deferred else "turn",
        "eligible": None if deferred else eligible,
        "other_needs": _other_needs(ad),
    }


def _run(ad: Ad, state: JobState, clock: Clock) -> dict[str, Any]:
    """The job's latest run."""
    start, over = ad.whole("jobcurrentstartdate"), state == "ended"
    hosts = ad.text("remotehosts") or ad.text("remotehost") or (ad.text("lastremotehost") if over else None) or ""
    suspended = ad.number("cumulativesuspensiontime") or 0
    if over:
        end = ad.whole("completiondate") or ad.whole("enteredcurrentstatus")
    else:
        end = (ad.whole("lastsuspensiontime") if state == "suspended" else None) or ad.whole("servertime")
    wall = ad.number("lastremotewallclocktime") if over else None
    if wall is None and start and end:
        # A job that was removed while it waited or was held had stopped running at some unknown time before.
        stopped_earlier = ad.whole("jobstatus") == REMOVED and ad.whole("lastjobstatus") != RUNNING
        only_run = ad.number("remotewallclocktime") if ad.whole("numjobstarts") == 1 else None
        wall = only_run if stopped_earlier else end - start
    memory = _amount(ad, "residentsetsize_raw", KIB) or _amount(ad, "memoryusage", MIB) or None
    # These are of the latest run, as the wall time is. They stay zero until the starter has measured the job.
    cpu = (ad.number("remoteusercpu") or 0) + (ad.number("remotesyscpu") or 0)
    measured = start and "remoteusercpu" in ad and (cpu or memory) and ad.whole("jobuniverse") not in _OFF_THE_POOL
    spread = (ad.whole("minhosts") or 1) > 1
    return {
        "nodes": tuple(dict.fromkeys(slot.rpartition("@")[2].strip() for slot in hosts.split(",") if slot)),
        "started": clock.past(start),
        "ended": clock.past(end if over else ad.whole("enteredcurrentstatus") if state == "exiting" else None),
        "elapsed": _span(None if wall is None else wall - suspended),
        "time_suspended": _span(suspended),
        "cpu_time": _span(cpu) if measured else None,
        "cpu_time_partial": spread,
        "memory_used": memory,
        "memory_used_total": None if spread else memory,
        "virtual_memory_used": (_amount(ad, "imagesize_raw", KIB) or None) if memory else None,
    }


def _was_preempted(ad: Ad, starts: int) -> bool:
    """Whether the pool, and not the job's own exits, holds and errors, accounts for most of its starts."""
    own = sum(ad.whole(name) or 0 for name in ("numjobcompletions", "numholds", "numshadowexceptions"))
    vacated = bool(ad.whole("numvacates") or ad.whole("lastvacatetime"))
    return ad.flag("niceuser") or (vacated and 2 * own < starts)


def _outcome(ad: Ad, status: int | None) -> dict[str, Any]:
    if status == REMOVED:
        code = ad.whole("lastholdreasoncode") or ad.whole("holdreasoncode")
        held = _STOPPED_FOR.get(code) if ad.whole("lastjobstatus") == HELD else None
        return {"outcome": held or "cancelled", "reason": ad.text("removereason")}
    if ad.flag("exitbysignal"):
        return {"outcome": "failed", "signal": ad.whole("exitsignal")}
    code = ad.whole("exitcode")
    return {"outcome": "unknown" if code is None else "failed" if code else "completed", "exit_code": code}


def _job(ad: Ad, clock: Clock) -> Job:
    identity, status = _identity(ad), ad.whole("jobstatus")
    if status not in STATES:
        raise ValueError(f"job {identity} has no known JobStatus")
    state, word = STATES[status]
    owner = ad.text("owner") or (ad.text("user") or "").partition("@")[0] or None
    clock.past(ad.whole("servertime") or ad.whole("enteredcurrentstatus"))
    if state == "pending":
        details = _wait(ad, clock)
    elif state == "held":
        code = ad.whole("holdreasoncode")
        reason = ad.text("holdreason") or (None if code is None else f"hold code {code}")
        details = {"held_by": _holder(ad, owner), "reason": reason}
    else:
        details = _run(ad, state, clock) | (_outcome(ad, status) if state == "ended" else {})
    cpus, memory = _amount(ad, "requestcpus"), _amount(ad, "requestmemory", MIB)
    if memory == _DEFAULT_MEMORY and (details.get("memory_used") or 0) > memory:
        memory = max(memory, _amount(ad, "memoryprovisioned", MIB) or 0)  # It named no amount, and may use its slot's.
    gpus = 0 if ad.raw("requestgpus") is None else _amount(ad, "requestgpus")
    universe, starts = ad.whole("jobuniverse"), ad.whole("numjobstarts")
    elsewhere = state == "pending" and (universe in _OFF_THE_POOL or ad.text("flockto"))
    return Job(
        id=identity,
        state=state,
        flags=(word,),
        name=ad.text("jobbatchname") or (ad.text("cmd") or "").rpartition("/")[2] or None,
        user=owner,
        group=ad.text("acctgroup"),
        account=ad.text("projectname"),
        submit_host=identity.rpartition("#")[0] or None,
        universe=universe,
        queues=() if elsewhere else (POOL,),
        cpus=cpus,
        memory=memory,
        gpus=gpus,
        disk=_amount(ad, "requestdisk", KIB),
        node_count=1 if (ad.whole("minhosts") or 1) == 1 else None,  # Several slots may share a machine.
        cpus_per_node=cpus,
        memory_per_node=memory,
        gpus_per_node=gpus,
        interactive=ad.flag("interactivejob"),
        preemptible=_was_preempted(ad, starts or 0),
        holds=ad.text("holdreason") or ad.text("lastholdreason"),
        submitted=clock.past(ad.whole("qdate")),
        queued=clock.past(ad.whole("qdate")),
        time_limit=_span(ad.number("allowedjobduration") or None),
        restarts=None if starts is None else max(starts - 1, 0),
        **details,
    )


def read_jobs(ads: list[Ad], source: str, clock: Clock) -> Reading:
    reading, seen = Reading(source), set()

    def once(ad: Ad) -> Job:
        job = _job(ad, clock)
        if job.id in seen and not job.submit_host:
            raise ValueError(f"a second job is numbered {job.id}; save GlobalJobId too")
        seen.add(job.id)
        return job

    reading.jobs = list(each(ads, once, reading.unreadable))
    requests = (ad.raw(f"request{name}") for ad in ads for name in ("cpus", "memory", "disk", "gpus"))
    if any(map(is_expression, requests)) and library() is None:
        reading.detail = f"requests that are expressions were left out, because {NO_BINDINGS}"
    return reading
