"""`sacct -P` and `sshare -P`."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from msgspec.structs import replace

from hpcvitals.model import Job, Share
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Damaged, Reading
from hpcvitals.schedulers.slurm import values
from hpcvitals.schedulers.slurm.job_states import Identity, Meaning, meaning
from hpcvitals.schedulers.slurm.jobs import make_job
from hpcvitals.schedulers.slurm.tables import Header, Row, rows
from hpcvitals.schedulers.slurm.values import duration, given, integer
from hpcvitals.text.reading import parse_size


def recorded_meaning(state: str, has_ended: bool, has_nodes: bool) -> Meaning:
    """Accounting's reason for a wait can be stale, so it is not read."""
    found = meaning(state, None, has_nodes=has_nodes)
    if has_ended and found.state != "ended" and found.flags[0] not in ("REQUEUED", "RESIZING"):
        return Meaning("ended", found.flags, "unknown")
    return found


def last_attempts(jobs: Iterable[Job]) -> list[Job]:
    """With --duplicates a requeued job has a row for each attempt, in order."""
    return list({job.id: job for job in jobs}.values())


def _identity(text: str) -> Identity:
    array, underscore, tasks = text.partition("_")
    if underscore:
        return Identity(text, values.task_count(tasks.strip("[]")), array)
    return Identity(text, coupled="+" in text)


def _requested_memory(text: str | None, cpus: int | None, nodes: int | None) -> int | None:
    if text and text[-1] in "cn":  # Before 21.08: per CPU or per node.
        return (values.memory(text[:-1]) or 0) * ((cpus if text[-1] == "c" else nodes) or 1)
    return values.memory(text)


def _job(job_id: str, row: Row, clock: Clock) -> Job:
    get = row.get
    cpus = integer(get("alloccpus") or get("ncpus")) or integer(get("reqcpus"))
    node_count, nodes, ended = integer(get("nnodes")), given(get("nodelist")), given(get("end"))
    tres = values.tres(get("alloctres") or get("reqtres"))
    if not tres.memory:
        tres = tres._replace(memory=_requested_memory(get("reqmem"), cpus, node_count))
    elapsed, limit = duration(get("elapsed")), duration(get("timelimit"))
    if elapsed is None and (seconds := integer(get("elapsedraw"))) is not None:
        elapsed = timedelta(seconds=seconds)
    if limit is None and (minutes := integer(get("timelimitraw"))):
        limit = timedelta(minutes=minutes)
    return make_job(
        clock,
        _identity(job_id),
        recorded_meaning(row["state"], ended is not None, nodes is not None),
        name=get("jobname"),
        user=given(get("user")),
        group=given(get("group")),
        account=given(get("account")),
        queues=values.names(get("partition")),
        submitted=given(get("submit")),
        eligible=given(get("eligible")),
        started=given(get("start")),
        ended=ended,
        elapsed=elapsed,
        time_limit=limit,
        cpu_time=duration(get("totalcpu")) or None,  # Zero where the site does not gather it.
        node_count=node_count,
        nodes=nodes,
        cpus=cpus,
        tres=tres,
        exit_status=values.exit_status(get("exitcode")),
    )


def read_sacct(text: str, header: Header, clock: Clock) -> Reading:
    if "state" not in header.columns:
        raise Damaged("has no State column: add State to sacct's --format", "accounting")
    reading = Reading("accounting")
    jobs: list[Job] = []
    peaks: dict[str, int] = defaultdict(int)
    for line, row in rows(text, header, reading):
        job_id, is_step, _ = (row.get("jobid") or row.get("jobidraw", "")).strip().partition(".")
        try:
            if peak := given(row.get("maxrss")):
                peaks[job_id] = max(peaks[job_id], parse_size(peak.rstrip("?"), 1))
            if not is_step:
                jobs.append(_job(job_id, row, clock))
        except (ValueError, OverflowError) as error:
            reading.unreadable.append(f"line {line}: {error}")
    reading.jobs = [replace(j, memory_used=peaks[j.id]) if peaks.get(j.id) else j for j in last_attempts(jobs)]
    return reading


def _number(text: str | None) -> float | None:
    return number if text and text.strip() and math.isfinite(number := float(text)) else None


def read_sshare(text: str, header: Header, clock: Clock) -> Reading:
    if "account" not in header.columns:
        raise Damaged("has no Account column: save `sshare -a -l -P`", "fairshare")
    reading = Reading("fairshare")
    path: list[tuple[int, str]] = []  # The accounts above this row, with their indents.
    for line, row in rows(text, header, reading):
        account, user = row["account"].strip(), row.get("user", "").strip()
        indent = len(row["account"]) - len(row["account"].lstrip())
        path = [entry for entry in path if entry[0] < indent]
        try:
            share = Share(
                kind="user" if user else "account",
                name=user or account,
                parent=account if user else path[-1][1] if path else None,
                usage=_number(row.get("rawusage")),
                usage_share=_number(row.get("normusage")),
                target=_number(row.get("normshares")),
            )
            reading.shares.append(share)
        except ValueError as error:
            reading.unreadable.append(f"line {line}: {error}")
        path += [] if user else [(indent, account)]
    return reading
