"""The cluster against what it was in the snapshot that --baseline names."""

import pytest

from hpcvitals.model import Cluster, ExpectedNode, Node, Queue
from hpcvitals.text import duration, listing, size
from hpcvitals.verdicts import fail, unknown

pytestmark = [pytest.mark.severity("critical"), pytest.mark.needs("baseline")]


def expectation(node: Node, cluster: Cluster) -> ExpectedNode:
    known = cluster.expectations
    return known.get(node.name) or known.get(node.machine) or ExpectedNode(name=node.name)


def test_node_vanished(baseline_node: Node, cluster: Cluster) -> None:
    """The node was in the baseline and the scheduler no longer has it. Look for a mistake in the
    scheduler's configuration; on HTCondor, for a node that did not come back.
    """
    if cluster.node(baseline_node.name):
        return
    if baseline_node.name in cluster.names_in_queues or not cluster.source("nodes").whole:
        pytest.skip("the node list is not whole")
    fail("was in the baseline and is gone")


@pytest.mark.remedy(show_node="See what the scheduler knows", drain_node="To keep new jobs off it")
def test_node_shrank(node: Node, cluster: Cluster, memory_percent: float = 5) -> None:
    """The node has less than it had in the baseline. Look for a failed DIMM, GPU or CPU, a changed BIOS
    setting, or a mount or feature that the new image lacks.

    Fires on fewer CPUs, GPUs or features, and on over `memory_percent` less memory. Mounts are compared
    where both runs probed the node.
    """
    if not cluster.baseline or not (before := cluster.baseline.node(node.name)) or node.state == "down":
        return
    lost, unreported = [], False
    for what, has, had in (("CPUs", node.cpus, before.cpus), ("GPUs", node.gpus, before.gpus)):
        unreported |= has is None and bool(had)
        if has is not None and had is not None and has < had:
            lost.append(f"has {has} {what} and had {had}")
    if node.memory is not None and before.memory and 100 * node.memory < (100 - memory_percent) * before.memory:
        lost.append(f"has {size(node.memory)} of memory and had {size(before.memory)}")
    if features := [feature for feature in before.features if feature not in node.features]:
        lost.append(f"lost the feature{'s' * (len(features) > 1)} {listing(features)}")
    now, then = cluster.probe(node), cluster.baseline.probe(before)
    if now and then and now.mount_points is not None and node is cluster.parts_of(node.machine)[0]:
        mounts = [path for path in then.mount_points or () if path not in now.mount_points]
        lost += [f"lost the mount{'s' * (len(mounts) > 1)} {listing(mounts)}"] * bool(mounts)
    if lost:
        fail(", and ".join(lost), cause=", and ".join(lost))
    if unreported or (before.memory and node.memory is None):
        pytest.skip("the scheduler does not report all that the node had in the baseline")


@pytest.mark.reads("node.booted")
def test_node_not_rebooted(node: Node, cluster: Cluster) -> None:
    """The node should have been rebooted, and has been up since before the baseline. Reboot it.

    Applies to nodes with `hpcvitals_expect_reboot`. Where the scheduler does not say when a node booted, probes do.
    """
    if not cluster.baseline or not node.running or not expectation(node, cluster).expect_reboot:
        return
    if node.booted is None:
        pytest.skip("it was not reported when the node booted; --probe reads it")
    if node.booted < cluster.baseline.now:
        message = f"was not rebooted: it booted {duration(cluster.baseline.now - node.booted)} before the baseline"
        fail(message, cause="not rebooted since the baseline")


@pytest.mark.reads("node.version")
def test_node_wrong_version(node: Node, cluster: Cluster) -> None:
    """The node does not run the kernel or daemon version that the inventory expects. It may have missed
    the update, or booted an old image.

    The version must equal `hpcvitals_kernel` or `hpcvitals_daemon_version`.
    """
    if not node.running:
        return
    expected = expectation(node, cluster)
    versions = [("kernel", node.kernel, expected.kernel), ("daemon", node.daemon_version, expected.daemon_version)]
    if wrong := [f"{what} {has}, not {wanted}" for what, has, wanted in versions if has and wanted and has != wanted]:
        fail(f"runs {', and '.join(wrong)}", cause=f"with {', and '.join(wrong)}")
    if any(wanted and not has for _, has, wanted in versions):
        pytest.skip("the version that the inventory expects was not reported; --probe reads the kernel's")


def test_queue_vanished(baseline_queue: Queue, cluster: Cluster) -> None:
    """The queue was in the baseline and is gone. Look for a mistake in the scheduler's configuration.

    Quiet for queues that a reservation or a calendar opens and closes.
    """
    if cluster.queue(baseline_queue.name) or not cluster.baseline:
        return
    if baseline_queue.on_schedule:
        return
    source = cluster.source("queues")
    if source.unreadable:
        unknown("it is not in the queue list, which is not whole")
    if source.detail and not cluster.baseline.source("queues").detail:
        pytest.skip("the queue list is not whole")
    fail("was in the baseline and is gone")
