"""What runs on each node, against what it has and what was asked of it."""

from collections.abc import Callable, Iterable
from datetime import datetime

import pytest

from hpcvitals.model import Cluster, Node
from hpcvitals.text import size
from hpcvitals.verdicts import fail


def load_and_cpus(node: Node) -> tuple[float, int]:
    if node.load is None or not node.cpus:
        pytest.skip("no load was reported")
    return node.load, node.cpus


def any_within(minutes: float, moments: Iterable[datetime | None], cluster: Cluster) -> bool:
    return any(moment and (cluster.now - moment).total_seconds() < 60 * minutes for moment in moments)


@pytest.mark.remedy(list_node_jobs="See its jobs")
@pytest.mark.reads("node.load")
@pytest.mark.hurts_jobs
def test_node_overloaded(node: Node, cluster: Cluster, ratio: float = 1.4) -> None:
    """More runs on the node than it has CPUs. Look for jobs that start more threads than they asked for,
    and for processes that wait on a hung file system.

    Fires on a load over `ratio` per CPU. Nodes whose jobs all have one owner are reported together.
    """
    if not node.running:
        return
    load, cpus = load_and_cpus(node)
    if load > cpus * ratio:
        owners = {job.user for job in cluster.jobs_on(node) if job.state == "running"}
        whose = f", running only jobs of {owners.pop()}" if len(owners) == 1 and None not in owners else ""
        limit = f"over {ratio:g} per CPU{whose}"
        fail(f"overloaded: load {load:.1f} on {cpus} CPUs, {limit}", cause=f"overloaded: load {limit}", extent=load)


@pytest.mark.remedy(list_node_jobs="See its jobs")
@pytest.mark.reads("node.load")
def test_node_unexplained_load(
    node: Node,
    cluster: Cluster,
    setting: Callable[[str, Node], float],
    excess: float = 4,
    percent: float = 10,
    settle_minutes: float = 15,
) -> None:
    """The node is busier than its jobs account for. Look for processes that outlived their job or were
    started by hand, and for jobs that use more CPUs than they asked for.

    Fires when the load exceeds the allocated CPUs by over `excess` and by over `percent` of the node,
    unless that is `node_overloaded`. Quiet on a fully allocated node, for `settle_minutes` after a job
    ends, and in maintenance.
    """
    if not node.running or node.in_maintenance or node.transition:
        return
    load, cpus = load_and_cpus(node)
    if node.cpus_used is None:
        pytest.skip("allocated CPUs were not reported")
    if node.cpus_used >= cpus:  # On a full node, how much load is too much is node_overloaded's to say.
        return
    extra = load - node.cpus_used
    if extra <= excess or 100 * extra <= percent * cpus or load > cpus * setting("node_overloaded.ratio", node):
        return
    if not any_within(settle_minutes, (node.last_busy, *(job.ended for job in cluster.history_on(node))), cluster):
        message = f"has a load of {load:.1f} with {node.cpus_used} of {cpus} CPUs allocated"
        fail(message, cause="busier than the allocated CPUs explain", extent=extra)


@pytest.mark.severity("notice")
@pytest.mark.remedy(list_node_jobs="See its jobs")
@pytest.mark.reads("node.load")
def test_node_underloaded(
    node: Node, cluster: Cluster, ratio: float = 0.3, memory_percent: float = 90, settle_minutes: float = 15
) -> None:
    """The node's jobs use little of the cores that they hold. Ask their owners whether they need so many.

    Fires on a load under `ratio` per allocated core; the threads of one core count once. Quiet for idle
    nodes, for GPU jobs, when over `memory_percent` of the memory is taken, and for `settle_minutes`
    after a job starts.
    """
    if not node.running or node.cpus_used == 0:
        return
    load, _ = load_and_cpus(node)
    if node.cpus_used is None:
        pytest.skip("allocated CPUs were not reported")
    cores = max(1, node.cpus_used // (node.threads_per_core or 1))
    if load >= cores * ratio:
        return
    jobs = cluster.jobs_on(node)
    on_gpus = node.gpus_used or any(job.gpus for job in jobs) or (node.gpus and node.gpus_used is None)
    taken = max(node.memory_assigned or 0, node.memory_used or 0)
    full = node.memory and 100 * taken > memory_percent * node.memory
    if not (on_gpus or full or any_within(settle_minutes, (job.started for job in jobs), cluster)):
        message = f"underloaded: load {load:.1f} on {cores} allocated core{'s' * (cores > 1)}, under {ratio:g} each"
        fail(message, cause=f"underloaded: load under {ratio:g} per allocated core")


@pytest.mark.remedy(list_node_jobs="See its jobs")
@pytest.mark.reads("node.memory_used")
@pytest.mark.hurts_jobs
def test_node_memory_full(node: Node, percent: float = 90) -> None:
    """The node is running out of memory. Look for a job that uses more than it asked for.

    Fires when over `percent` is in use. Slurm does not report this: its `FreeMem` counts the page cache
    as used, so there the check needs probes.
    """
    if not node.running:
        return
    if node.memory_used is None or not node.memory:
        pytest.skip("the scheduler does not report memory in use, and the node was not probed")
    if 100 * node.memory_used > percent * node.memory:
        limit = f"over {percent:g}%"
        fail(
            f"has {size(node.memory_used)} of {size(node.memory)} in use, {limit}",
            cause=f"memory {limit} in use",
            extent=100 * node.memory_used / node.memory - percent,
        )
