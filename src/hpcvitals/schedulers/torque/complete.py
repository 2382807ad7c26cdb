"""What takes more than one of Torque's outputs to know."""

from collections import defaultdict

from msgspec.structs import replace

from hpcvitals.capture.recording import Recording
from hpcvitals.model import Job, Node, Queue
from hpcvitals.schedulers.interface import Draft
from hpcvitals.schedulers.pbs_family import history, outages, usage, values
from hpcvitals.schedulers.torque.maui import BLOCKED, EVERY_NODE, SPEED_OF
from hpcvitals.schedulers.torque.server import HOSTS_OF, PROPERTIES_OF
from hpcvitals.schedulers.torque.services import complete_services

_NARROWEST_QUEUE = 8


def _short(host: str) -> str:
    return host.partition(".")[0]


def _as_blocked(job: Job, state: str) -> Job:
    if state == "BatchHold":
        reason = "Maui's or Moab's batch hold, which checkjob explains and releasehold lifts"
        return replace(job, state="held", wait=None, held_by="system", reason=reason)
    return replace(job, wait="limit" if state == "Idle" else "other", reason=f"blocked by Maui or Moab ({state})")


def _complete_jobs(draft: Draft) -> None:
    held: dict[str, dict[str, int]] = defaultdict(dict)
    for node in draft.nodes:
        for name, cpus in node.cpus_by_job:
            held[name][node.name] = cpus
    for position, job in enumerate(draft.jobs):
        if job.wait == "turn" and (state := draft.facts.get(BLOCKED + job.id)):
            draft.jobs[position] = _as_blocked(job, state)
        elif job.state == "running" and not job.nodes and (own := held.get(job.id)):
            cpus = sum(own.values())
            partial = usage.counted_on_first_host(job.cpu_time, job.elapsed, cpus, own)
            draft.jobs[position] = replace(
                job, nodes=tuple(own), node_count=len(own), cpus=cpus, cpu_time_partial=partial
            )


def _restore_queue_names(draft: Draft) -> None:
    """The tables cut them without a sign."""
    known = {queue.name for queue in draft.queues}
    whole: dict[tuple[str, ...], tuple[str, ...]] = {}
    for cut in {queue for job in draft.jobs for queue in job.queues} - known:
        if len(cut) >= _NARROWEST_QUEUE and len(fits := [name for name in known if name.startswith(cut)]) == 1:
            whole[cut,] = (fits[0],)
    if whole:
        draft.jobs = [replace(job, queues=whole.get(job.queues, job.queues)) for job in draft.jobs]


def _drop_array_summaries(draft: Draft) -> None:
    """Where another form of the list has the array's tasks."""
    with_tasks = {job.array_id for job in draft.jobs if job.id != job.array_id and job.state != "ended"}
    draft.jobs = [job for job in draft.jobs if job.id not in with_tasks]


def _join_waiting_tasks(draft: Draft) -> None:
    """We ask for every task, to see where each runs. Those that wait alike are one job again."""
    jobs, groups = [], defaultdict(list)
    for job in draft.jobs:
        if job.array_id and job.id != job.array_id and job.state in ("pending", "held"):
            groups[job.array_id, job.state, job.held_by].append(job)
        else:
            jobs.append(job)
    named = set()
    for (array, _, _), tasks in groups.items():
        first = min(tasks, key=lambda task: task.wait != "turn")
        whole = len(tasks) > 1 and array not in named
        jobs.append(replace(first, id=array if whole else first.id, tasks=len(tasks)))
        if whole:
            named.add(array)
    draft.jobs = jobs


def _complete_nodes(draft: Draft) -> None:
    speeds = {
        key.removeprefix(SPEED_OF): float(value) for key, value in draft.facts.items() if key.startswith(SPEED_OF)
    }
    by_short_name = {_short(name): speed for name, speed in speeds.items()}
    jobs = {job.id: job for job in draft.jobs if job.state != "ended" and job.memory and job.cpus}

    def completed(node: Node) -> Node:
        asked = [(jobs[name], cpus) for name, cpus in node.cpus_by_job if name in jobs]
        assigned = sum((job.memory or 0) * min(1, cpus / (job.cpus or 1)) for job, cpus in asked)
        known = asked or (draft.has("jobs") and not node.cpus_by_job)
        # Two full names that differ are two hosts.
        alike = speeds.get(_short(node.name)) if "." in node.name else by_short_name.get(node.name)
        speed = speeds.get(node.name) or alike or speeds.get(EVERY_NODE)
        return replace(node, speed=speed, memory_assigned=int(assigned) if known else None)

    draft.nodes = list(map(completed, draft.nodes))


def _members(queue: Queue, draft: Draft) -> tuple[str, ...]:
    """Torque ties no queue to nodes, so a queue has them all unless its settings narrow them."""
    if (needs := draft.facts.get(PROPERTIES_OF + queue.name)) is None:  # A routing queue.
        return ()
    properties = {word for word in needs.split(":") if word and "=" not in word and not word.isdecimal()}
    hosts = {_short(host.strip()) for host in draft.facts.get(HOSTS_OF + queue.name, "").split(",")}
    nodes = [node for node in draft.nodes if properties.issubset(node.features)]
    return tuple(node.name for node in [node for node in nodes if _short(node.name) in hosts] or nodes)


def _complete_queues(draft: Draft) -> None:
    draft.queues = [replace(queue, nodes=_members(queue, draft)) for queue in draft.queues]
    queues: dict[str, list[str]] = defaultdict(list)
    for queue in draft.queues:
        for name in queue.nodes:
            queues[name].append(queue.name)
    draft.nodes = [replace(node, queues=tuple(queues[node.name])) for node in draft.nodes]


def _note_hidden_jobs(draft: Draft, user: str | None) -> None:
    staff = f"{draft.facts.get('managers', '')},{draft.facts.get('operators', '')}".split(",")
    sees_all = user in (None, "root", *map(values.owner, staff)) or values.flag(draft.facts.get("query_other_jobs"))
    if "server" in draft.facts and draft.has("jobs") and not sees_all:
        detail = "without query_other_jobs, only managers and operators see other users' jobs"
        draft.sources["jobs"] = replace(draft.sources["jobs"], detail=detail)


def complete(draft: Draft, recording: Recording) -> None:
    draft.name, draft.version = _short(draft.facts.get("server", "")) or None, draft.facts.get("pbs_version")
    _restore_queue_names(draft)
    history.take_last_attempts(draft)
    history.mark_default_limits(draft, tuple(q.name for q in draft.queues if PROPERTIES_OF + q.name not in draft.facts))
    _complete_jobs(draft)
    _drop_array_summaries(draft)
    if live := recording.taken_at is not None:
        _join_waiting_tasks(draft)
    _complete_nodes(draft)
    if not outages.only_outages(draft):
        _complete_queues(draft)
    outages.note_missing_nodes(draft)
    _note_hidden_jobs(draft, recording.user)
    complete_services(draft, live)
