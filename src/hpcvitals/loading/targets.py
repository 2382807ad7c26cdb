"""Joining what a cluster is with what the inventory says it should be."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from msgspec.structs import replace as replace_fields

from hpcvitals.capture.recording import Recording
from hpcvitals.errors import InputError
from hpcvitals.inventory import Plan
from hpcvitals.inventory.variables import EXPECTATIONS, PREFIX, read_value, time_span, whole_number
from hpcvitals.loading.insides import with_insides
from hpcvitals.loading.machines import node_matcher
from hpcvitals.loading.origin import Origin
from hpcvitals.loading.probing import wishes_on_replay
from hpcvitals.loading.unused import mismatch, unused
from hpcvitals.model import Cluster, ExpectedNode, Source

_READERS = EXPECTATIONS | {"memory": whole_number}  # A plan already has it in bytes.


@dataclass(frozen=True)
class Target:
    cluster: Cluster
    plan: Plan  # With hosts under the scheduler's names for them.
    ignored_files: tuple[str, ...] = ()
    site_checks: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()  # In words, what the inventory gives in vain.
    mismatch: str | None = None  # Why the run cannot pass with this inventory.


def _expected(name: str, settings: dict[str, Any]) -> ExpectedNode:
    keys = _READERS.keys() & settings.keys()
    return ExpectedNode(name=name, **{k: read_value(PREFIX + k, settings[k], _READERS[k], name) for k in keys})


def _target(recording: Recording, origin: Origin) -> Target:
    cluster, plan = origin.assembled(recording), recording.plan
    cluster = with_insides(cluster, recording, wishes_on_replay(recording, cluster, origin))
    match = node_matcher(cluster.nodes)
    listed = None if plan.listed is None else [match(host) for host in plan.listed]
    # The cluster's own hosts come last, to win over a namesake in another domain.
    own = set(plan.listed or ())
    hosts = {match(host): plan.hosts[host] for host in sorted(plan.hosts, key=own.__contains__)}
    inventory = Source(name="inventory")
    if listed is None:
        inventory = Source(name="inventory", status="absent", detail="no inventory gives hpcvitals_nodes")
    cluster = replace(
        cluster,
        expectations={name: _expected(name, hosts.get(name, {})) for name in (*(listed or ()), *hosts)},
        listed=frozenset(listed or ()),
        window=read_value(PREFIX + "window", plan.head.get("window", "24h"), time_span, "the head"),
        sources={"inventory": inventory, **cluster.sources},
    )
    # The parts of a machine take its settings.
    by_machine = {node.machine: hosts[node.name] for node in cluster.nodes if node.name in hosts} | hosts
    hosts = {node.name: by_machine[node.machine] for node in cluster.nodes if node.machine in by_machine} | hosts
    hosts |= {probe.name: by_machine[probe.name] for probe in cluster.probes if probe.name in by_machine}
    plan = replace_fields(plan, hosts=hosts, listed=listed)
    ignored = (*recording.ignored_files, *(f"{label} (empty)" for label in recording.empty_files))
    return Target(cluster, plan, ignored, recording.site_checks)


def load(recordings: list[Recording], origin: Origin) -> list[Target]:
    targets = [_target(recording, origin) for recording in recordings]
    for name, times in Counter(target.cluster.name for target in targets).items():
        if times > 1:
            raise InputError(f"{times} clusters are named {name}, and one run takes each cluster once")
    if not (site := origin.site):
        return targets
    clusters = [target.cluster for target in targets]
    return [
        replace(t, unused=tuple(unused(site, t.plan, t.cluster, clusters)), mismatch=mismatch(site, clusters))
        for t in targets
    ]
