"""Which vnodes each queue, reservation and job has, which takes several outputs to tell."""

import math
import re
from collections import defaultdict

from msgspec.structs import replace

from hpcvitals.model import Job, Node
from hpcvitals.schedulers.interface import Draft
from hpcvitals.schedulers.pbs.reading import Holding, PbsReading

Attributes = dict[str, dict[str, str]]

_AMOUNT = re.compile(r"[\d.]+[kmgtp]?[bw]?|False", re.IGNORECASE)


def _attributes(draft: Draft, source: str) -> Attributes:
    readings = [r for r in reversed(draft.readings) if isinstance(r, PbsReading) and r.source == source]
    return {name: said for reading in readings for name, said in reading.attributes.items()}


def _partition(said: dict[str, str]) -> str:
    return said.get("partition", "pbs-default")


def _members(name: str, queue: dict[str, str], nodes: Attributes) -> list[str]:
    """Those tied to the queue, or else those tied to none, that have what its chunks ask for (often `Qlist`)."""
    if queue.get("queue_type", "").lower().startswith("r"):
        return []
    members = [node for node, said in nodes.items() if said.get("queue") == name] or [
        node for node, said in nodes.items() if "queue" not in said and _partition(said) == _partition(queue)
    ]
    for key, wanted in queue.items():
        if key.startswith("default_chunk.") and not _AMOUNT.fullmatch(wanted):
            resource = key.replace("default_chunk", "resources_available")
            members = [node for node in members if wanted in re.split(r"\s*,\s*", nodes[node].get(resource, ""))]
    return members


def fill_queues(draft: Draft) -> None:
    said, queues = _attributes(draft, "nodes"), _attributes(draft, "queues")
    # The parent of a host's vnodes runs nothing.
    nodes = {node.name: said[node.name] for node in draft.nodes if node.name in said and (node.cpus != 0 or node.gpus)}
    reserved = {reservation.name: reservation.nodes for reservation in draft.reservations}
    draft.queues = [
        replace(queue, nodes=reserved.get(queue.name, ()))
        if queue.on_schedule
        else replace(queue, nodes=tuple(_members(queue.name, queues[queue.name], nodes)))
        for queue in draft.queues
    ]
    if draft.queues:
        memberships = defaultdict(list)
        for queue in draft.queues:
            for name in queue.nodes:
                memberships[name].append(queue.name)
        draft.nodes = [replace(node, queues=tuple(memberships[node.name])) for node in draft.nodes]


def mark_maintenance(draft: Draft) -> None:
    draft.reservations = [
        replace(r, active=r.start <= draft.now < r.end) if r.active is None and r.start and r.end else r
        for r in draft.reservations
    ]
    names = {name for r in draft.reservations if r.maintenance and r.active for name in r.nodes}
    if not draft.has("reservations"):
        said = _attributes(draft, "nodes")
        names = {
            n.name
            for n in draft.nodes
            if n.reserved and re.fullmatch(r"M\d+[^,]*", said.get(n.name, {}).get("resv", ""))
        }
    draft.nodes = [
        replace(node, in_maintenance=True, state="maintenance" if node.state == "up" else node.state)
        if node.name in names
        else node
        for node in draft.nodes
    ]


def fill_jobs_on_nodes(draft: Draft) -> None:
    """The totals stay the server's, which count a running reservation once and not its jobs again."""
    holdings: dict[str, Holding] = {}
    for reading in reversed(draft.readings):
        holdings |= reading.holdings if isinstance(reading, PbsReading) else {}
    holders: dict[str, dict[str, int]] = defaultdict(dict)
    for reading in draft.readings:
        for node in reading.nodes if not (isinstance(reading, PbsReading) and reading.summed) else ():
            holders[node.name].update(node.cpus_by_job)
    suspended: dict[str, int] = defaultdict(int)
    for job in draft.jobs:
        holding = holdings.get(job.id)
        if holding and job.state in ("running", "exiting"):
            for name, held in holding.vnodes.items():
                holders[name][job.id] = held.cpus
        elif job.state == "suspended" and (not holding or holding.released is None or "mem=" in holding.released):
            for name in job.nodes:
                suspended[name] += (job.memory or 0) // len(job.nodes)

    def filled(node: Node) -> Node:
        assigned = node.memory_assigned
        # The model keeps a suspended job's memory on the books. PBS has taken it off, and taking it
        # off twice would hide an excess.
        if assigned and node.memory is not None and assigned > node.memory:
            assigned += suspended[node.name]
        return replace(
            node, cpus_by_job=tuple(holders[node.name].items()) or node.cpus_by_job, memory_assigned=assigned
        )

    draft.nodes = list(map(filled, draft.nodes))


def mark_whole_nodes(draft: Draft) -> None:
    """A vnode can give itself wholly to each job, whatever the job asked for."""
    said = _attributes(draft, "nodes")
    if exclusive := {name for name in said if said[name].get("sharing", "").startswith(("force_excl", "default_excl"))}:
        draft.jobs = [
            replace(job, whole_nodes=True) if job.nodes and exclusive.issuperset(job.nodes) else job
            for job in draft.jobs
        ]


def spread_over_vnodes(draft: Draft) -> None:
    """A chunk may span the vnodes of one host, so one that fits no vnode can still run."""
    hosts: dict[str, list[Node]] = defaultdict(list)
    for node in draft.nodes:
        if node.cpus:
            hosts[node.host or node.name].append(node)
    builds = {
        (len(own), sum(n.cpus or 0 for n in own), sum(n.memory or 0 for n in own), sum(n.gpus or 0 for n in own))
        for own in hosts.values()
    }

    def spread(job: Job) -> Job:
        asked = (job.cpus_per_node or 0, job.memory_per_node or 0, job.gpus_per_node or 0)
        spans = [
            max(math.ceil(wanted * vnodes / has) if wanted else 1 for wanted, has in zip(asked, totals, strict=True))
            for vnodes, *totals in builds
            if all(wanted <= has for wanted, has in zip(asked, totals, strict=True))
        ]
        if (span := min(spans, default=1)) == 1:
            return job
        cpus, memory, gpus = (wanted // span or None for wanted in asked)
        count = (job.node_count or 1) * span
        return replace(job, cpus_per_node=cpus, memory_per_node=memory, gpus_per_node=gpus, node_count=count)

    if any(vnodes > 1 for vnodes, *_ in builds):
        draft.jobs = [spread(job) if job.state in ("pending", "held") else job for job in draft.jobs]
