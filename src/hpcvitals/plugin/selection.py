"""Which checks and subjects a run takes: -k, --limit, --subject and --user."""

from argparse import Namespace
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from _pytest.mark.expression import Expression

from hpcvitals.errors import InputError, suggest
from hpcvitals.inventory import Site
from hpcvitals.loading.limit import limited
from hpcvitals.model import Cluster, Job, Node
from hpcvitals.plugin.catalogue import SUBJECTS, Check, kind_of


def choose_checks(expression: str | None, ids: Collection[str]) -> set[str]:
    if not expression or not expression.strip():
        return set(ids)
    try:
        compiled = Expression.compile(expression)
    except SyntaxError as error:
        raise InputError(f"-k {expression} is not a valid expression: {error.msg}") from error

    def matches(check_id: str) -> bool:
        return compiled.evaluate(lambda word, /, **_: word.lower().removeprefix("test_") in check_id.lower())

    if not (chosen := set(filter(matches, ids))):
        raise InputError(f"-k {expression} matches no check; {suggest(expression, ids)}")
    return chosen


def name_of(subject: Any) -> str:
    return subject.id if isinstance(subject, Job) else subject if isinstance(subject, str) else str(subject.name)


def all_subjects(cluster: Cluster, fixture: str) -> Sequence[Any]:
    subjects: Sequence[Any] = (cluster,) if fixture == "cluster" else getattr(cluster, fixture + "s")
    return subjects


def subjects_of(check: Check, cluster: Cluster) -> Sequence[Any]:
    """A node check that does without the node list takes the nodes that ended jobs name."""
    if check.subject == "node" and "nodes" not in check.needs and cluster.source("nodes").status != "ok":
        return [Node(name=name) for name in sorted({name for job in cluster.recent for name in job.nodes})]
    return all_subjects(cluster, check.subject)


@dataclass(frozen=True)
class Selection:
    limit: str | None = None
    subject: str | None = None
    nodes: frozenset[str] | None = None
    user: str | None = None

    @classmethod
    def from_options(cls, options: Namespace, site: Site | None, clusters: list[Cluster]) -> "Selection":
        limit, subject, user = options.limit, options.subject, options.user
        selection = cls(limit, subject, None if limit is None else limited(limit, site, clusters), user)
        # Where data is missing, the subject may be in it. The unknown verdicts will say so.
        if any(source.status == "failed" for cluster in clusters for source in cluster.sources.values()):
            return selection
        if user is not None and user not in (users := {one.name for c in clusters for one in c.users}):
            raise InputError(f"--user {user} has no jobs here, present or ended; {suggest(user, users)}")
        if subject is not None and not any(selection._has_subject(cluster) for cluster in clusters):
            raise InputError(f"--subject {subject} is no node, job, user, queue or service here")
        return selection

    def _has_subject(self, cluster: Cluster) -> bool:
        listed = any(self._narrowed(all_subjects(cluster, name), kind_of(name), cluster) for name in SUBJECTS)
        return listed or any(self.subject in job.nodes for job in cluster.recent)

    @property
    def everything(self) -> bool:
        return self.nodes is None and self.subject is None and self.user is None

    def takes(self, check: Check) -> bool:
        """The services stay under --limit, since they say whether anything else can be believed."""
        if self.user is not None and check.kind not in ("job", "user") and not check.hurts_jobs:
            return False
        return self.nodes is None or check.kind not in ("queue", "user")

    def takes_node(self, name: str) -> bool:
        return (self.nodes is None or name in self.nodes) and self.subject in (None, name) and self.user is None

    def subjects(self, check: Check, cluster: Cluster) -> Sequence[Any]:
        past = "accounting" in check.needs
        return self._narrowed(subjects_of(check, cluster), check.kind, cluster, past) if self.takes(check) else ()

    def _narrowed(self, subjects: Sequence[Any], kind: str, cluster: Cluster, past: bool = False) -> Sequence[Any]:
        if self.nodes is not None and kind == "job":
            subjects = [job for job in subjects if not self.nodes.isdisjoint(job.nodes)]
        elif self.nodes is not None and kind in ("node", "queue", "user"):
            subjects = [node for node in subjects if kind == "node" and node.name in self.nodes]
        if self.user is not None and (names := _names_touching(self.user, kind, cluster, past)) is not None:
            subjects = [subject for subject in subjects if name_of(subject) in names]
        if self.subject is not None:
            subjects = [subject for subject in subjects if name_of(subject) == self.subject]
        return subjects


def _names_touching(user: str, kind: str, cluster: Cluster, past: bool) -> set[str] | None:
    """The subjects that concern a user's jobs. None if all of this kind do."""
    jobs = [job for job in cluster.jobs if job.user == user]
    if kind == "node" and past:
        ended = [job for job in cluster.recent if job.user == user and job.outcome != "completed"]
        return {name for job in ended for name in job.nodes} | {name for job in (*jobs, *ended) for name in job.lost_on}
    if kind == "node":
        names = {name for job in jobs for name in job.nodes}
        return names | {node.machine for job in jobs for node in cluster.nodes_of(job)}
    if kind == "queue":
        return {name for job in jobs if job.state == "pending" for name in job.queues}
    return {"job": {job.id for job in jobs}, "user": {user}}.get(kind)
