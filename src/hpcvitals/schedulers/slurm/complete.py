"""What takes more than one of Slurm's outputs to know."""

import re
from collections import defaultdict
from datetime import datetime

from msgspec.structs import replace

from hpcvitals.capture.recording import Recording
from hpcvitals.model import Job, Node, Queue, Source
from hpcvitals.schedulers.interface import Draft
from hpcvitals.schedulers.slurm import sinfo_table, squeue_table, values
from hpcvitals.schedulers.slurm.attempts import complete_attempts
from hpcvitals.schedulers.slurm.formats import HIDDEN
from hpcvitals.schedulers.slurm.node_states import KNOWN_STATES
from hpcvitals.schedulers.slurm.policies import apply_policies
from hpcvitals.schedulers.slurm.scontrol_nodes import overtime
from hpcvitals.schedulers.slurm.services import complete_services
from hpcvitals.text import count, duration, fold

_PRIVATE = {
    "jobs": ("jobs", "exclusions", "accounting"),
    "reservations": ("reservations",),
    "usage": ("fairshare",),
}


def _beyond(job: Job, queue: Queue) -> str | None:
    """Which of a partition's limits a job is past, with the figures."""
    nodes, has = job.node_count or 1, len(queue.nodes)
    if job.time_limit and queue.max_time and job.time_limit > queue.max_time:
        return f"it asks for {duration(job.time_limit)} and {queue.name} allows {duration(queue.max_time)}"
    if queue.max_nodes is not None and nodes > queue.max_nodes:
        return f"it asks for {count(nodes, 'node')} and {queue.name} allows {queue.max_nodes}"
    if nodes < (queue.min_nodes or 0):
        return f"it asks for {count(nodes, 'node')} and {queue.name} takes no fewer than {queue.min_nodes}"
    return f"it asks for {count(nodes, 'node')} and {queue.name} has {has}" if nodes > has else None


def _reconsidered(job: Job, queues: dict[str, Queue]) -> Job:
    """Slurm's reason is about one partition, and may only mean that its nodes are out for now."""
    reason = job.reason or ""
    if not reason.startswith(("Partition", "MaxMemPer")) and not re.search("NotAllowed|permitted", reason):
        return job
    known = [queues[name] for name in job.queues if name in queues]
    limits = [_beyond(job, queue) for queue in known]
    complete = len(known) == len(job.queues)
    if known and complete and all(limits) and reason.startswith("Partition"):
        return replace(job, obstacle=f"{limits[0]} ({reason})")
    if len(job.queues) > 1:
        return replace(job, wait="other", obstacle=None)
    if reason == "PartitionNodeLimit" and known:
        return replace(job, wait="nodes_unavailable", obstacle=None)
    return job


def _complete_jobs(draft: Draft) -> None:
    queues = {queue.name: queue for queue in draft.queues}
    for position, job in enumerate(draft.jobs):
        if job.wait == "never":
            draft.jobs[position] = _reconsidered(job, queues)
        elif job.wait == "turn" and (excluded := draft.facts.get(f"excludes {job.id}")):
            try:
                draft.jobs[position] = replace(job, excluded_nodes=values.hosts(excluded))
            except ValueError:
                draft.jobs[position] = replace(job, other_needs=f"not on {excluded}")
        elif job.state == "exiting" and job.ended and job.ended > draft.now:
            draft.jobs[position] = replace(job, ended=None)


