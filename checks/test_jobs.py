"""Jobs that have not ended."""

from datetime import timedelta
from functools import cache
from typing import NoReturn

import pytest

from hpcvitals.model import Cluster, Job
from hpcvitals.model.usage import cpu_efficiency
from hpcvitals.text import count, duration, fold, size
from hpcvitals.text.amounts import percentage
from hpcvitals.verdicts import fail

ON_SUBMIT_HOST = (7, 12)  # HTCondor's scheduler and local universes, where workflow managers wait for their jobs.

skipped = cache(pytest.skip.Exception)


def skip(reason: str) -> NoReturn:
    """As pytest.skip, in half the time. Where an output lacks a figure, every job is skipped."""
    __tracebackhide__ = True
    raise skipped(reason).with_traceback(None)


@cache
def largest(cluster: Cluster, queues: tuple[str, ...]) -> tuple[int | None, ...]:
    """The most CPUs, memory and GPUs on any node of these queues. None where some node's is not known."""
    found = [cluster.queue(name) for name in queues]
    if not found or not all(queue and len(cluster.nodes_in(queue)) == len(queue.nodes) for queue in found):
        return None, None, None
    nodes = [node for queue in found if queue for node in cluster.nodes_in(queue)]
    figures = ([getattr(node, field) for node in nodes] for field in ("cpus", "memory", "gpus"))
    return tuple(None if None in values else max(values, default=None) for values in figures)


def too_big(job: Job, cluster: Cluster) -> str | None:
    cpus, memory, gpus = largest(cluster, job.queues)
    if cpus is not None and (job.cpus_per_node or 0) > cpus:
        return f"{job.cpus_per_node} CPUs on a node, and the most is {cpus}"
    if memory is not None and (needed := job.memory_per_node or 0) > memory:
        return f"{size(needed)} on a node, and the most is {size(memory)}"
    if gpus is not None and (job.gpus_per_node or 0) > gpus:
        return f"{job.gpus_per_node} GPUs on a node, and the most is {gpus}"
    return None


@pytest.mark.severity("notice")
@pytest.mark.remedy(show_job="See the jobs")
def test_job_never_starts(job: Job, cluster: Cluster) -> None:
    """The job can never run as it was submitted. Its owner should change it or cancel it.

    Fires for a failed dependency, a request beyond what a queue or account allows one job, a bad
    account, and a request for more than any node has. Quiet for ordinary waits, a closed queue and a maintenance.
    """
    if job.state != "pending":
        return
    if job.wait == "never":
        fail(f"can never start: {job.obstacle or job.reason}", cause=f"can never start ({job.reason})")
    if need := too_big(job, cluster):
        fail(f"can never start: it needs {need}", cause="can never start: more is asked for than any node has")


@pytest.mark.remedy(release_job="Once the cause is dealt with")
def test_job_held(job: Job) -> None:
    """The system or an admin holds the job, and its owner cannot release it. Deal with the reason, then
    release or cancel it.

    Quiet for its owner's own hold, and for a dependency.
    """
    if job.state == "error":
        fail(f"in an error state: {job.reason or 'no reason given'}")
    if job.state == "held" and job.held_by in ("admin", "system"):
        fail(f"held by {'an admin' if job.held_by == 'admin' else 'the system'}: {job.reason or 'no reason given'}")


@cache
def dead(cluster: Cluster) -> set[str]:
    return {node.name for node in cluster.nodes if node.state == "down" and node.transition != "rebooting"}


def dead_nodes(job: Job, cluster: Cluster) -> list[str]:
    return [name for name in job.nodes if name in dead(cluster)]


@pytest.mark.severity("notice")
@pytest.mark.needs("nodes")
@pytest.mark.remedy(show_job="See the jobs")
def test_job_on_dead_node(job: Job, cluster: Cluster) -> None:
    """The job is shown on a node that is down, so its work is probably lost. Requeue or cancel it if the
    node does not come back, and tell its owner.
    """
    if not dead(cluster).isdisjoint(job.nodes):
        down = dead_nodes(job, cluster)
        where = f"{down[0]}, which is" if len(down) == 1 else f"{fold(down, most=100)}, which are"
        fail(f"shown as {job.state} on {where} down", cause="stranded", caused_by=("node_down", down[0]))


@pytest.mark.remedy(show_job="See the jobs")
def test_job_overrun(job: Job, cluster: Cluster, minutes: float = 10, exiting_minutes: float = 30) -> None:
    """The job should have ended and has not. Look on its nodes for a process that cannot be killed, a
    hung file system or a stuck epilog.

    Fires `minutes` after its time limit and any overtime that the site allows, or after
    `exiting_minutes` of exiting. Time spent suspended does not count. Quiet for a job on a dead node.
    """
    if job.state == "exiting" and not dead_nodes(job, cluster):
        if job.ended is None:
            skip("it was not reported since when a job is exiting")
        if (age := cluster.now - job.ended).total_seconds() > 60 * exiting_minutes:
            stuck = [node.name for node in cluster.nodes_of(job) if node.transition == "completing"]
            fail(
                f"exiting for {duration(age)}, over {exiting_minutes:g} min",
                cause=f"exiting for over {exiting_minutes:g} min",
                caused_by=("node_stuck", stuck[0]) if stuck else None,
            )
    elif job.state == "running" and job.time_limit:
        if job.elapsed is None:
            skip("no run time was reported")
        if (late := job.elapsed - job.time_limit).total_seconds() <= 60 * minutes or dead_nodes(job, cluster):
            return
        queue = cluster.queue(job.queues[0]) if job.queues else None
        if (late - ((queue and queue.overtime) or timedelta())).total_seconds() > 60 * minutes:
            message = f"has run {duration(job.elapsed)}, {duration(late)} past its limit of {duration(job.time_limit)}"
            fail(message, cause=f"over {minutes:g} min past the time limit")


