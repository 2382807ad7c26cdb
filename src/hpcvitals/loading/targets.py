"""Joining what a cluster is with what the inventory says it should be."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hpcvitals.capture.recording import Recording
from hpcvitals.errors import InputError
from hpcvitals.inventory import Plan
from hpcvitals.inventory.variables import EXPECTATIONS, PREFIX, read_value, whole_number
from hpcvitals.loading.origin import Origin
from hpcvitals.model import Cluster, ExpectedNode, Node, Source
from hpcvitals.schedulers.assemble import assemble

_READERS = EXPECTATIONS | {"memory": whole_number}  # A plan already has it in bytes.


@dataclass(frozen=True)
class Target:
    cluster: Cluster
    plan: Plan  # With hosts under the scheduler's names for them.
    ignored_files: tuple[str, ...] = ()
    site_checks: tuple[str, ...] = ()


def _short(name: str) -> str:
    return name if re.fullmatch(r"[\d.]+", name) else name.partition(".")[0].lower()


def name_matcher(names: Iterable[str]) -> Callable[[str], str]:
    """Maps a host to the one of `names` that it means, or to itself. n1 means n1.a, but n1.b does not."""
    by_short = defaultdict(list)
    for name in names:
        by_short[_short(name)].append(name)

    def match(host: str) -> str:
        candidates = by_short.get(_short(host), [])
        same = [name for name in candidates if name.lower() == host.lower()]
        found = same or [name for name in candidates if "." not in name or "." not in host]
        return found[0] if len(found) == 1 else host

    return match


def node_matcher(nodes: Sequence[Node]) -> Callable[[str], str]:
    """Maps a host to the node of that name, or else to the machine that some nodes are part of."""
    names = {node.name for node in nodes}
    by_name, by_machine = name_matcher(names), name_matcher({node.machine for node in nodes})
    return lambda host: name if (name := by_name(host)) in names else by_machine(host)


def _expected(name: str, settings: dict[str, Any]) -> ExpectedNode:
    keys = _READERS.keys() & settings.keys()
    return ExpectedNode(name=name, **{k: read_value(PREFIX + k, settings[k], _READERS[k], name) for k in keys})


def _target(recording: Recording, origin: Origin) -> Target:
    cluster, plan = assemble(recording, origin.at, origin.zone), recording.plan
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
        sources={"inventory": inventory, **cluster.sources},
    )
    # The parts of a machine take its settings.
    by_machine = {node.machine: hosts[node.name] for node in cluster.nodes if node.name in hosts} | hosts
    hosts = {node.name: by_machine[node.machine] for node in cluster.nodes if node.machine in by_machine} | hosts
    plan = Plan(head=plan.head, hosts=hosts, listed=listed, overrides=plan.overrides)
    ignored = (*recording.ignored_files, *(f"{label} (empty)" for label in recording.empty_files))
    return Target(cluster, plan, ignored, recording.site_checks)


def load(recordings: list[Recording], origin: Origin) -> list[Target]:
    targets = [_target(recording, origin) for recording in recordings]
    for name, times in Counter(target.cluster.name for target in targets).items():
        if times > 1:
            raise InputError(f"{times} clusters are named {name}, and one run takes each cluster once")
    return targets
