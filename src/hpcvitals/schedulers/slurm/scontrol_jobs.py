"""`scontrol show job` as text."""

import re
from datetime import timedelta

from hpcvitals.model import Job
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.slurm.job_states import identify, meaning
from hpcvitals.schedulers.slurm.jobs import make_job
from hpcvitals.schedulers.slurm.scontrol_records import Layout, pairs, read_records
from hpcvitals.schedulers.slurm.values import (
    duration,
    exit_status,
    given,
    hosts,
    integer,
    memory,
    names,
    tres,
)


def _layout(line_break: str) -> Layout:
    return Layout(
        start=re.compile(r"^[ \t]*JobId=\w", re.MULTILINE),
        body=re.compile(r"\sJobState=\S"),
        full_body=re.compile(
            rf"{line_break}Requeue=\d Restarts=\d+ BatchFlag=\d+\s[\s\S]{{0,400}}?{line_break}RunTime=\S+ TimeLimit="
        ),
        hallmark="MCS_label=",
        closers=(("Requeue=", "WorkDir="), ("BatchFlag=1", "StdOut=")),
        ending=re.compile(r"(?:Power=|NtasksPerTRES:\d+|TresPer\w+=\S*\d|StdOut=(?:\S*\.(?:out|log)|/dev/null))$"),
        opens_with_free_text=True,
    )


JOBS = _layout(r"\s")
_PLAIN_JOBS = _layout(r"\n[ \t]*")  # Stricter, where the output is not one line a job.

_OWNER = re.compile(r"(?:\n[ \t]*HetJobIdSet=\S+| HetJobIdSet=\S+)?(?:\n[ \t]*| )UserId=(.*?) GroupId=")
_GROUP = re.compile(r"\sGroupId=([^=\n]*?)(?:\(\d+\))?(?:\s+\w+=|\s*$)", re.MULTILINE)
_FIRST_KEY = re.compile(r"\s+(?:UserId|JobState|Priority|Partition|WorkDir)=")


def _parts(record: str, layout: Layout) -> tuple[str, str | None, str, str | None]:
    """The ids, the name, the rest, and the owner. A name ends at the last UserId before the real fields."""
    anchor = layout.full_body.search(record)
    if anchor and layout.full_body.search(record, anchor.end() - len(anchor[0].lstrip())):
        raise ValueError("a job's name or comment imitates its fields; save `squeue --json` instead")
    owners = list(_OWNER.finditer(record, 0, anchor.start() if anchor else len(record)))
    boundary = owners[-1] if owners else _FIRST_KEY.search(record)
    end = boundary.start() if boundary else len(record)
    ids, has_name, name = record[:end].partition(" JobName=")
    user = re.sub(r"\(\d+\)$", "", owners[-1][1]) if owners else None
    return ids, name.rstrip(" \t") if has_name else None, record[end:], user


def _time_suspended(fields: dict[str, str], clock: Clock) -> timedelta | None:
    resumed, started = (
        clock.past(given(fields.get("SuspendTime"))),
        clock.time(given(fields.get("StartTime"))),
    )
    if not resumed or not started:
        return timedelta()
    return max(timedelta(), resumed - started - timedelta(seconds=integer(fields.get("SecsPreSuspend")) or 0))


def _job(record: str, layout: Layout, clock: Clock) -> Job:
    ids, name, rest, user = _parts(record, layout)
    fields = pairs(rest) | pairs(ids)
    get = fields.get
    clock.past(given(get("LastSchedEval")))
    nodes, group = given(get("NodeList")), _GROUP.search(rest)
    return make_job(
        clock,
        identify(fields["JobId"], get("ArrayJobId"), get("ArrayTaskId"), get("HetJobId"), get("HetJobOffset")),
        meaning(get("JobState", ""), get("Reason", ""), get("Priority") == "0", nodes is not None),
        name=name,
        user=user or re.sub(r"\(\d+\)$", "", get("UserId", "")) or None,
        group=group[1] if group else None,
        account=given(get("Account")),
        queues=names(get("Partition")),
        submitted=given(get("SubmitTime")),
        eligible=given(get("EligibleTime")),
        started=given(get("StartTime")),
        ended=given(get("EndTime")),
        elapsed=duration(get("RunTime")),
        time_suspended=_time_suspended(fields, clock),
        time_limit=duration(get("TimeLimit")),
        restarts=integer(get("Restarts")),
        default_limit=get("TimeLimit") == "Partition_Limit",
        interactive=get("BatchFlag") == "0",
        preemptible=given(get("PreemptEligibleTime")) is not None,
        # From 26.05 a key of its own says so, and OverSubscribe=NO is the ordinary case.
        whole_nodes=fields["Exclusive"] == "NODE" if "Exclusive" in fields else get("OverSubscribe") == "NO",
        failed_node=get("FailedNode"),
        node_count=integer(get("NumNodes")),
        nodes=nodes,
        cpus=integer(get("NumCPUs")),
        tres=tres(given(get("AllocTRES")) or get("ReqTRES") or get("TRES")),
        cpus_per_node=integer(get("MinCPUsNode")),
        memory_per_node=memory(get("MinMemoryNode") or get("MinMemoryCPU")),
        gres_per_node=get("TresPerNode"),
        gres_per_job=get("TresPerJob"),
        licences=get("Licenses"),
        features=given(get("Features")),
        reservation=given(get("Reservation")),
        required_nodes=hosts(get("ReqNodeList")),
        excluded_nodes=hosts(get("ExcNodeList")),
        planned_nodes=hosts(get("SchedNodeList")),
        exit_status=exit_status(get("ExitCode")),
    )


def read_jobs(text: str, clock: Clock) -> Reading:
    reading = Reading("jobs", trust=2)
    # By majority, since a name can imitate either form.
    plain = 2 * len(_PLAIN_JOBS.full_body.findall(text[:1_000_000])) >= len(JOBS.full_body.findall(text[:1_000_000]))
    layout = _PLAIN_JOBS if plain else JOBS
    reading.jobs += read_records(text, layout, reading, lambda record: _job(record, layout, clock))
    return reading