@pytest.mark.severity("notice")
@pytest.mark.reads("job.memory_used")
@pytest.mark.remedy(show_job="See the jobs")
def test_job_over_memory(job: Job, ratio: float = 1.2, least_mib: float = 1) -> None:
    """The job uses more memory than it asked for, which its node may have promised to others. Its owner
    should ask for more.

    Fires on a peak over `ratio` times the request. A request under `least_mib` has lost its unit, and is not judged.
    """
    if job.state != "running":
        return
    if job.memory_used is None or not job.memory or job.memory < least_mib * 2**20:
        skip("a running job's memory use or request was not reported")
    if job.memory_used > ratio * job.memory:
        fail(
            f"uses {size(job.memory_used)} of memory, {job.memory_used / job.memory:.1f} times the "
            f"{size(job.memory)} that it asked for",
            cause=f"use over {ratio:g} times the memory asked for",
            caused_by=("node_memory_full", job.nodes[0]) if job.nodes else None,
            extent=float(job.memory_used),
        )


@pytest.mark.reads("job.restarts")
@pytest.mark.remedy(show_job="See the jobs")
def test_job_restarting(job: Job, starts: int = 5) -> None:
    """The job keeps being started again, and loses its work each time. Look in the logs of the nodes that
    it ran on for what ends it.

    Fires when it has started over `starts` times. Quiet where the site pre-empts jobs.
    """
    if job.preemptible:
        return
    if job.restarts is None:
        skip("it was not reported how often a job started")
    if job.restarts + 1 > starts:
        fail(
            f"has started {job.restarts + 1:,} times, over {starts}",
            cause=f"started over {starts} times",
            caused_by=("job_held", job.id) if job.state in ("held", "error") else None,
            extent=job.restarts,
        )


def could_start(job: Job, cluster: Cluster) -> bool:
    by_choice = job.wait in ("dependency", "begin_time", "limit") or job.reservation
    return job.state == "pending" and not by_choice and job.wait != "never" and not too_big(job, cluster)


@cache
def waiting_arrays(cluster: Cluster) -> dict[str, list[Job]]:
    """The parts of each, the longest waiting first. Some outputs list every task."""
    arrays: dict[str, list[Job]] = {}
    for job in cluster.jobs:
        if job.array_id and job.eligible and could_start(job, cluster):
            arrays.setdefault(job.array_id, []).append(job)
    return {key: sorted(parts, key=lambda job: job.eligible or cluster.now) for key, parts in arrays.items()}


@pytest.mark.severity("notice")
@pytest.mark.reads("job.eligible")
@pytest.mark.remedy(show_job="See the jobs")
def test_job_waiting_long(job: Job, cluster: Cluster, days: float = 3) -> None:
    """The job has been free to start for days and has not. Look at its priority, and at whether what it
    asks for is ever free at once.

    Fires after `days`, once for an array. Quiet for holds, dependencies, begin times, its owner's limits,
    a reservation of its own, and a job that can never start.
    """
    if not could_start(job, cluster):
        return
    if job.eligible is None:
        skip("it was not reported since when a job could run")
    parts = waiting_arrays(cluster)[job.array_id] if job.array_id else [job]
    if (age := cluster.now - job.eligible).total_seconds() <= 86400 * days or job is not parts[0]:
        return
    tasks = sum(part.tasks or 1 for part in parts)
    where = f" in {', '.join(job.queues)}" if job.queues else ""
    limit = f"over {days:g} day{'s' * (days != 1)}"
    closed = [name for name in job.queues if (queue := cluster.queue(name)) and queue.open is False]
    fail(
        f"has waited {duration(age)}{where}{f' with {tasks:,} tasks' * (tasks > 1)}, {limit}"
        + (f": {job.reason}" if job.reason else ""),
        cause=f"waited {limit}{where}",
        caused_by=("queue_closed" if closed else "queue_starved", (closed or job.queues)[0]) if job.queues else None,
    )


@pytest.mark.severity("notice")
@pytest.mark.reads("job.cpu_time")
@pytest.mark.remedy(show_job="See the jobs")
def test_job_idle(job: Job, cluster: Cluster, percent: float = 5, minutes: float = 60) -> None:
    """The job holds CPUs and does next to nothing with them. Its owner should see whether it hangs.

    Fires on a CPU efficiency under `percent` after `minutes`. Quiet for interactive and GPU jobs, on a dead
    node, and where its CPU time is not reported or is that of one node only.
    """
    if job.state != "running" or job.interactive or job.gpus or job.universe in ON_SUBMIT_HOST:
        return
    efficiency = cpu_efficiency(job, cluster)
    if efficiency is None or not job.elapsed:
        skip("a running job's whole CPU time, its CPUs or its run time was not reported")
    if job.elapsed.total_seconds() > 60 * minutes and 100 * efficiency < percent and not dead_nodes(job, cluster):
        fail(
            f"has used {percentage(efficiency)} of its {count(job.cpus or 0, 'CPU')} in {duration(job.elapsed)}, "
            f"under {percent:g}%",
            cause=f"idle: under {percent:g}% of the CPUs used",
            caused_by=("node_underloaded", job.nodes[0]) if job.nodes else None,
        )