def _complete_nodes(draft: Draft) -> None:
    draft.reservations = [
        replace(r, active=r.start <= draft.now < r.end) if r.active is None and r.start and r.end else r
        for r in draft.reservations
    ]
    maintained = {name for r in draft.reservations if r.active and r.maintenance for name in r.nodes}
    sharing: dict[str, int] = defaultdict(lambda: 1)
    for queue in draft.queues:
        for name in queue.nodes if queue.oversubscription > 1 else ():
            sharing[name] = max(sharing[name], queue.oversubscription)
    began: dict[tuple[str, str], datetime] = {}
    for job in draft.jobs:
        if job.state == "exiting" or "CONFIGURING" in job.flags:
            kind, moment = ("completing", job.ended) if job.state == "exiting" else ("powering up", job.started)
            for name in job.nodes if moment else ():
                began[kind, name] = min(filter(None, (moment, began.get((kind, name)))))

    def completed(node: Node) -> Node:
        maintenance = node.in_maintenance or node.name in maintained
        return replace(
            node,
            state="maintenance" if maintenance and node.state in ("up", "off") else node.state,
            in_maintenance=maintenance,
            oversubscription=sharing[node.name],
            transition_since=began.get((node.transition or "", node.name), node.transition_since),
        )

    draft.nodes = list(map(completed, draft.nodes))


def _note_unseen_nodes(draft: Draft) -> None:
    """scontrol hides future nodes and, in some releases, cloud nodes that are off."""
    if not draft.has("nodes"):
        return
    source = draft.sources["nodes"]
    unseen = {name for queue in draft.queues for name in queue.nodes}.difference(node.name for node in draft.nodes)
    if unseen:
        detail = f"partitions also name {fold(unseen, most=80)}"
        failed = not draft.nodes and not values.given(draft.facts.get("SuspendProgram"))
        draft.sources["nodes"] = (
            replace(source, status="failed", detail=f"it is empty, yet {detail}")
            if failed
            else replace(source, detail=detail)
        )


def _doubt_strange_states(draft: Draft) -> None:
    if strange := [n for n in draft.nodes if n.state == "up" and n.flags and KNOWN_STATES.isdisjoint(n.flags)]:
        names, example = fold([node.name for node in strange], most=80), strange[0].flags[0][:40]
        problem = f"the state of {names} is garbled, or new to hpcvitals: {example}"
        source = draft.sources["nodes"]
        draft.sources["nodes"] = replace(source, unreadable=(*source.unreadable, problem))


def _note_private_data(draft: Draft, user: str | None) -> None:
    if draft.has("config") and draft.facts.get("PrivateData", "").lower() in ("", "none"):
        for name, source in draft.sources.items():
            if source.detail == HIDDEN:
                draft.sources[name] = replace(
                    source, status="failed", detail="permission was denied, without PrivateData"
                )
    if user in ("root", draft.facts.get("SlurmUser", "").partition("(")[0]):
        return
    for kind in draft.facts.get("PrivateData", "").lower().split(","):
        for name in filter(draft.has, _PRIVATE.get(kind, ())):
            detail = f"with PrivateData={kind}, only root, SlurmUser and operators see other users' entries"
            draft.sources[name] = replace(draft.sources[name], detail=detail)


def complete(draft: Draft, recording: Recording) -> None:
    draft.name, draft.version = draft.facts.get("ClusterName"), draft.facts.get("SLURM_VERSION")
    if draft.queues and "queues" not in draft.sources:  # They came with sinfo's nodes.
        stateless = all(queue.state is None for queue in draft.queues)
        draft.sources["queues"] = Source(name="queues", detail="only names and members" if stateless else None)
    minutes = draft.facts.get("OverTimeLimit", "").partition(" ")[0]
    if (minutes.isdecimal() and len(minutes) < 9) or minutes == "UNLIMITED":
        grace = overtime(minutes)
        draft.queues = [replace(q, overtime=grace) if q.overtime is None else q for q in draft.queues]
    sinfo_table.complete_nodes(draft)
    squeue_table.complete_jobs(draft)
    _complete_jobs(draft)
    _complete_nodes(draft)
    complete_attempts(draft)
    apply_policies(draft)
    _note_unseen_nodes(draft)
    _doubt_strange_states(draft)
    _note_private_data(draft, recording.user)
    complete_services(draft, live=recording.taken_at is not None)
