"""Jobs that have not ended."""

from datetime import timedelta
from functools import cache

import pytest

from hpcvitals.model import Cluster, Job
from hpcvitals.text import duration, fold, size
from hpcvitals.verdicts import fail


@cache
def largest(cluster: Cluster, queues: tuple[str, ...]) -> tuple[int | None, ...]:
    """The most CPUs, memory and GPUs on any node of these queues. None where some node's is not known."""
    found = [cluster.queue(name) for name in queues]
    if not found or not all(queue and len(cluster.nodes_in(queue)) == len(queue.nodes) for queue in found):
        return None, None, None
    nodes = [node for queue in found if queue for node in cluster.nodes_in(queue)]
    figures = ([getattr(node, field) for node in nodes] for field in ("cpus", "memory", "gpus"))
    return tuple(None if None in values else max(values, default=None) for values in figures)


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
    cpus, memory, gpus = largest(cluster, job.queues)
    too_big = "can never start: more is asked for than any node has"
    if cpus is not None and (job.cpus_per_node or 0) > cpus:
        fail(
            f"can never start: it needs {job.cpus_per_node} CPUs on a node, and the most is {cpus}",
            cause=too_big,
        )
    if memory is not None and (needed := job.memory_per_node or 0) > memory:
        fail(
            f"can never start: it needs {size(needed)} on a node, and the most is {size(memory)}",
            cause=too_big,
        )
    if gpus is not None and (job.gpus_per_node or 0) > gpus:
        fail(
            f"can never start: it needs {job.gpus_per_node} GPUs on a node, and the most is {gpus}",
            cause=too_big,
        )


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


def dead_nodes(job: Job, cluster: Cluster) -> list[str]:
    return [node.name for node in cluster.nodes_of(job) if node.state == "down" and node.transition != "rebooting"]


@pytest.mark.severity("notice")
@pytest.mark.needs("nodes")
@pytest.mark.remedy(show_job="See the jobs")
def test_job_on_dead_node(job: Job, cluster: Cluster) -> None:
    """The job is shown on a node that is down, so its work is probably lost. Requeue or cancel it if the
    node does not come back, and tell its owner.
    """
    if job.nodes and (dead := dead_nodes(job, cluster)):
        message = f"shown as {job.state} on {fold(dead, most=100)}, which {'is' if len(dead) == 1 else 'are'} down"
        fail(message, cause="stranded", caused_by=("node_down", dead[0]))


@pytest.mark.remedy(show_job="See the jobs")
def test_job_overrun(job: Job, cluster: Cluster, minutes: float = 10, exiting_minutes: float = 30) -> None:
    """The job should have ended and has not. Look on its nodes for a process that cannot be killed, a
    hung file system or a stuck epilog.

    Fires `minutes` after its time limit and any overtime that the site allows, or after
    `exiting_minutes` of exiting. Time spent suspended does not count. Quiet for a job on a dead node.
    """
    if job.state == "exiting" and not dead_nodes(job, cluster):
        if job.ended is None:
            pytest.skip("it was not reported since when a job is exiting")
        if (age := cluster.now - job.ended).total_seconds() > 60 * exiting_minutes:
            stuck = [node.name for node in cluster.nodes_of(job) if node.transition == "completing"]
            fail(
                f"exiting for {duration(age)}, over {exiting_minutes:g} min",
                cause=f"exiting for over {exiting_minutes:g} min",
                caused_by=("node_stuck", stuck[0]) if stuck else None,
            )
    elif job.state == "running" and job.time_limit:
        if job.elapsed is None:
            pytest.skip("no run time was reported")
        if (late := job.elapsed - job.time_limit).total_seconds() <= 60 * minutes or dead_nodes(job, cluster):
            return
        queue = cluster.queue(job.queues[0]) if job.queues else None
        if (late - ((queue and queue.overtime) or timedelta())).total_seconds() > 60 * minutes:
            message = f"has run {duration(job.elapsed)}, {duration(late)} past its limit of {duration(job.time_limit)}"
            fail(message, cause=f"over {minutes:g} min past the time limit")
