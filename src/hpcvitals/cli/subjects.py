"""Finding a node, job or user by name, and the subjects around it."""

from collections.abc import Iterable, Iterator

from hpcvitals.errors import InputError, suggest
from hpcvitals.model import Cluster, Job, Node, User
from hpcvitals.plugin.selection import name_of
from hpcvitals.text.hostnames import name_matcher

Subject = Node | Job | User

_KINDS = ("node", "job", "user")
_MOST_PARTS = 8  # Of an array or a machine.


def _nodes(cluster: Cluster) -> dict[str, Node]:
    """Also those that only the inventory, the baseline, a probe or a job names."""
    jobs = (*cluster.jobs, *cluster.history)
    named = {*cluster.listed, *(name_of(one) for one in (*cluster.baseline_nodes, *cluster.probes))}
    named.update(name for job in jobs for name in job.nodes)
    bare = {name: Node(name=name) for name in named if not cluster.parts_of(name)}
    return bare | {node.name: node for node in cluster.nodes}


def _found(kind: str, name: str, cluster: Cluster) -> list[Subject]:
    if kind == "user":
        return [user for user in cluster.users if user.name == name]
    if kind == "node":
        nodes = _nodes(cluster)
        return [nodes[own]] if (own := name_matcher(nodes)(name)) in nodes else [*cluster.parts_of(name)]
    jobs = (*cluster.jobs, *cluster.history)
    # An array by its own id, a PBS id with its server, an HTCondor id without its schedd.
    loosely = (j for j in jobs if name in (j.array_id, j.id.rpartition("#")[2]) or name.startswith(f"{j.id}."))
    return [job for job in jobs if job.id == name] or [*loosely]


def find_subjects(text: str, clusters: list[Cluster]) -> list[tuple[int, str, Subject]]:
    """All that go by this name, each with its cluster's position and its kind."""
    prefix, _, rest = text.partition(":")
    kinds, name = ((prefix,), rest) if prefix in _KINDS and rest else (_KINDS, text)
    found = [
        (position, kind, subject)
        for position, cluster in enumerate(clusters)
        for kind in kinds
        for subject in _found(kind, name, cluster)[:_MOST_PARTS]
    ]
    if found:
        return found
    if failed := next((s for c in clusters for s in c.sources.values() if s.status == "failed"), None):
        raise InputError(f"{name} is not in the data, but {failed.name} could not be read: {failed.detail}")
    names = [name_of(one) for cluster in clusters for one in (*cluster.nodes[:5000], *cluster.users)]
    raise InputError(
        f"there is no {' or '.join(kinds)} {name}" + ("" if name[:1].isdigit() else f"; {suggest(name, names)}")
    )


def _distinct(names: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, names)))


def _around(subject: Subject, cluster: Cluster) -> Iterator[tuple[str, str, Iterable[str | None]]]:
    if isinstance(subject, Job):
        jobs = (*cluster.jobs, *cluster.history) if subject.array_id else ()
        yield "Owner", "user", [subject.user]
        yield "Queues", "queue", subject.queues
        yield "Nodes", "node", subject.nodes
        yield "Same array", "job", (j.id for j in jobs if j.array_id == subject.array_id and j is not subject)
    elif isinstance(subject, Node):
        yield "Queues", "queue", (queue.name for queue in cluster.queues if subject.name in queue.nodes)
        yield "Same machine", "node", (part.name for part in cluster.parts_of(subject.machine) if part is not subject)
        yield "Reservations", "reservation", (r.name for r in cluster.reservations if subject.name in r.nodes)
        yield "Jobs", "job", (job.id for job in cluster.jobs_on(subject))
        yield "Their owners", "user", (job.user for job in cluster.jobs_on(subject))
        yield "Ended jobs", "job", (f"{job.id} ({job.outcome})" for job in reversed(cluster.history_on(subject)))
    else:
        yield "Jobs", "job", (job.id for job in subject.jobs)
        yield "Their nodes", "node", (name for job in subject.jobs for name in job.nodes)
        yield "Their queues", "queue", (name for job in subject.jobs for name in job.queues)
        yield "Ended jobs", "job", (f"{job.id} ({job.outcome})" for job in reversed(subject.history))


def related(subject: Subject, cluster: Cluster) -> dict[str, tuple[str, list[str]]]:
    """Under each title, a kind and the names."""
    return {title: (kind, _distinct(names)) for title, kind, names in _around(subject, cluster)}
