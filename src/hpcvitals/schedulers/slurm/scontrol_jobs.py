"""`scontrol show job` as text."""

import re
from datetime import timedelta

from hpcvitals.model import Job
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.slurm.job_states import Identity, identify, meaning
from hpcvitals.schedulers.slurm.jobs import Fields, kinds_by, make_job, make_kind
from hpcvitals.schedulers.slurm.scontrol_records import Layout, pairs, read_records
from hpcvitals.schedulers.slurm.values import (
    duration,
    exit_status,
    given,
    hosts,
    integer,
    memory,
    names,
    node_list,
    tres,
)


def _layout(requeue: str, line_break: str) -> Layout:
    return Layout(
        opening=r"JobId=\w",
        body=re.compile(r"\sJobState=\S"),
        full_body=re.compile(
            rf"{requeue}\d Restarts=\d+ BatchFlag=\d+\s[\s\S]{{0,400}}?{line_break}RunTime=\S+ TimeLimit="
        ),
        hallmark="MCS_label=",
        closers=(("Requeue=", "WorkDir="), ("BatchFlag=1", "StdOut=")),
        ending=re.compile(r"(?:Power=|NtasksPerTRES:\d+|TresPer\w+=\S*\d|StdOut=(?:\S*\.(?:out|log)|/dev/null))$"),
        opens_with_free_text=True,
        last_keys=(" Power=",),
    )


# A pattern that begins with plain text is found many times faster, so this one looks behind for its blank.
JOBS = _layout(r"Requeue=(?<=\sRequeue=)", r"\s")
_PLAIN_JOBS = _layout(r"\n[ \t]*Requeue=", r"\n[ \t]*")  # Stricter, where the output is not one line a job.

_OWNER = re.compile(r"UserId=(?<=\sUserId=)(.{0,300}?) GroupId=")
_GROUP = re.compile(r"GroupId=(?<=\sGroupId=)([^=\n]{0,300}?)(?:\(\d+\))?(?:\s+\w+=|[ \t]*$)", re.MULTILINE)
_HET_SET = re.compile(r"\sHetJobIdSet=\S+$")
_FIRST_KEY = re.compile(r"\s(?:UserId|JobState|Priority|Partition|WorkDir)=")
_NEVER_SUSPENDED = timedelta()


def _without_number(name: str) -> str:
    """ann(1001) as ann."""
    plain, bracket, _ = name.rpartition("(")
    return plain if bracket and name.endswith(")") else name


def _parts(record: str, layout: Layout) -> tuple[str, str | None, str, str | None]:
    """The ids, the name, the rest, and the owner. A name ends at the last UserId before the real fields."""
    anchor = layout.full_body.search(record)
    if anchor and record.count("BatchFlag=") > 1 and layout.full_body.search(record, anchor.start() + 1):
        raise ValueError("a job's name or comment imitates its fields; save `squeue --json` instead")
    owners = list(_OWNER.finditer(record, 0, anchor.start() if anchor else len(record)))
    boundary = owners[-1] if owners else _FIRST_KEY.search(record)
    end = boundary.start() if boundary else len(record)
    opening = record[:end].rstrip()
    if "HetJobIdSet=" in opening:
        opening = _HET_SET.sub("", opening).rstrip()
    ids, has_name, name = opening.partition(" JobName=")
    return ids, name if has_name else None, record[end:], owners[-1][1] if owners else None


def _time_suspended(fields: Fields, clock: Clock) -> timedelta:
    resumed = clock.past(given(fields.get("SuspendTime")))
    if not resumed or not (started := clock.time(given(fields.get("StartTime")))):
        return _NEVER_SUSPENDED
    return max(timedelta(), resumed - started - timedelta(seconds=integer(fields.get("SecsPreSuspend")) or 0))


def _read_kind(fields: Fields, no_priority: bool, has_nodes: bool, preemptible: bool) -> Job:
    get = fields.get
    # From 26.05 a key of its own says so, and OverSubscribe=NO is the ordinary case.
    key, for_whole_nodes = ("Exclusive", "NODE") if "Exclusive" in fields else ("OverSubscribe", "NO")
    return make_kind(
        meaning(get("JobState", ""), get("Reason", ""), no_priority, has_nodes),
        queues=names(get("Partition")),
        time_limit=duration(get("TimeLimit")),
        default_limit=get("TimeLimit") == "Partition_Limit",
        restarts=integer(get("Restarts")),
        interactive=get("BatchFlag") == "0",
        preemptible=preemptible,
        whole_nodes=get(key, "").upper() == for_whole_nodes,
        failed_node=get("FailedNode"),
        node_count=integer(get("NumNodes")),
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


_kind = kinds_by(
    "JobState Reason Partition TimeLimit Restarts BatchFlag Exclusive OverSubscribe FailedNode NumNodes NumCPUs "
    "AllocTRES ReqTRES TRES MinCPUsNode MinMemoryNode MinMemoryCPU TresPerNode TresPerJob Licenses Features "
    "Reservation ReqNodeList ExcNodeList SchedNodeList ExitCode",
    _read_kind,
)


def identity_of(fields: Fields) -> Identity:
    get = fields.get
    array, het = (get("ArrayJobId"), get("ArrayTaskId")), (get("HetJobId"), get("HetJobOffset"))
    return identify(get("JobId", ""), *array, *het, get("SLUID"))


def _job(record: str, layout: Layout, clock: Clock) -> Job:
    ids, name, rest, user = _parts(record, layout)
    fields = pairs(f"{ids} {rest}")
    get = fields.get
    clock.past(given(get("LastSchedEval")))
    nodes, group = node_list(get("NodeList")), _GROUP.search(rest)
    return make_job(
        _kind(fields, get("Priority") == "0", bool(nodes), given(get("PreemptEligibleTime")) is not None),
        clock,
        identity_of(fields),
        name=name,
        user=_without_number(user or get("UserId", "")) or None,
        group=group[1] if group else None,
        account=given(get("Account")),
        nodes=nodes,
        submitted=given(get("SubmitTime")),
        eligible=given(get("EligibleTime")),
        started=given(get("StartTime")),
        ended=given(get("EndTime")),
        elapsed=duration(get("RunTime")),
        time_suspended=_time_suspended(fields, clock),
    )


def layout_of(text: str) -> Layout:
    """By majority, since a name can imitate either form."""
    plain, either = (len(layout.full_body.findall(text, 0, 1_000_000)) for layout in (_PLAIN_JOBS, JOBS))
    return _PLAIN_JOBS if 2 * plain >= either else JOBS


def read_jobs(text: str, clock: Clock) -> Reading:
    reading, layout = Reading("jobs", trust=2), layout_of(text)
    reading.jobs += read_records(text, layout, reading, lambda record: _job(record, layout, clock))
    return reading
