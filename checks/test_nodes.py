"""The state of each node, as the scheduler sees it. A node that is down gets node_down and nothing else."""

import re

import pytest

from hpcvitals.model import Cluster, Node
from hpcvitals.text import duration, size
from hpcvitals.verdicts import fail, masked, unknown


def reason_for(node: Node, cluster: Cluster, flags: bool = False) -> str:
    missing = "the reason is not in this output" if cluster.source("nodes").hides_reasons else "no reason given"
    return node.reason or missing + f" ({'+'.join(node.flags)})" * flags


def report_state(node: Node, cluster: Cluster, state: str, reason: str, author: bool = False) -> None:
    since = f" for {duration(cluster.now - node.since)}" if node.since and node.since != cluster.now else ""
    by = f" (by {node.reason_by})" if author and node.reason_by else ""
    gist = re.sub(r"\d+", "", reason.partition(" : ")[0])  # Another reason is another fault, but figures move.
    fail(f"{state}{since}: {reason}{by}", cause=f"{state}: {reason}", extent=None if state == "down" else {gist})


@pytest.mark.remedy(show_node="See what the scheduler knows", resume_node="Once it is repaired")
@pytest.mark.hurts_jobs
def test_node_down(node: Node, cluster: Cluster) -> None:
    """The node is down, is not responding, or has never reported. Check its power, its network and its
    scheduler daemon.

    A cloud node that failed to resume is down. Quiet for a node that is powered down on purpose, for a
    reboot under way, and in a maintenance reservation, unless `--maintenance` says that it should be back.
    """
    if node.state == "down" and node.returning:
        silent = f"has not come back from the maintenance ({'+'.join(node.flags)}: {node.reason or 'no reason given'})"
        fail(silent, cause="not back from the maintenance")
    if node.state == "down" and not node.in_maintenance and node.transition != "rebooting":
        report_state(node, cluster, "down", reason_for(node, cluster, flags=True))


@pytest.mark.remedy(show_node="See what the scheduler knows", resume_node="Once it is repaired")
@pytest.mark.hurts_jobs
def test_node_error(node: Node, cluster: Cluster) -> None:
    """The scheduler has marked the node as faulty. Compare its hardware with the scheduler's
    configuration, and read its daemon's log.

    On Slurm this is `FAIL` or `INVALID_REG`, on Torque `message=ERROR`, and on Grid Engine a queue instance
    in `E` or `c`.
    """
    if node.state == "error":
        report_state(node, cluster, "in error", reason_for(node, cluster, flags=True))


@pytest.mark.remedy(resume_node="Once the reason is dealt with")
def test_node_drained(node: Node, cluster: Cluster) -> None:
    """The node takes no new jobs. Deal with the reason given, or ask whoever drained it, then return it
    to service.

    Quiet in a maintenance reservation, and for the nodes that `--maintenance` names.
    """
    if node.state == "error" or (node.state in ("drained", "draining") and node.returning):
        masked()
    if node.state in ("drained", "draining") and not node.in_maintenance:
        report_state(node, cluster, node.state, reason_for(node, cluster), author=True)


@pytest.mark.remedy(list_node_jobs="See which jobs hold it")
@pytest.mark.reads("node.transition")
def test_node_stuck(node: Node, cluster: Cluster, minutes: float = 30) -> None:
    """The node has been completing or powering up for too long. Look for a hung epilog, a process that
    cannot be killed, or a boot that never finished.

    Fires after `minutes`.
    """
    if node.state == "down" or node.transition not in ("completing", "powering up"):
        return
    if node.transition_since is None:
        if cluster.source("jobs").status == "failed":
            unknown(f"{node.transition}, and only the job list could tell since when")
        pytest.skip(f"it was not reported since when a node is {node.transition}")
    if (age := cluster.now - node.transition_since).total_seconds() > 60 * minutes:
        stuck = f"{node.transition} for"
        fail(f"{stuck} {duration(age)}, over {minutes:g} min", cause=f"{stuck} over {minutes:g} min")


@pytest.mark.severity("critical")
@pytest.mark.remedy(list_node_jobs="See its jobs", drain_node="To keep new jobs off it")
@pytest.mark.hurts_jobs
def test_node_overcommitted(node: Node, cluster: Cluster) -> None:
    """More is assigned to jobs than the node has. Stop new jobs from landing on it, then look for a job
    that was forced there or for a node that shrank.

    Counts CPUs, memory and GPUs. Quiet for a node that is exactly full, for suspended jobs, and for
    oversubscription that the site has configured.
    """
    if node.state == "down":
        return
    if node.cpus_used is None and node.memory_assigned is None and node.gpus_used is None:
        pytest.skip("assigned resources were not reported")
    excess = {}
    cpus, unit = (node.cpus, "CPUs") if node.slots is None else (node.slots, "slots")
    if cpus is not None and (node.cpus_used or 0) > cpus * node.oversubscription:
        excess[unit] = f"{node.cpus_used} of {cpus} {unit}"
    if node.memory is not None and (assigned := node.memory_assigned or 0) > node.memory * node.oversubscription:
        # A suspended job keeps its memory on the books.
        suspended = [job for job in cluster.jobs_on(node) if job.state == "suspended"]
        assigned -= sum((job.memory or 0) // len(job.nodes) for job in suspended)
        if assigned > node.memory * node.oversubscription:
            excess["memory"] = f"{size(assigned)} of {size(node.memory)} of memory"
    if node.gpus is not None and (node.gpus_used or 0) > node.gpus:
        excess["GPUs"] = f"{node.gpus_used} of {node.gpus} GPUs"
    if excess:
        fail(
            f"overcommitted: {' and '.join(excess.values())} assigned",
            cause=f"overcommitted on {' and '.join(excess)}",
            extent=excess.keys(),
        )
