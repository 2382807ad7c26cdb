"""One job from the fields that every job format shares.

Most of a record is its state and its request, which thousands of jobs have in common. That part, the
job's kind, is worked out once, and each job is a copy with its own names, nodes and times.
"""

from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from hpcvitals.model import Job
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.slurm import values
from hpcvitals.schedulers.slurm.job_states import Identity, Meaning

Fields = Mapping[str, str]
_Time = str | int | None


def make_kind(
    meaning: Meaning,
    *,
    node_count: int | None,
    tres: values.Tres,
    cpus: int | None,
    exit_status: tuple[int | None, int | None],
    gres_per_node: str | None = None,
    gres_per_job: str | None = None,
    licences: str | None = None,
    failed_node: str | None = None,
    holds: str | None = None,
    preemptible: bool = False,
    **fields: Any,
) -> Job:
    over = meaning.state == "ended"
    per_node, per_job = values.gres(gres_per_node), values.gres(gres_per_job)
    types = per_node.types + per_job.types
    others = per_node.others + per_job.others + values.names(licences)
    return Job(
        id="",
        **meaning._asdict(),
        holds=meaning.reason if meaning.held_by else holds,
        preemptible=preemptible or "PREEMPTED" in meaning.flags,
        lost_on=values.names(failed_node),
        cpus=cpus or tres.cpus,
        memory=tres.memory or None,
        # TRES lists GPUs only if the site accounts for them.
        gpus=tres.gpus or per_job.gpus or per_node.gpus * (node_count or 1),
        gpus_per_node=per_node.gpus or None,
        gpu_type=types[0] if types else None,
        other_needs=",".join(others) or None,
        node_count=node_count,
        exit_code=exit_status[0] if over else None,
        signal=exit_status[1] if over else None,
        **fields,
    )


def kinds_by(names: str, read: Callable[..., Job]) -> Callable[..., Job]:
    """`read` as a cached function of a record's fields. It is shown only those in `names`."""
    keys = names.split()

    @lru_cache(maxsize=values.CACHED)
    def cached(found: tuple[str | None, ...], *more: bool) -> Job:
        return read({key: value for key, value in zip(keys, found, strict=True) if value is not None}, *more)

    return lambda fields, *more: cached(tuple(map(fields.get, keys)), *more)


def make_job(
    kind: Job,
    clock: Clock,
    identity: Identity,
    *,
    name: str | None,
    user: str | None,
    group: str | None,
    account: str | None,
    nodes: str | None,
    submitted: _Time,
    eligible: _Time,
    started: _Time,
    ended: _Time,
    elapsed: timedelta | None,
    time_suspended: timedelta | None = None,
    cpu_time: timedelta | None = None,
) -> Job:
    state, start, end = kind.state, None, None
    if state in ("pending", "held"):  # Its start is a forecast.
        nodes = elapsed = None
    elif state == "ended":
        start, end = clock.past(started), clock.past(ended)
        if nodes == "" and start == end and not elapsed:  # Refused or cancelled: its start and status are made up.
            start, kind = None, replace(kind, exit_code=None, signal=None) if kind.outcome == "failed" else kind
    else:
        start = clock.past(started, elapsed)
        if state == "exiting":  # If it is being requeued, this is still its old deadline and no past event.
            end = clock.time(ended)
    queued = clock.past(submitted)
    job = replace(
        kind,
        id=identity.id,
        name=name,
        user=user,
        group=group,
        account=account,
        nodes=values.hosts(nodes),
        submitted=queued,
        queued=queued,
        eligible=queued if eligible == submitted else clock.time(eligible),
        started=start,
        ended=end,
        elapsed=elapsed,
        time_suspended=time_suspended,
        cpu_time=cpu_time,
    )
    if identity.array_id or identity.coupled or identity.aliases:
        _, tasks, array_id, coupled, aliases = identity
        return replace(job, tasks=tasks, array_id=array_id, coupled=coupled, aliases=aliases)
    return job
