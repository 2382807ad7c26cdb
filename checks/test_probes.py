"""What a probe finds inside each machine."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import Any

import pytest

from hpcvitals.model import Cluster, Probe
from hpcvitals.model.probe import NOT_ASKED, Disk, Link
from hpcvitals.probes.answers import answered, common_problem, expected_out, is_down, nodes_of
from hpcvitals.text import count, duration, listing, size
from hpcvitals.verdicts import fail, unknown

# Errors that a sound file system gives to a login with no rights or no Kerberos ticket, and a missing `stat`.
_CLOSED_TO_US = re.compile(r"denied|not permitted|key |not (found|supported|implemented)", re.IGNORECASE)


@pytest.mark.hurts_jobs
def test_node_unreachable(probe: Probe, cluster: Cluster) -> None:
    """The scheduler does not call the node down, and it cannot be probed. Try ssh to it by hand: look at its sshd,
    its host key and, if the login hangs, the file system of the home folder.

    Its other probe checks are then unknown. Quiet in a maintenance reservation.
    """
    if probe.problem and not is_down(probe, cluster) and not expected_out(probe, cluster):
        fail(f"cannot be probed: {probe.problem}", cause=f"cannot be probed: {common_problem(probe)}")


@pytest.mark.severity("critical")
@pytest.mark.hurts_jobs
@pytest.mark.remedy(drain_node="Keep new jobs off it")
def test_mount_broken(probe: Probe, cluster: Cluster) -> None:
    """A file system that jobs rely on is absent, read-only or hung. Drain the node, then look at the mount and its
    server.

    Looks at the paths in `hpcvitals_mounts`, and lets autofs mount them. One written `PATH:ro` may be read-only.
    """
    if not answered(probe, cluster):
        return
    if not probe.mounts:
        pytest.skip("no hpcvitals_mounts are listed")
    words = {
        "absent": "is not mounted",
        "read-only": "is read-only",
        "hung": f"hangs (no answer in {probe.patience:g} s)",
    }
    if broken := [mount for mount in probe.mounts if mount.state not in ("ok", "unknown")]:
        message = "; ".join(f"{mount.path} {words.get(mount.state, f'fails: {mount.detail}')}" for mount in broken)
        fail(message, cause=message, extent={mount.path for mount in broken})
    if unseen := [mount for mount in probe.mounts if mount.state == "unknown"]:
        alike = [mount.path for mount in unseen if mount.detail == unseen[0].detail]
        pytest.skip(f"{listing(alike, 3)} could not be checked: {unseen[0].detail}")


def fullness(disk: Disk, percent: float, inode_percent: float) -> str | None:
    if disk.size and 100 * disk.used > percent * disk.size:
        return f"{disk.used / disk.size:.0%} full, with {size(disk.size - disk.used)} left"
    if disk.inodes and 100 * disk.inodes_used > inode_percent * disk.inodes:
        return f"using {disk.inodes_used / disk.inodes:.0%} of its inodes, with {disk.inodes - disk.inodes_used:,} left"
    return None


@cache
def reporters(cluster: Cluster, setting: Callable[[str, Probe], Any]) -> dict[tuple[str, str], list[str]]:
    """For each shared file system, the machines that find it full. The first speaks for all."""
    found = defaultdict(list)
    for probe in cluster.probes:
        shared = [disk for disk in probe.disks if disk.shared]
        if shared and setting("disk_full.enabled", probe) and not is_down(probe, cluster):
            limits = setting("disk_full.percent", probe), setting("disk_full.inode_percent", probe)
            for disk in shared:
                if fullness(disk, *limits):
                    found[disk.type, disk.source].append(probe.name)
    return found


@pytest.mark.hurts_jobs
def test_disk_full(
    probe: Probe,
    cluster: Cluster,
    setting: Callable[[str, Probe], Any],
    percent: float = 90,
    inode_percent: float = 90,
) -> None:
    """A file system is nearly out of space or inodes. Clear it before jobs fail to write.

    Fires over `percent` of the space or `inode_percent` of the inodes. Read-only mounts and those of jobs,
    containers and sessions are left out. A shared file system is reported once, on the first node that has it.
    """
    if not answered(probe, cluster):
        return
    full, elsewhere = {}, None
    for disk in probe.disks:
        if not (how := fullness(disk, percent, inode_percent)):
            continue
        sharers = reporters(cluster, setting)[disk.type, disk.source] if disk.shared else [probe.name]
        if sharers[0] != probe.name:
            elsewhere = f"the shared {disk.path} is full, which is reported once, on {sharers[0]}"
        else:
            shared = f", shared by {len(sharers):,} nodes," if len(sharers) > 1 else ""
            full[disk.path] = f"{disk.path}{shared} is {how}"
    if full:
        cause = f"{listing(list(full))} nearly out of space or inodes"
        fail("; ".join(full.values()), cause=cause, extent=set(full))
    listed = {mount.path for mount in probe.mounts if mount.state not in ("ok", "unknown")}  # Those have mount_broken.
    unread = [disk for disk in probe.disks if (disk.hung or disk.problem) and disk.path not in listed]
    if hung := [disk.path for disk in unread if disk.hung]:
        message = f"{listing(hung, 3)} gave no answer in {probe.patience:g} s"
        unknown(message, cause=message)
    if dead := [disk for disk in unread if not _CLOSED_TO_US.search(disk.problem or "")]:
        message = f"{listing([disk.path for disk in dead], 3)} could not be measured: {dead[0].problem}"
        unknown(message, cause=message)
    if elsewhere or unread or not probe.disks:
        why = f"{unread[0].path} could not be measured: {unread[0].problem}" if unread else "no file system was seen"
        pytest.skip(elsewhere or why)


def test_clock_skewed(probe: Probe, cluster: Cluster, seconds: float = 2) -> None:
    """The node's clock differs from the head's, which upsets MUNGE, Kerberos and make. Look at its time service.

    Fires when it is off by over `seconds` even after allowing for all the time that the question and the answer
    were under way.
    """
    if not answered(probe, cluster):
        return
    if probe.clock_offset is None:
        pytest.skip("its clock could not be read")
    least, most = probe.clock_offset
    if (off := max(least, -most)) > seconds:
        way = "ahead of" if least > 0 else "behind"
        amount = f"{off:.1f} s" if off < 120 else duration(timedelta(seconds=min(off, 1e10)))
        cause = f"clock over {seconds:g} s {way} the head's"
        fail(f"has a clock {amount} {way} the head's, over {seconds:g} s", cause=cause, extent=off)
    if least < -seconds:
        pytest.skip("ssh was too slow to tell")


@pytest.mark.hurts_jobs
def test_unit_failed(probe: Probe, cluster: Cluster) -> None:
    """A systemd unit that should run does not. See `systemctl status` for it on the node.

    Looks at the units in `hpcvitals_units`.
    """
    if not answered(probe, cluster):
        return
    if probe.units is None or not (probe.units or probe.units_not_asked):
        pytest.skip("it does not run systemd" if probe.units is None else "no hpcvitals_units are listed")
    if bad := {
        unit: state for unit, state in probe.units.items() if state not in ("active", "reloading", "refreshing")
    }:
        message = "; ".join(f"{unit} is not active: {state}" for unit, state in bad.items())
        fail(message, cause=message, extent=set(bad))
    if probe.units_not_asked:
        pytest.skip(f"{listing(probe.units_not_asked, 3)} could not be checked: {NOT_ASKED}")


def configured_gpus(probe: Probe, cluster: Cluster) -> int:
    nodes = nodes_of(probe, cluster)
    listed = (cluster.expectations.get(name) for name in (probe.name, *(node.name for node in nodes)))
    return sum(node.gpus or 0 for node in nodes) or next((one.gpus for one in listed if one and one.gpus), 0)


@pytest.mark.severity("critical")
@pytest.mark.hurts_jobs
@pytest.mark.remedy(drain_node="Keep new jobs off it")
def test_gpu_faulty(probe: Probe, cluster: Cluster, errors: int = 0) -> None:
    """A GPU is missing, or its memory is failing. Drain the node; a pending remapping needs a GPU reset, and a failed
    one a replacement.

    Fires on fewer NVIDIA GPUs than the scheduler (or else the inventory) has for the node, on over `errors`
    uncorrected ECC errors since the driver was loaded, and on failed or pending row remapping or page retirement.
    """
    expected, report = configured_gpus(probe, cluster), probe.gpus
    if not (expected or (report and report.gpus)) or not answered(probe, cluster):
        return
    if report is None:
        pytest.skip("nvidia-smi is not installed")
    faults = {}  # Each in detail, with its kind.
    if report.problem and not report.limited:
        faults[report.problem] = "nvidia-smi fails"
    elif report.devices < expected and not report.limited:
        faults[f"has {count(report.devices, 'GPU')}, and should have {expected}"] = "GPUs are missing"
    for gpu in report.gpus:
        uncorrected = gpu.uncorrected_errors or 0
        for found, cause, detail in (
            (uncorrected > errors, "uncorrected ECC errors", count(uncorrected, "uncorrected ECC error")),
            (gpu.remap_failed, "row remapping failed", "a failed row remapping"),
            (gpu.remap_pending, "row remapping pending", "a pending row remapping"),
        ):
            if found:
                faults[f"GPU {gpu.bus} has {detail}"] = cause
    if faults:
        extent = len(faults) + max(0, expected - report.devices)
        fail("; ".join(faults), cause=", ".join(dict.fromkeys(faults.values())), extent=extent)
    if report.limited and report.devices < expected:
        pytest.skip("the user who logs in may not see every GPU")


def kind_of(probe: Probe, cluster: Cluster) -> tuple[object, ...]:
    """Machines are peers when they have the same CPUs, GPUs and adapters."""
    adapters = ((link.name, link.model) for link in probe.links or ())
    return probe.login, probe.cpus, configured_gpus(probe, cluster), *adapters


@cache
def peers(cluster: Cluster) -> dict[tuple[object, ...], tuple[int, dict[str, Counter[float]]]]:
    """For each kind of machine: how many there are, and for each port how many are active at each rate."""
    kinds = defaultdict(list)
    for probe in cluster.probes:
        if probe.links:
            kinds[kind_of(probe, cluster)].append(probe.links)
    found = {}
    for kind, machines in kinds.items():
        rates: dict[str, Counter[float]] = defaultdict(Counter)
        for link in (link for links in machines for link in links if link.state == "active"):
            rates[link.name][link.gbps or 0] += 1
        found[kind] = len(machines), rates
    return found


def link_fault(link: Link, rates: Counter[float], machines: int, cut_off: bool, gbps: float) -> str | None:
    if link.state == "active":
        usual = gbps or max(rates, key=lambda rate: (rates[rate], rate))
        if link.gbps is None or link.gbps >= usual:
            return None
        return f"runs at {link.gbps:g} Gb/s, and {'should run' if gbps else 'its peers run'} at {usual:g}"
    if link.physical_state == "linkup":
        return f"is cabled and not active ({link.state}): look at the subnet manager"
    active = rates.total()
    # A spare port that a few peers use is no fault. With no port up at all, one peer's is evidence enough.
    if (active and (cut_off or 2 * active >= machines - 1)) or (cut_off and (gbps or machines == 1)):
        return f"is down ({link.physical_state})"
    return None


@pytest.mark.hurts_jobs
@pytest.mark.remedy(drain_node="Keep new jobs off it")
def test_link_degraded(probe: Probe, cluster: Cluster, gbps: float = 0) -> None:
    """An InfiniBand port is down or slow, and slows every job that spans the node. Reseat or replace its cable.

    Fires on a rate under `gbps`, or where that is 0 under the commonest among the node's peers: those with the same
    CPUs, GPUs and adapters. A port that is down counts if half of the peers use it, or if the node has no other.
    Quiet for a port that is uncabled on all peers.
    """
    if not answered(probe, cluster):
        return
    if probe.links is None:
        unknown("reading its InfiniBand ports hangs", cause="reading its InfiniBand ports hangs")
    if not probe.links:
        if gbps:
            fail(f"has no InfiniBand port, and should have one at {gbps:g} Gb/s", cause="no InfiniBand port")
        return
    machines, rates = peers(cluster)[kind_of(probe, cluster)]
    cut_off = not any(link.state == "active" for link in probe.links)
    faults = {link.name: link_fault(link, rates[link.name], machines, cut_off, gbps) for link in probe.links}
    if message := "; ".join(f"{name} {fault}" for name, fault in faults.items() if fault):
        fail(message, cause=message, extent={name for name, fault in faults.items() if fault})
