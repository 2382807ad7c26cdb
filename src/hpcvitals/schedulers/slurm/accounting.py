"""sacct as text."""

import re
from contextlib import suppress
from datetime import timedelta

from hpcvitals.model import Job
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Damaged, Reading
from hpcvitals.schedulers.slurm import values
from hpcvitals.schedulers.slurm.attempts import Accounting
from hpcvitals.schedulers.slurm.job_states import Meaning, meaning, shown_identity
from hpcvitals.schedulers.slurm.jobs import Fields, kinds_by, make_job, make_kind
from hpcvitals.schedulers.slurm.ruled import Ruler, ruled_rows
from hpcvitals.schedulers.slurm.tables import CUT, Header, rows
from hpcvitals.schedulers.slurm.usage import Step, with_usage
from hpcvitals.schedulers.slurm.values import duration, given, integer, measured

SACCT = "sacct -a -P -o JobID,User,State,ExitCode,Start,End,NodeList,JobName"
_TOTAL_MEMORY = re.compile(r",mem=([^,]+)")
_TOTAL_CPU = re.compile(r",cpu=([^,]+)")


def recorded_meaning(state: str, has_ended: bool, has_nodes: bool) -> Meaning:
    """Accounting's reason for a wait can be stale, so it is not read."""
    found = meaning(state, None, has_nodes=has_nodes)
    if has_ended and found.state != "ended" and found.flags[0] not in ("REQUEUED", "RESIZING"):
        return Meaning("ended", found.flags, "unknown")
    return found


def recorded_hold(reason: str | None) -> str | None:
    """Accounting keeps the last reason for which a job was blocked."""
    return reason if reason and reason.startswith(("JobHeld", "JobHold")) else None


def _requested_memory(text: str | None, cpus: int | None, nodes: int | None) -> int | None:
    if text and text[-1] in "cn":  # Before 21.08: per CPU or per node.
        return (values.memory(text[:-1]) or 0) * ((cpus if text[-1] == "c" else nodes) or 1)
    return values.memory(text)


def _read_kind(row: Fields, has_ended: bool, has_nodes: bool) -> Job:
    get = row.get
    cpus, node_count = integer(get("alloccpus") or get("ncpus")) or integer(get("reqcpus")), integer(get("nnodes"))
    tres = values.tres(get("alloctres") or get("reqtres"))
    if not tres.memory:
        tres = tres._replace(memory=_requested_memory(get("reqmem"), cpus, node_count))
    limit = duration(get("timelimit"))
    if limit is None and (minutes := integer(get("timelimitraw"))):
        limit = timedelta(minutes=minutes)
    return make_kind(
        recorded_meaning(row["state"], has_ended, has_nodes),
        queues=values.names(get("partition")),
        time_limit=limit,
        default_limit="Partition_Limit" in (get("timelimit"), get("timelimitraw")),
        restarts=integer(get("restarts")),
        holds=recorded_hold(get("reason")),
        whole_nodes=get("exclusive") == "NODE",
        failed_node=get("failednode"),
        node_count=node_count,
        cpus=cpus,
        tres=tres,
        exit_status=values.exit_status(get("exitcode")),
    )


_kind = kinds_by(
    "state partition alloccpus ncpus reqcpus nnodes alloctres reqtres reqmem timelimit timelimitraw restarts "
    "reason exclusive failednode exitcode",
    _read_kind,
)


def _job(job_id: str, row: Fields, clock: Clock) -> Job:
    get = row.get
    nodes, ended, elapsed = values.node_list(get("nodelist")), given(get("end")), duration(get("elapsed"))
    if elapsed is None and (seconds := integer(get("elapsedraw"))) is not None:
        elapsed = timedelta(seconds=seconds)
    return make_job(
        _kind(row, ended is not None, bool(nodes)),
        clock,
        shown_identity(job_id),
        name=get("jobname"),
        user=given(get("user")),
        group=given(get("group")),
        account=given(get("account")),
        nodes=nodes,
        submitted=given(get("submit")),
        eligible=given(get("eligible")),
        started=given(get("start")),
        ended=ended,
        elapsed=elapsed,
        cpu_time=duration(get("totalcpu")) or None,  # Zero where the site does not gather it.
    )


def _step(name: str, row: Fields, clock: Clock) -> Step:
    get = row.get
    largest, totals = measured(get("maxrss")), "," + get("tresusageintot", "")
    tasks = integer(get("ntasks")) or (1 if name == "batch" else None)
    if total := _TOTAL_MEMORY.search(totals):
        all_tasks = max(measured(total[1]) or 0, largest or 0)
    elif tasks and (mean := measured(get("averss"))):
        all_tasks = max(mean * tasks, largest or 0)
    else:  # A step has no more tasks than CPUs, and the extern step has one on each node.
        most = integer(get("nnodes")) if name == "extern" else None
        all_tasks = (largest or 0) * (tasks or most or integer(get("alloccpus") or get("ncpus")) or 0)
    sampled = None
    if cpu := _TOTAL_CPU.search(totals):
        with suppress(ValueError):  # Some releases print a counter that has run below zero.
            sampled = duration(cpu[1])
    started, ended = clock.time(given(get("start"))), clock.time(given(get("end")))
    return Step(name, started, ended, largest, all_tasks or None, measured(get("maxvmsize")), sampled)


def read_sacct(text: str, header: Header | Ruler, clock: Clock) -> Reading:
    if "state" not in header.columns:
        raise Damaged("has no State column: add State to sacct's --format", "accounting")
    reading = Accounting("accounting")
    attempts: list[tuple[Job, list[Step]]] = []
    steps_of: dict[str, list[Step]] = {}  # Those of each job's latest attempt.
    seen = set()
    table = rows(text, header, reading) if isinstance(header, Header) else ruled_rows(text, header, reading, SACCT)
    for line, row in table:
        job_id, _, step = (row.get("jobid") or row.get("jobidraw", "")).strip().partition(".")
        try:
            if job_id.endswith(CUT) and "[" not in job_id:
                if row.get("partition") or row.get("user"):  # A step has neither.
                    raise ValueError(f"the job id {job_id} is cut short; save `{SACCT}` instead")
                continue
            if not step:
                if job_id in seen:
                    steps_of[job_id] = []
                seen.add(job_id)
                attempts.append((_job(job_id, row, clock), steps_of.setdefault(job_id, [])))
            if step or row.get("maxrss"):  # A site's script may have moved the figure up to the job.
                steps_of.setdefault(job_id, []).append(_step(step or "batch", row, clock))
        except (ValueError, OverflowError) as error:
            reading.unreadable.append(f"line {line}: {error}")
    reading.take(with_usage(job, steps) for job, steps in attempts)
    return reading
