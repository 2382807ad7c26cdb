"""Joining what a cluster is with what the inventory says it should be."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from msgspec.structs import replace as replace_fields

from hpcvitals.capture.recording import Recording
from hpcvitals.errors import InputError
from hpcvitals.inventory import Plan
from hpcvitals.inventory.site import Site
from hpcvitals.inventory.variables import EXPECTATIONS, PREFIX, read_value, time_span, whole_number
from hpcvitals.loading.insides import with_insides
from hpcvitals.loading.machines import node_matcher
from hpcvitals.loading.origin import Origin
from hpcvitals.loading.probing import wishes_on_replay
from hpcvitals.model import Cluster, ExpectedNode, Source
from hpcvitals.text import listing

_READERS = EXPECTATIONS | {"memory": whole_number}  # A plan already has it in bytes.


@dataclass(frozen=True)
class Target:
    cluster: Cluster
    plan: Plan  # With hosts under the scheduler's names for them.
    ignored_files: tuple[str, ...] = ()
    site_checks: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()  # In words, what the inventory gives in vain.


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


def _unused(site: Site, target: Target, targets: list[Target]) -> Iterator[str]:
    scheduler = target.cluster.scheduler
    if site.heads and all(head.scheduler != scheduler for head in site.heads):
        yield f"the inventory has no {scheduler} head, so its heads' node lists and settings were not used"
    known = {name for other in targets for name in (other.cluster.name, other.cluster.own_name)}
    if len(site.heads) <= len(targets):  # Or one of the other heads may be that cluster.
        strange = sorted({waiver.cluster for waiver in target.plan.waivers if waiver.cluster} - known)
        if strange:
            yield f"the waivers for {listing(strange, 3)} were not used, since this cluster is {target.cluster.name}"


def load(recordings: list[Recording], origin: Origin) -> list[Target]:
    targets = [_target(recording, origin) for recording in recordings]
    for name, times in Counter(target.cluster.name for target in targets).items():
        if times > 1:
            raise InputError(f"{times} clusters are named {name}, and one run takes each cluster once")
    site = origin.site
    return [replace(target, unused=tuple(_unused(site, target, targets))) for target in targets] if site else targets
