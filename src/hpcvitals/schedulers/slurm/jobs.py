"""One job from the fields that every job format shares."""

from datetime import timedelta
from typing import Any

from hpcvitals.model import Job
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.slurm import values
from hpcvitals.schedulers.slurm.job_states import Identity, Meaning

_Time = str | int | None


def make_job(
    clock: Clock,
    identity: Identity,
    meaning: Meaning,
    *,
    submitted: _Time,
    eligible: _Time,
    started: _Time,
    ended: _Time,
    elapsed: timedelta | None,
    node_count: int | None,
    nodes: str | None,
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
    waiting, over = meaning.state in ("pending", "held"), meaning.state == "ended"
    per_node, per_job = values.gres(gres_per_node), values.gres(gres_per_job)
    types = per_node.types + per_job.types
    others = per_node.others + per_job.others + values.names(licences)
    # For an exiting job that is being requeued, this is still its old deadline and no past event.
    end = clock.past(ended) if over else clock.time(ended if meaning.state == "exiting" else None)
    queued = clock.past(submitted)
    return Job(
        id=identity.id,
        tasks=identity.tasks,
        array_id=identity.array_id,
        coupled=identity.coupled,
        state=meaning.state,
        flags=meaning.flags,
        outcome=meaning.outcome,
        reason=meaning.reason,
        wait=meaning.wait,
        obstacle=meaning.obstacle,
        held_by=meaning.held_by,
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
        nodes=() if waiting else values.hosts(nodes),
        submitted=queued,
        queued=queued,
        eligible=clock.time(eligible),
        # A waiting job's start is a forecast.
        started=None if waiting else clock.past(started, None if over else elapsed),
        ended=end,
        elapsed=None if waiting else elapsed,
        exit_code=exit_status[0] if over else None,
        signal=exit_status[1] if over else None,
        **fields,
    )
